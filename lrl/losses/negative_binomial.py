"""The negative binomial loss, under which the estimators fit over-dispersed counts."""

import math
from typing import Any, ClassVar

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.losses.scalars import entropy, softplus


@attrs.frozen
class NegativeBinomial:
    """Half the deviance of a count whose mean is μ = eᵃ and whose variance is μ + μ²/size.

    It is the logistic loss of y successes and `size` failures, at the logit a − log size.
    """

    size: float
    labels: ClassVar = None
    lipschitz: ClassVar = None
    dispersed: ClassVar = False

    def value(self, a: float, y: float) -> float:
        z = a - math.log(self.size)
        return y * softplus(-z) + self.size * softplus(z) - entropy(y, self.size)

    def conjugate(self, b: float, y: float) -> float:
        return b * math.log(self.size) + entropy(y, self.size) - entropy(y + b, self.size - b)

    def domain(self, y: float) -> tuple[float, float]:
        return -y, self.size

    def step(self, b: float, a: float, q: float, y: float) -> float:
        # The answer is the derivative at the logit z that solves z + q(β − b) = a − log size.
        goal = a - math.log(self.size)
        low, high = max(goal - q * (self.size - b), -700.0), min(goal + q * (y + b), 700.0)
        for _ in range(60):
            z = (low + high) / 2
            beta = self.size / (1.0 + math.exp(-z)) - y / (1.0 + math.exp(z))
            low, high = (low, z) if z + q * (beta - b) > goal else (z, high)
        return beta

    def derivative(self, a: float, y: float) -> float:
        z = a - math.log(self.size)
        return self.size * math.exp(-softplus(-z)) - y * math.exp(-softplus(z))

    def curvature(self, a: float, y: float) -> float:
        odds = math.exp(-abs(a - math.log(self.size)))
        return (y + self.size) * odds / (1.0 + odds) ** 2

    def accepts(self, y: Array) -> Any:
        return y >= 0

    def inverse_link(self, a: Array) -> Array:
        return np.exp(a)

    def variance(self, mean: Array) -> Array:
        return mean + mean**2 / self.size

    def expression(self, a: Any, y: Array) -> Any:
        import cvxpy as cp

        z, least = a - math.log(self.size), np.array([entropy(each, self.size) for each in y])
        return cp.multiply(y, cp.logistic(-z)) + self.size * cp.logistic(z) - least
