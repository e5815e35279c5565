"""The squared loss."""

import math
from typing import Any, ClassVar

import attrs

from lrl.core.arrays import Array


@attrs.frozen
class Squared:
    """(a − y)²/2. Each task is a ridge regression."""

    labels: ClassVar = None
    lipschitz: ClassVar = None
    dispersed: ClassVar = True

    def value(self, a: float, y: float) -> float:
        return 0.5 * (a - y) * (a - y)

    def conjugate(self, b: float, y: float) -> float:
        return b * (y + 0.5 * b)

    def domain(self, y: float) -> tuple[float, float]:
        return -math.inf, math.inf

    def step(self, b: float, a: float, q: float, y: float) -> float:
        return (a - y + q * b) / (1.0 + q)

    def derivative(self, a: float, y: float) -> float:
        return a - y

    def curvature(self, a: float, y: float) -> float:
        return 1.0

    def expression(self, a: Any, y: Array) -> Any:
        return (a - y) ** 2 / 2
