"""The loss of a count that is known not to be 0, under which a two-part model fits its sizes."""

import math
from typing import ClassVar

import attrs

from lrl.losses.scalars import entropy, sigmoid, softplus

# Below this score the chance of a count above 0 is its mean, to a part in 10¹³.
_RARE = -30.0


def _value(a: float, y: float, size: float) -> float:
    z, seen = a - math.log(size), max(a, _RARE)
    whole = y * softplus(-z) + size * softplus(z) - entropy(y, size)
    chance = -math.expm1(-size * softplus(seen - math.log(size)))
    return whole + math.log(chance) + a - seen + (size + 1.0) * math.log1p(1.0 / size)


def _slope(a: float, y: float, size: float) -> float:
    z = max(a, _RARE) - math.log(size)
    return size * sigmoid(z) / -math.expm1(-size * softplus(z)) - y * sigmoid(-z)


def _solved(b: float, a: float, q: float, y: float, size: float) -> float:
    """Return the z at which (z − a)/q + ℓ′(z) = b."""
    low, high = _RARE, 200.0
    for _ in range(60):
        z = (low + high) / 2
        low, high = (low, z) if (z - a) / q + _slope(z, y, size) > b else (z, high)
    return z


@attrs.frozen
class PositiveCount:
    """`NegativeBinomial`'s loss, plus the log of the chance that the count is above 0.

    A constant keeps it from being negative. It is convex for a size of 1 or more.
    """

    size: float
    labels: ClassVar = None
    lipschitz: ClassVar = None
    dispersed: ClassVar = False

    def value(self, a: float, y: float) -> float:
        return _value(a, y, self.size)

    def conjugate(self, b: float, y: float) -> float:
        a = _solved(b, 0.0, math.inf, y, self.size)
        return a * b - _value(a, y, self.size)

    def domain(self, y: float) -> tuple[float, float]:
        return 1.0 - y, self.size

    def step(self, b: float, a: float, q: float, y: float) -> float:
        return _slope(_solved(b, a, q, y, self.size), y, self.size)

    def derivative(self, a: float, y: float) -> float:
        return _slope(a, y, self.size)

    def curvature(self, a: float, y: float) -> float:
        z = max(a, _RARE) - math.log(self.size)
        chance, rate = -math.expm1(-self.size * softplus(z)), self.size * sigmoid(z)
        whole = (y + self.size / chance) * sigmoid(z) * sigmoid(-z)
        return max(whole - (1.0 - chance) * (rate / chance) ** 2, 0.0)
