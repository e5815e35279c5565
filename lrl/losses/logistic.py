"""The logistic loss."""

import math
from typing import Any, ClassVar

import attrs

from lrl.core.arrays import Array
from lrl.losses.scalars import sigmoid


@attrs.frozen
class Logistic:
    """log(1 + e^(−ya)), for y = ±1. Each task is a logistic regression."""

    labels: ClassVar = (-1.0, 1.0)
    lipschitz: ClassVar = 1.0
    dispersed: ClassVar = False

    def value(self, a: float, y: float) -> float:
        return max(-y * a, 0.0) + math.log1p(math.exp(-abs(a)))

    def conjugate(self, b: float, y: float) -> float:
        t = -y * b
        return t * math.log(t) + (1.0 - t) * math.log1p(-t) if 0.0 < t < 1.0 else 0.0

    def domain(self, y: float) -> tuple[float, float]:
        return (-1.0, 0.0) if y > 0 else (0.0, 1.0)

    def step(self, b: float, a: float, q: float, y: float) -> float:
        # With β = −y·σ(z), solve z + ya + q(σ(z) + yb) = 0. The left side rises, and is convex
        # below 0 and concave above, so Newton's method converges if z keeps the root's sign.
        side = -1.0 if y * a + q * (0.5 + y * b) > 0 else 1.0
        z = side * max(-side * y * a, 0.0)
        for _ in range(60):
            t = sigmoid(z)
            change = (z + y * a + q * (t + y * b)) / (1.0 + q * t * (1.0 - t))
            if abs(change) < 1e-7:
                return -y * t * (1.0 - (1.0 - t) * change)
            z = side * max(side * (z - change), 0.0)
        return -y * sigmoid(z)

    def derivative(self, a: float, y: float) -> float:
        return -y * sigmoid(-y * a)

    def curvature(self, a: float, y: float) -> float:
        t = sigmoid(-abs(a))
        return t * (1.0 - t)

    def expression(self, a: Any, y: Array) -> Any:
        import cvxpy as cp

        return cp.logistic(-cp.multiply(y, a))
