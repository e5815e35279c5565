"""Holds out some rows of each group, which with time are its latest, to compare whole fits on."""

from collections.abc import Sequence
from typing import Self

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.core.batch import ranges
from lrl.mixed.design.rows import Design
from lrl.mixed.design.schema import Mask
from lrl.mixed.families import Family
from lrl.mixed.gaussian.scales import Z_90
from lrl.mixed.model import Model
from lrl.mixed.prediction import Prediction, predict
from lrl.mixed.settings import Settings
from lrl.mixed.time.calendar import Calendar
from lrl.training.passes import Threads

_HELD_OUT, _FEW = 0.2, 5
# With fewer rows on either side, the errors say too little.
_LEAST_ROWS = 6


@attrs.frozen(eq=False)
class Backtest:
    """The rows to fit on, and the rows of the same groups to predict."""

    early_keys: list[str]
    early: Design
    late_keys: list[str]
    late: Design

    @classmethod
    def of(cls, settings: Settings, keys: Sequence[str], design: Design) -> Self | None:
        design, rng = design.in_time_order(), np.random.default_rng(settings.seed)
        owners, is_late = design.owners, rng.random(len(design.Y)) < _HELD_OUT
        if settings.calendar and design.sizes.max() > 1:
            is_late = _latest(settings.calendar, design, settings.trees)
        early, late = np.flatnonzero(~is_late), np.flatnonzero(is_late)
        if min(len(early), len(late)) < _LEAST_ROWS:
            return None
        early_keys, late_keys = ([keys[g] for g in np.unique(owners[r])] for r in (early, late))
        return cls(early_keys, design.subset(early), late_keys, design.subset(late))

    def predicted(self, model: Model, threads: Threads) -> list[Prediction]:
        """Return those of the late rows and, with time, the same from a few rows of each series."""
        early, models = self.early, [model]
        if model.calendar:
            sizes = np.minimum(early.sizes, _FEW)
            few = early.select(*ranges(early.starts[1:] - sizes, sizes))
            models.append(model.adapted(self.early_keys, few, threads))
        query = model.query(self.late_keys, self.late)
        return [predict(own, query, model.predictor.family.smooth) for own in models]

    def losses(self, family: Family, found: Sequence[list[Prediction]]) -> Array:
        """Return each model's over the first one's, whose deviations are the unit of errors."""
        late, plain = self.late, found[0][0]
        deviations = np.sqrt(np.nan_to_num(plain.variances[:, 0], nan=1.0))

        def loss(own: Prediction) -> float:
            if family.averages or family.classifies:
                return float(late.weights @ family.losses(own.decisions, late.Y, late.sets))
            return float(late.weights @ (np.abs(self._errors(own, plain)) / deviations))

        losses = np.array([list(map(loss, own)) for own in found]) + 1e-300
        return np.mean(losses / losses[0], axis=1)  # type: ignore[no-any-return]

    def surprise(self, family: Family, plain: Prediction, found: Prediction) -> float:
        """Return the further variance with which `found` would have covered as well as `plain`."""
        if family.averages or family.classifies or not family.smooth:
            return 0.0
        before, after = (
            (self._errors(own, own) / Z_90) ** 2 - own.variances[:, 0] for own in (plain, found)
        )
        return max(float(np.quantile(after, min(float(np.mean(before <= 0)), 0.9))), 0.0)

    def _errors(self, found: Prediction, sized: Prediction) -> Array:
        return (self.late.Y[:, 0] - found.sizes * found.scores[:, 0]) / sized.sizes


def _latest(calendar: Calendar, design: Design, is_long: bool) -> Mask:
    """Return each series' last steps, which are under half of its rows.

    They are at most a season and a half, unless the test `is_long`, to take in a calendar's events.
    """
    positions, firsts, lasts = (
        calendar.positions(design.times),
        design.starts[:-1],
        design.starts[1:] - 1,
    )
    span = np.median((positions[lasts] - positions[firsts])[design.sizes > 1])
    horizon = np.clip(_HELD_OUT * span, 1, np.inf if is_long else max(1.5 * calendar.lag, 12))
    middles = positions[(firsts + lasts + 1) // 2 - (design.sizes == 2)]
    return positions > np.maximum(positions[lasts] - horizon, middles)[design.owners]  # type: ignore[no-any-return]
