"""L-BFGS with a preconditioner, as a stepper.

SciPy's takes no preconditioner, and forgets its curvature pairs whenever the function changes,
which here it does each time the smoothing falls.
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
        bend = float(step @ change)
        if bend > 1e-10 * np.linalg.norm(step) * np.linalg.norm(change):
            self.pairs.append((step, change, bend))

    def direction(self, gradient: Array, precondition: Callable[[Array], Array]) -> Array:
        """Return −H·gradient, where H starts as a multiple of `precondition`."""
        v, shares = -gradient, []
        for step, change, bend in reversed(self.pairs):
            shares.append(step @ v / bend)
            v -= shares[-1] * change
        v = precondition(v)
        if self.pairs:
            _, change, bend = self.pairs[-1]
            v *= bend / (change @ precondition(change))
        for (step, change, bend), share in zip(self.pairs, reversed(shares), strict=True):
            v += (share - change @ v / bend) * step
        return v
