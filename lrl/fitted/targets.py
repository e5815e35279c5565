"""The kinds of target, and the columns of Y that each becomes."""

from typing import Any, Self

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.core.errors import InputError
from lrl.fitted.numbers import Numbers
from lrl.mixed.design.rows import Design
from lrl.mixed.families import Family, Linked, Shares, family_of
from lrl.tables import frames, targets

__all__ = ["Labels", "Numbers", "Ordered", "Target", "Unscaled"]

MOST_CLASSES = 1000


@attrs.frozen(eq=False)
class Unscaled:
    """A regression target that is not standardised, because its loss restricts its values.

    Attributes:
        center: The link of the mean target, which is added to each score.
        largest_rate: The largest target that the model has been given, for one unit of exposure.
        missing_shares: The share of each feature column that was missing in training.
        has_trials: Whether y counts successes, of which tasks see the share.
    """

    loss: Any
    center: float = 0.0
    largest_rate: float = 0.0
    missing_shares: Array = attrs.Factory(lambda: np.zeros(0))
    has_trials: bool = False
    scale = 1.0
    n_responses = 1

    @classmethod
    def fit(cls, y: Any, weights: Array, family: Family) -> Self:
        found = cls(family.loss, has_trials=isinstance(family, Shares))
        values = found.encode(y, len(weights))[:, 0]
        used = ~np.isnan(values) & (weights > 0)
        return (
            found.centred(np.average(values[used], weights=weights[used])) if used.any() else found
        )

    def centred(self, rate: float) -> Self:
        """Return the target whose mean is this, for one unit of exposure or one trial."""
        family = family_of(self.loss, None)  # type: ignore[arg-type]
        center = float(family.link(rate)) if isinstance(family, Linked) else 0.0
        # Counts that are all 0 have no finite score.
        return attrs.evolve(self, center=center if abs(center) < 99 else 0.0)

    def refitted(self, design: Design) -> Self:
        """Return the target of these rows alone."""
        exposures = design.weights * np.exp(design.offsets[:, 0] - self.center)
        found = self.centred(design.weights @ design.Y[:, 0] / exposures.sum())
        return attrs.evolve(found, largest_rate=float(self.levels(design.Y, design.offsets).max()))

    def seeing(self, design: Design) -> Self:
        """Return the target with `largest_rate` updated by these rows."""
        rate = 0.0 if self.has_trials else float(self.levels(design.Y, design.offsets).max())
        return attrs.evolve(self, largest_rate=rate) if rate > self.largest_rate else self

    def levels(self, Y: Array, offsets: Array) -> Array:
        """Return the rows' targets for one unit of exposure."""
        return Y[:, 0] * np.exp(self.center - offsets[:, 0])

    def are_zero(self, Y: Array) -> Any:
        return Y == 0

    def values(self, Y: Array) -> Array:
        return Y

    standardised = values

    def encode(self, y: Any, n: int) -> Array:
        """Return n×1 targets, NaN where a row has none."""
        if self.has_trials:
            problem = "is no number of successes. Give those as y, and name the column of trials."
            return targets.accepted(y, n, lambda v: (v >= 0) & (v % 1 == 0), problem)[:, None]
        problem = f"is no possible target of {self.loss!r}. Correct it, or choose another loss."
        return targets.accepted(y, n, self.loss.accepts, problem)[:, None]


@attrs.frozen(eq=False)
class Labels:
    """A target of classes: one response for two of them, and otherwise one for each."""

    classes: np.ndarray
    center = 0.0
    scale = 1.0

    @property
    def n_responses(self) -> int:
        return 1 if len(self.classes) == 2 else len(self.classes)

    @classmethod
    def fit(cls, y: Any, n: int, classes: Any = None) -> Self:
        found, _ = targets.labels(y, n, classes)
        if len(found) < 2:
            raise InputError(
                f"y holds {len(found)} class{'' if len(found) == 1 else 'es'} "
                f"({frames.listing(found.tolist())}). Give rows of at least two, or pass classes= "
                "to partial_fit."
            )
        if len(found) > MOST_CLASSES:
            raise InputError(
                f"y holds {len(found):,} classes, and the limit is {MOST_CLASSES:,}. "
                "Use MetaRegressor for a number, or FewShotEmbedding for many classes."
            )
        return cls(found)

    def encode(self, y: Any, n: int) -> Array:
        """Return n×responses labels of ±1, NaN where a row has none."""
        codes = targets.labels(y, n, self.classes)[1][:, None]
        positives = [1] if len(self.classes) == 2 else np.arange(len(self.classes))
        return np.where(codes < 0, np.nan, np.where(codes == positives, 1.0, -1.0))


@attrs.frozen(eq=False)
class Ordered(Labels):
    """Classes that have an order, and one response. `counts` has their weights in the fit."""

    counts: Array = attrs.Factory(lambda self: np.ones(len(self.classes)), takes_self=True)

    @property
    def n_responses(self) -> int:
        return 1

    @classmethod
    def of(cls, y: Any, weights: Array, classes: Any = None) -> Self:
        # Any numbers have an order, so half stars are classes too.
        labels = Labels.fit(y, len(weights), y if classes is None else classes)
        found = cls(targets.in_order(y, labels.classes, classes))
        codes = np.nan_to_num((found.encode(y, len(weights))[:, 0] + 3) / 2).astype(np.int64)
        return cls(
            found.classes,
            np.bincount(codes, weights / weights.mean(), len(found.classes) + 1)[1:].astype(float),
        )

    def encode(self, y: Any, n: int) -> Array:
        """Return n×1 labels of the `Ordinal` loss, NaN where a row has none."""
        ranks = targets.labels(self.classes, len(self.classes), self.classes)[1].argsort()
        return np.append(2.0 * ranks - 1, np.nan)[targets.labels(y, n, self.classes)[1], None]


Target = Numbers | Unscaled | Labels
