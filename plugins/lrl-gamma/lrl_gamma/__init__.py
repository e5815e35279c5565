"""Gamma regression with a log link, for positive amounts."""

import math
from typing import Any, ClassVar

import attrs
import numpy as np

import lrl


@attrs.frozen
class Gamma:
    """Half the deviance of a positive y whose mean is eᵃ: y/eᵃ − log(y/eᵃ) − 1."""

    labels: ClassVar = None
    lipschitz: ClassVar = None
    dispersed: ClassVar = True

    def value(self, a: float, y: float) -> float:
        excess = math.log(y) - a
        return math.expm1(excess) - excess

    def conjugate(self, b: float, y: float) -> float:
        entropy = (1.0 - b) * math.log1p(-b) if b < 1.0 else 0.0
        return entropy + b * (1.0 + math.log(y))

    def domain(self, y: float) -> tuple[float, float]:
        return -math.inf, 1.0

    def step(self, b: float, a: float, q: float, y: float) -> float:
        # With β = 1 − t, the best t has log t + qt = goal. Newton's method falls to its log.
        goal = math.log(y) - a + q * (1.0 - b)
        z = min(goal, math.log(max(goal + math.log(q), 1.0) / q))
        for _ in range(30):
            z -= (z + q * math.exp(z) - goal) / (1.0 + q * math.exp(z))
        return -math.expm1(z)

    def derivative(self, a: float, y: float) -> float:
        return 1.0 - y * math.exp(-a)

    def curvature(self, a: float, y: float) -> float:
        return y * math.exp(-a)

    def accepts(self, y: Any) -> Any:
        return y > 0

    def inverse_link(self, a: Any) -> Any:
        return np.exp(a)

    def variance(self, mean: Any) -> Any:
        return mean**2

    def expression(self, a: Any, y: Any) -> Any:
        import cvxpy as cp

        return cp.exp(np.log(y) - a) + a - np.log(y) - 1


@lrl.hookimpl
def lrl_losses() -> dict[str, type[lrl.Loss]]:
    return {"gamma": Gamma}
