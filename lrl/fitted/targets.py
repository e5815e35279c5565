"""The kinds of target, and the columns of Y that each becomes."""

from typing import Any, Self

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.core.errors import InputError
from lrl.fitted.numbers import Numbers
from lrl.mixed.design.rows import Design
from lrl.mixed.families import Family, Linked
from lrl.tables import frames, targets

__all__ = ["Labels", "Numbers", "Target", "Unscaled"]

MOST_CLASSES = 1000


@attrs.frozen(eq=False)
class Unscaled:
    """A regression target that is not standardised, because its loss restricts its values.

    Attributes:
        center: The link of the mean target, which is added to each score.
        largest_rate: The largest target that the model has been given, for one unit of exposure.
        missing_shares: The share of each feature column that was missing in training.
    """

    loss: Any
    center: float = 0.0
    largest_rate: float = 0.0
    missing_shares: Array = attrs.Factory(lambda: np.zeros(0))
    scale = 1.0
    n_responses = 1

    @classmethod
    def fit(cls, y: Any, weights: Array, family: Family) -> Self:
        values = cls(family.loss).encode(y, len(weights))[:, 0]
        used = ~np.isnan(values) & (weights > 0)
        if not (used.any() and isinstance(family, Linked)):
            return cls(family.loss)
        center = float(family.link(np.average(values[used], weights=weights[used])))
        # Counts that are all 0 have no finite score.
        return cls(family.loss, center if abs(center) < 99 else 0.0)

    def seeing(self, design: Design) -> Self:
        """Return the target with `largest_rate` updated by these rows."""
        rate = float(np.max(design.Y * np.exp(self.center - design.offsets)))
        return attrs.evolve(self, largest_rate=rate) if rate > self.largest_rate else self

    def encode(self, y: Any, n: int) -> Array:
        """Return n×1 targets, NaN where a row has none."""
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


Target = Numbers | Unscaled | Labels
