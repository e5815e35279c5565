"""The hinge loss."""

from typing import Any, ClassVar

import attrs

from lrl.core.arrays import Array


@attrs.frozen
class Hinge:
    """max(0, 1 − ya), for y = ±1. Each task is a support vector machine."""

    labels: ClassVar = (-1.0, 1.0)
    lipschitz: ClassVar = 1.0

    def value(self, a: float, y: float) -> float:
        return max(1.0 - y * a, 0.0)

    def conjugate(self, b: float, y: float) -> float:
        return b * y

    def domain(self, y: float) -> tuple[float, float]:
        return (-1.0, 0.0) if y > 0 else (0.0, 1.0)

    def step(self, b: float, a: float, q: float, y: float) -> float:
        return b + (a - y) / q

    def expression(self, a: Any, y: Array) -> Any:
        import cvxpy as cp

        return cp.pos(1 - cp.multiply(y, a))
