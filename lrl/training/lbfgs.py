"""The search direction of L-BFGS, with a preconditioner. The caller owns the loop.

SciPy's L-BFGS takes no preconditioner, and forgets its curvature pairs whenever the function
changes, which here it does each time the smoothing falls.
"""

from collections import deque
from collections.abc import Callable

import numpy as np

from lrl.core.arrays import Array


class Memory:
    """The latest steps and the changes of gradient along them."""

    def __init__(self, size: int) -> None:
        self.pairs: deque[tuple[Array, Array, float]] = deque(maxlen=size)

    def add(self, step: Array, change: Array) -> None:
        """Remember a pair, unless it shows no positive curvature."""
        curvature = float(step @ change)
        if curvature > 1e-10 * np.linalg.norm(step) * np.linalg.norm(change):
            self.pairs.append((step, change, curvature))

    def direction(self, gradient: Array, precondition: Callable[[Array], Array]) -> Array:
        """Return −H·gradient, by the two-loop recursion from a multiple of `precondition`."""
        v, coefficients = -gradient, []
        for step, change, curvature in reversed(self.pairs):
            coefficients.append(step @ v / curvature)
            v -= coefficients[-1] * change
        v = precondition(v)
        if self.pairs:
            _, change, curvature = self.pairs[-1]
            v *= curvature / (change @ precondition(change))
        for (step, change, curvature), coefficient in zip(
            self.pairs, reversed(coefficients), strict=True
        ):
            v += (coefficient - change @ v / curvature) * step
        return v
