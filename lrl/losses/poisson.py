"""The Poisson loss."""

import math
from typing import Any, ClassVar

import attrs
import numpy as np

from lrl.core.arrays import Array


@attrs.frozen
class Poisson:
    """eᵃ − y − y·log(eᵃ/y), for counts y. Each task is a Poisson regression with a log link."""

    labels: ClassVar = None
    lipschitz: ClassVar = None
    dispersed: ClassVar = False

    def value(self, a: float, y: float) -> float:
        if y <= 0.0:
            return math.exp(a) - y * a
        excess = a - math.log(y)
        return y * (math.expm1(excess) - excess)

    def conjugate(self, b: float, y: float) -> float:
        if y <= 0.0:
            return (b + y) * (math.log(b + y) - 1.0) if b + y > 0.0 else 0.0
        entropy = (b + y) * math.log1p(b / y) if b / y > -1.0 else 0.0
        return entropy + b * (math.log(y) - 1.0)

    def domain(self, y: float) -> tuple[float, float]:
        return -y, math.inf

    def step(self, b: float, a: float, q: float, y: float) -> float:
        # With β = eᵘ/q − y, solve u + eᵘ = c. That is convex, so Newton's method converges.
        c = a + q * (y + b) + math.log(q)
        u = c if c < 1.0 else math.log(c)
        for _ in range(60):
            change = (u + math.exp(u) - c) / (1.0 + math.exp(u))
            u -= change
            if change < 1e-9:
                break
        return math.exp(u - math.log(q)) - y

    def derivative(self, a: float, y: float) -> float:
        return math.exp(a) - y

    def curvature(self, a: float, y: float) -> float:
        return math.exp(a)

    def accepts(self, y: Array) -> Any:
        return y >= 0

    def inverse_link(self, a: Array) -> Array:
        return np.exp(a)

    def variance(self, mean: Array) -> Array:
        return mean

    def expression(self, a: Any, y: Array) -> Any:
        import cvxpy as cp

        return cp.exp(a) - cp.multiply(y, a) + y * (np.log(np.where(y > 0, y, 1.0)) - 1)
