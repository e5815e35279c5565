"""A regression target, the scale on which it is fitted, and the way back to its own units."""

from typing import Any, Self

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.mixed.design.rows import Design
from lrl.tables import targets

# Each scale, and what effects add up to on it.
SCALES = {
    "plain": None,
    "relative": "target over its series' size",
    "root": "square root of the target, over its series' size",
    "log": "log of the target",
}
# Under a logarithm, a 0 counts as this share of the least that is usual. It is no round
# number, so that no real target passes for a 0.
_ZERO = 0.2500001


@attrs.frozen(eq=False)
class Numbers:
    """Tasks see (f(y) − center) / scale, where f goes with the `kind` of scale.

    Attributes:
        least: The least positive target that the scale was settled on. At 0 the logarithm was asked
            for, and takes no target of 0.
        largest: The largest target that the model has been given, if it is on the log scale.
        never_negative: Whether predictions stop at 0, as all targets so far have.
    """

    center: float
    scale: float
    kind: str = "plain"
    least: float = 0.0
    largest: float = 0.0
    never_negative: bool = False
    n_responses = 1

    @classmethod
    def fit(cls, y: Any, weights: Array) -> Self:
        values = targets.numbers(y, len(weights))
        used = ~np.isnan(values) & (weights > 0)
        if not used.any():
            return cls(0.0, 1.0)
        return cls(*_moments(values[used], weights[used]))

    def refitted(self, design: Design) -> Self:
        """Return the plain target of these rows alone."""
        return type(self)(*_moments(self.values(design.Y[:, 0]), design.weights))

    def on(self, kind: str, y: Array, weights: Array, *, is_asked: bool = False) -> Self:
        """Return the target on this kind of scale, given its values."""
        least = float(y[y > 0].min()) if y.max() > 0 and not is_asked else 0.0
        found = type(self)(0.0, 1.0, kind, least, float(y.max()), bool(y.min() >= 0))
        if found.is_relative:
            return found
        is_same = kind == self.kind == "plain"
        center, scale = (
            (self.center, self.scale) if is_same else _moments(found.standardised(y), weights)
        )
        return attrs.evolve(found, center=center, scale=scale)

    @property
    def is_relative(self) -> bool:
        """Whether each series is then divided by its own size."""
        return self.kind in ("relative", "root")

    @property
    def is_curved(self) -> bool:
        """Whether a mean depends on the variance."""
        return self.kind in ("root", "log")

    def encodes_like(self, other: "Numbers") -> bool:
        is_same = (self.center, self.scale, self.kind) == (other.center, other.scale, other.kind)
        return is_same and (self.kind != "log" or self.least == other.least)

    def encode(self, y: Any, n: int) -> Array:
        """Return n×1 targets, NaN where a row has none."""
        if self.kind == "plain":
            return targets.standardised(y, n, self.center, self.scale)[:, None]
        if self.kind == "log":
            check_logarithm(y, n, takes_zeros=bool(self.least))
        return self.standardised(targets.standardised(y, n, 0.0, 1.0))[:, None]

    def standardised(self, y: Array) -> Array:
        if self.kind == "log":
            y = np.log(np.where(y <= 0, _ZERO * self.least, y))
        elif self.kind == "root":
            y = np.sign(y) * np.sqrt(np.abs(y))
        return (y - self.center) / self.scale

    def values(self, Y: Array) -> Array:
        """Undo `standardised`."""
        u = self.center + self.scale * Y
        y = np.exp(u) if self.kind == "log" else u * np.abs(u) if self.kind == "root" else u
        return np.where(self.are_zero(Y), 0.0, y)

    def levels(self, Y: Array, offsets: Array) -> Array:
        """Return the rows' targets on the scale, in its own units."""
        return self.center + self.scale * Y[:, 0]

    def are_zero(self, Y: Array) -> Any:
        with np.errstate(divide="ignore"):
            return self.standardised(np.zeros(1)) == Y

    def lifts(self, design: Design) -> bool:
        return self.kind == "log" and bool(self.are_zero(design.Y).any())

    def lifted(self, design: Design, expected: Array | float = np.inf) -> Design:
        """Return the rows with each 0 as a fraction of its group's least, or of what was expected.

        Under a logarithm, one value for all would lie far below a large group, and would sway it.
        """
        if not self.lifts(design):
            return design
        are_zero = self.are_zero(design.Y)
        least = np.minimum.reduceat(np.where(are_zero, np.inf, design.Y), design.starts[:-1])
        Y = np.minimum(least[design.owners], expected) + np.log(_ZERO) / self.scale
        return attrs.evolve(design, Y=np.where(are_zero & np.isfinite(Y), Y, design.Y))

    def seeing(self, design: Design) -> Self:
        """Return the target once it has been given these rows too."""
        if not self.never_negative:
            return self
        return self.reaching(*self.values(np.array([design.Y.min(), design.Y.max()])).tolist())

    def reaching(self, least: float, largest: float) -> Self:
        never_negative = self.never_negative and least >= 0
        if never_negative == self.never_negative and (
            largest <= self.largest or self.kind != "log"
        ):
            return self
        return attrs.evolve(self, largest=max(largest, self.largest), never_negative=never_negative)


def check_logarithm(y: Any, n: int, takes_zeros: bool) -> None:
    """Refuse a target that the log scale cannot take."""
    problem = (
        "is negative, but the model is on the log scale. Correct it, or fit on all rows with "
        "loss='squared'."
        if takes_zeros
        else "is not above 0, as all targets of this lognormal fit were. Correct it, or "
        "fit again with this row among the others."
    )
    targets.accepted(y, n, lambda values: values >= 0 if takes_zeros else values > 0, problem)


def _moments(y: Array, weights: Array) -> tuple[float, float]:
    unit = np.abs(y).max() or 1.0
    center = np.average(y / unit, weights=weights)
    deviation = np.sqrt(np.average((y / unit - center) ** 2, weights=weights))
    # A center that one gross error has pulled far away would round off all other targets.
    if deviation > 1e3 * np.abs(np.median(y[:: len(y) // 1000 + 1]) / unit) > 0:
        center = 0.0
    return float(center * unit), float((deviation if deviation > 1e-14 else 1.0) * unit)
