"""The binomial loss."""

from typing import Any, ClassVar

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.losses.scalars import entropy, sigmoid, softplus


@attrs.frozen
class Binomial:
    """Half the deviance, for one trial, of a share y of successes whose log odds are a.

    A row's weight is its number of trials. The estimators take the successes, and `trials`.
    """

    labels: ClassVar = None
    lipschitz: ClassVar = 1.0
    dispersed: ClassVar = False

    def value(self, a: float, y: float) -> float:
        return y * softplus(-a) + (1.0 - y) * softplus(a) - entropy(y, 1.0 - y)

    def conjugate(self, b: float, y: float) -> float:
        return entropy(y, 1.0 - y) - entropy(y + b, 1.0 - y - b)

    def domain(self, y: float) -> tuple[float, float]:
        return -y, 1.0 - y

    def step(self, b: float, a: float, q: float, y: float) -> float:
        # The answer is the derivative at the z that solves z + q(β − b) = a.
        low, high = max(a - q * (1.0 - y - b), -700.0), min(a + q * (y + b), 700.0)
        for _ in range(60):
            z = (low + high) / 2
            low, high = (low, z) if z + q * (sigmoid(z) - y - b) > a else (z, high)
        return sigmoid(z) - y

    def derivative(self, a: float, y: float) -> float:
        return (1.0 - y) * sigmoid(a) - y * sigmoid(-a)

    def curvature(self, a: float, y: float) -> float:
        return sigmoid(a) * sigmoid(-a)

    def accepts(self, y: Array) -> Any:
        return (y >= 0) & (y <= 1)

    def inverse_link(self, a: Array) -> Array:
        return np.exp(-np.logaddexp(0.0, -a))

    def variance(self, mean: Array) -> Array:
        return mean * (1 - mean)

    def expression(self, a: Any, y: Array) -> Any:
        import cvxpy as cp

        return cp.logistic(a) - cp.multiply(y, a) - np.array([entropy(p, 1 - p) for p in y])
