"""Regression losses whose slope is bounded, so that no outlier can pull a fit far."""

import math
from typing import Any, ClassVar

import attrs
from attrs.validators import gt, lt

import lrl


@attrs.frozen
class Huber:
    """Squared for residuals up to δ, and linear beyond.

    Attributes:
        delta: δ, in the units of y.
    """

    delta: float = attrs.field(default=1.0, converter=float, validator=[gt(0.0), lt(math.inf)])
    labels: ClassVar = None

    @property
    def lipschitz(self) -> float:
        return self.delta

    def value(self, a: float, y: float) -> float:
        inner = min(abs(a - y), self.delta)
        return inner * (abs(a - y) - inner / 2)

    def conjugate(self, b: float, y: float) -> float:
        return b * (y + b / 2)

    def domain(self, y: float) -> tuple[float, float]:
        return -self.delta, self.delta

    def step(self, b: float, a: float, q: float, y: float) -> float:
        return (a - y + q * b) / (1.0 + q)

    def derivative(self, a: float, y: float) -> float:
        return min(max(a - y, -self.delta), self.delta)

    def curvature(self, a: float, y: float) -> float:
        return 1.0 if abs(a - y) <= self.delta else 0.0

    def expression(self, a: Any, y: Any) -> Any:
        import cvxpy as cp

        return cp.huber(a - y, self.delta) / 2


@attrs.frozen
class Quantile:
    """The pinball loss. A fit under it lies above the share `level` of the targets.

    Attributes:
        level: The quantile, between 0 and 1. The default is the median.
    """

    level: float = attrs.field(default=0.5, converter=float, validator=[gt(0.0), lt(1.0)])
    labels: ClassVar = None

    @property
    def lipschitz(self) -> float:
        return max(self.level, 1.0 - self.level)

    def value(self, a: float, y: float) -> float:
        return max(self.level * (y - a), (1.0 - self.level) * (a - y))

    def conjugate(self, b: float, y: float) -> float:
        return b * y

    def domain(self, y: float) -> tuple[float, float]:
        return -self.level, 1.0 - self.level

    def step(self, b: float, a: float, q: float, y: float) -> float:
        return b + (a - y) / q

    def expression(self, a: Any, y: Any) -> Any:
        import cvxpy as cp

        return cp.maximum(self.level * (y - a), (1.0 - self.level) * (a - y))


@lrl.hookimpl
def lrl_losses() -> dict[str, type[lrl.Loss]]:
    return {"huber": Huber, "quantile": Quantile}
