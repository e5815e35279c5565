"""The loss of classes that have an order: the cumulative logit (McCullagh, 1980)."""

import itertools
import math
from collections.abc import Iterable
from typing import Any, ClassVar

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.losses.scalars import sigmoid, softplus


def _rising(given: Iterable[float]) -> tuple[float, ...]:
    found = tuple(map(float, given))
    if not found or not all(a < b for a, b in itertools.pairwise([-math.inf, *found, math.inf])):
        raise ValueError(f"thresholds is {found}. Give one finite number or more, in rising order.")
    return found


def _ends(loss: "Ordinal", y: float) -> tuple[float, float]:
    """Return the thresholds below and above a label's class."""
    k, count = int(y + 1.0) // 2, len(loss.thresholds)
    below = loss.thresholds[min(k, count) - 1] if k > 0 else -math.inf
    return below, loss.thresholds[max(k, 0)] if k < count else math.inf


def _value(a: float, below: float, above: float) -> float:
    return softplus(below - a) + softplus(a - above) - math.log(-math.expm1(below - above))


def _slope(a: float, below: float, above: float) -> float:
    return sigmoid(a - above) - sigmoid(below - a)


def _solved(b: float, a: float, q: float, below: float, above: float) -> float:
    """Return the z at which (z − a)/q + ℓ′(z) = b."""
    low, high = -700.0, 700.0
    for _ in range(64):
        z = (low + high) / 2
        low, high = (low, z) if (z - a) / q + _slope(z, below, above) > b else (z, high)
    return z


@attrs.frozen
class Ordinal:
    """Minus the log of the chance that a, plus logistic noise, falls between a class's thresholds.

    The labels are −1, 1, 3 and so on, so with one threshold at 0 it is the logistic loss.

    Attributes:
        thresholds: Those between the classes. The estimators learn their own.
    """

    thresholds: tuple[float, ...] = attrs.field(default=(0.0,), converter=_rising)
    lipschitz: ClassVar = 1.0
    dispersed: ClassVar = False

    @property
    def labels(self) -> tuple[float, ...]:
        return tuple(2.0 * k - 1 for k in range(len(self.thresholds) + 1))

    def value(self, a: float, y: float) -> float:
        return _value(a, *_ends(self, y))

    def conjugate(self, b: float, y: float) -> float:
        below, above = _ends(self, y)
        a = _solved(b, 0.0, math.inf, below, above)
        return a * b - _value(a, below, above)

    def domain(self, y: float) -> tuple[float, float]:
        below, above = _ends(self, y)
        return -1.0 if below > -math.inf else 0.0, 1.0 if above < math.inf else 0.0

    def step(self, b: float, a: float, q: float, y: float) -> float:
        below, above = _ends(self, y)
        return _slope(_solved(b, a, q, below, above), below, above)

    def derivative(self, a: float, y: float) -> float:
        return _slope(a, *_ends(self, y))

    def curvature(self, a: float, y: float) -> float:
        below, above = _ends(self, y)
        return sigmoid(a - below) * sigmoid(below - a) + sigmoid(a - above) * sigmoid(above - a)

    def expression(self, a: Any, y: Array) -> Any:
        import cvxpy as cp

        below, above = np.clip([_ends(self, label) for label in y], -1e3, 1e3).T
        lower = cp.multiply(below > -1e3, cp.logistic(below * (below > -1e3) - a))
        upper = cp.multiply(above < 1e3, cp.logistic(a - above * (above < 1e3)))
        return lower + upper - np.log(-np.expm1(below - above))
