"""A regression target, the scale on which it is fitted, and the way back to its own units."""

import warnings
from statistics import NormalDist
from typing import Any, Self

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.core.errors import RowWarning
from lrl.mixed.design.rows import Design
from lrl.mixed.families.linked import log_mean
from lrl.mixed.gaussian.scales import half_widths
from lrl.mixed.prediction import Prediction
from lrl.tables import targets

# Each scale, and what effects add up to on it.
SCALES = {
    "plain": None,
    "relative": "target over its series' size",
    "root": "square root of the target, over its series' size",
    "log": "log of the target",
}
# Under a logarithm, a 0 counts as this share of the least that is usual.
_ZERO = 0.25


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
        found, values = cls(*_moments(values[used], weights[used])), values[used]
        shares = weights[used] * found.standardised(values) ** 2
        if len(shares) >= 50 and shares.max() > max(shares.sum() / 2, 1e-20):
            worst = int(shares.argmax())
            notice = RowWarning(
                f"One target, {values[worst]:g} in ",
                np.flatnonzero(used)[worst],
                ", holds over half of the variance of y, and will sway the fit. "
                "Check it, or use loss='lognormal', or a robust loss such as the plugin 'huber'.",
            )
            warnings.warn(notice, stacklevel=5)
        return found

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

    def encode(self, y: Any, n: int) -> Array:
        """Return n×1 targets, NaN where a row has none."""
        if self.kind == "plain":
            return targets.standardised(y, n, self.center, self.scale)[:, None]
        if self.kind == "log":
            check_logarithm(y, n, is_asked=not self.least)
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

    def extremes(self, design: Design) -> Array:
        """Return the least and the largest target of these rows."""
        return self.values(np.array([design.Y.min(), design.Y.max()]))

    def seeing(self, design: Design) -> Self:
        """Return the target once it has been given these rows too."""
        return self.reaching(*self.extremes(design).tolist()) if self.never_negative else self

    def reaching(self, least: float, largest: float) -> Self:
        never_negative = self.never_negative and least >= 0
        if never_negative == self.never_negative and (
            largest <= self.largest or self.kind != "log"
        ):
            return self
        return attrs.evolve(self, largest=max(largest, self.largest), never_negative=never_negative)

    def moments(self, found: Prediction) -> tuple[Array, Array]:
        """Return the targets' means and standard deviations, in their own units."""
        means = self.center + self.scale * found.scores[:, 0]
        deviations, tamed = (self.scale * np.sqrt(v[:, 0]) for v in (found.variances, found.tamed))
        if self.kind == "log":
            ceilings = np.log(self.largest)
            excess = log_mean(means, deviations, ceilings, 2) - 2 * log_mean(
                means, deviations, ceilings
            )
            means = np.exp(log_mean(means, tamed, ceilings))
            return means, means * np.sqrt(np.expm1(excess).clip(0))
        means = np.maximum(means, 0.0) if self.never_negative else means
        if self.kind == "root":
            sign = 1.0 if self.never_negative else np.tanh(means / (tamed + 1e-300))
            deviations = deviations * np.sqrt(4 * means**2 + 2 * deviations**2)
            means = means * np.abs(means) + sign * tamed**2
        power = 1 + (self.kind == "root")
        if np.any(found.doubts):
            first, second = (
                np.exp(log_mean(0 * means, power * found.doubts, 0.0, k)) for k in (1, 2)
            )
            more = (second - first**2).clip(0) * means**2
            means, deviations = first * means, np.sqrt(second * deviations**2 + more)
        return means * found.sizes**power, deviations * found.sizes**power

    def ends(self, found: Prediction, level: float) -> Array:
        """Return the lower and the upper ends of the targets' central intervals."""
        margins = half_widths(level, found.freedom[:, 0]) * np.sqrt(found.variances[:, 0])
        ends = (found.scores[:, 0] + np.array([-margins, margins])) * found.sizes
        if np.any(found.doubts):
            ends *= np.exp(
                np.sign(ends) * [[-1], [1]] * NormalDist().inv_cdf((1 + level) / 2) * found.doubts
            )
        ends = self.values(ends)
        return np.maximum(ends, 0.0) if self.never_negative else ends


def check_logarithm(y: Any, n: int, is_asked: bool) -> None:
    """Refuse a target that the log scale cannot take."""
    if is_asked:
        problem = "is not above 0, as loss='lognormal' needs. Correct it, or choose another loss."
        targets.accepted(y, n, lambda values: values > 0, problem)
    else:
        problem = (
            "is negative, but the model is on the log scale, since no target of its fit was. "
            "Correct it, or fit again with this row among the others, or with loss='squared'."
        )
        targets.accepted(y, n, lambda values: values >= 0, problem)


def _moments(y: Array, weights: Array) -> tuple[float, float]:
    unit = np.abs(y).max() or 1.0
    center = np.average(y / unit, weights=weights)
    deviation = np.sqrt(np.average((y / unit - center) ** 2, weights=weights))
    return float(center * unit), float((deviation if deviation > 1e-14 else 1.0) * unit)
