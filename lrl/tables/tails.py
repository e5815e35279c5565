"""What is done to a column of numbers whose tail is too long for a log link."""

from typing import Any, Literal, Self

import attrs
import numpy as np
from numpy.typing import NDArray

from lrl.tables.cells import Floats

# A tail is long if it reaches so many times as far from the median as four in five values do, which
# a normal one does not, even among millions.
LONG, _LEAST_VALUES = 4.5, 10


def reach(x: Floats) -> float:
    """How many times as far from their median these values reach as four in five of them do.

    Few values show little of a tail, so one that is as much longer than the other is long too.
    """
    apart = np.abs(moves := x - np.median(x))
    found = float(apart.max() / np.quantile(apart[apart > 0], 0.8)) if apart.any() else 0.0
    if 0 < LONG * min(moves.max(), -moves.min()) < apart.max():
        found = max(found, LONG)
    return found if found < LONG or len(np.unique(x)) >= _LEAST_VALUES else 0.0


@attrs.frozen
class Bend:
    """A rising function of x, which is first held between `low` and `high`.

    Attributes:
        kind: "log" is log(x + unit), "asinh" is asinh(x / unit), and "clip" is x itself.
    """

    kind: Literal["log", "asinh", "clip"]
    unit: float = 0.0
    low: float | None = None
    high: float | None = None

    @classmethod
    def logarithm(cls, x: Floats) -> Self:
        """The one that shortens the tail of these values."""
        sizes = np.abs(x[x != 0])
        if x.min() < 0:
            return cls("asinh", _round(np.median(sizes)))
        if x.min() > 0:
            return cls("log", low=_round(sizes.min() / 10))
        return cls("log", _round(np.quantile(sizes, 0.05)), low=0.0)

    def __call__(self, x: NDArray[Any]) -> Floats:
        held: Floats = (
            np.clip(x, self.low, self.high, dtype=np.float64) if self.low is not None else x
        )
        if self.kind == "log":
            return np.log(held + self.unit)
        return np.arcsinh(held / self.unit) if self.kind == "asinh" else held

    def reaching(self, x: Floats) -> Self:
        """The clip that leaves these values as they are too."""
        low, high = np.fmin.reduce(x, initial=self.low), np.fmax.reduce(x, initial=self.high)
        return attrs.evolve(self, low=float(low), high=float(high))

    def name(self, column: str) -> str:
        if self.kind == "clip":
            return f"clip({column}, {self.low:g}, {self.high:g})"
        if self.kind == "asinh":
            return f"asinh({column} / {self.unit:g})"
        return f"log({column} + {self.unit:g})" if self.unit else f"log({column})"


def _round(value: Any) -> float:
    return float(f"{value:.0e}")
