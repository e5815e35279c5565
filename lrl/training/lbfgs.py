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

    def direction(self, gradient: Array, precondition: Callable[[Array, float], Array]) -> Array:
        """Return −H·gradient, by the two-loop recursion.

        H starts from the preconditioner, scaled to fit the latest pair. `precondition(v, multiple)`
        multiplies v by that.
        """
        v, coefficients = -gradient, []
        for step, change, curvature in reversed(self.pairs):
            coefficients.append(step @ v / curvature)
            v -= coefficients[-1] * change
        multiple = 1.0
        if self.pairs:
            _, change, curvature = self.pairs[-1]
            multiple = curvature / float(change @ precondition(change, 1.0))
        v = precondition(v, multiple)
        for (step, change, curvature), coefficient in zip(
            self.pairs, reversed(coefficients), strict=True
        ):
            v += (coefficient - change @ v / curvature) * step
        return v
