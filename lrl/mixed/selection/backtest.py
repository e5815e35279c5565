"""Refits without the latest rows and forecasts them, to calibrate the full fit's forecasts."""

from collections.abc import Sequence
from typing import Self

import attrs
import numpy as np

from lrl.mixed.design.rows import Design
from lrl.mixed.families import Linked
from lrl.mixed.gaussian.scales import Z_90
from lrl.mixed.groups.block import LATEST
from lrl.mixed.model import Model, Prediction, Query
from lrl.mixed.selection import walk
from lrl.mixed.time.forecasts import Forecasting, early_and_late, last_time
from lrl.mixed.trees.columns import extended

# With fewer rows on either side of the cut, the errors say too little.
_LEAST_ROWS = 20
_MOST_SCORED = 2**16
# The extra variances of a score that are tried for a classifier, and under a link.
_LOGIT_VARIANCES = (0.0, 0.5, 1.0, 2.0, 4.0, 8.0)
_LINKED_VARIANCES = (0.0, *(3.0**k for k in range(-8, 1)))


@attrs.frozen(eq=False)
class Backtest:
    """The early rows to fit on, and the late rows of the same groups."""

    early_keys: list[str]
    early: Design
    late_keys: list[str]
    late: Design

    @classmethod
    def of(cls, keys: Sequence[str], design: Design) -> Self | None:
        if not (rows := early_and_late(design, design.times)):
            return None
        (early, late), owners = rows, design.owners
        if min(len(early), len(late)) < _LEAST_ROWS:
            return None
        late = late[:: -(-len(late) // _MOST_SCORED)]
        early_keys, late_keys = ([keys[g] for g in np.unique(owners[r])] for r in (early, late))
        return cls(early_keys, design.subset(early), late_keys, design.subset(late))

    def _predicted(self, model: Model, with_variances: bool) -> Prediction:
        late = extended(self.late, model.trees)
        query = Query(late.X, late.codes, late.times, self.late_keys, late.owners, late.offsets)
        return model.predict(query, with_variances)

    def loss(self, model: Model) -> float:
        """Return the loss of the forecasts of a model of the early rows."""
        decisions, late = self._predicted(model, False).decisions, self.late
        return float(late.weights @ model.predictor.family.losses(decisions, late.Y, late.sets))

    @property
    def start(self) -> float:
        return last_time(self.early)

    def walk_rate(self, model: Model) -> float:
        """Return the rate of the random walk that this model's errors share across groups."""
        scores, horizons = self._predicted(model, False).decisions, self.late.times - self.start
        return walk.walk_rate(model.predictor.family, self.late, scores, horizons)

    def forecasting(self, model: Model, end: float) -> Forecasting:
        """Return the variance to add to forecasts, judged by a model of the early rows.

        `end` is the last time of the full fit, from which horizons will be measured.
        """
        family, late = model.predictor.family, self.late
        if not family.smooth:
            return Forecasting(end)
        predicted = self._predicted(model, True)
        scores, variances = predicted.decisions, predicted.variances
        latest = model.effects.totals(self.late_keys)[late.owners, LATEST]
        horizons = Forecasting(self.start).horizons(late.times, latest)
        # At most three quarters is constant, so that an interval always grows with the horizon.
        shapes = [Forecasting(end, c, (1 - c) / horizons.mean()) for c in (0, 0.25, 0.5, 0.75)]
        errors = np.abs(scores - late.Y)[:, 0]

        def covering(shape: Forecasting) -> list[float]:
            lacking = ((errors / Z_90) ** 2 - variances[:, 0]) / shape.variances(horizons)
            return [max(np.quantile(lacking, 0.9, weights=late.weights, method="inverted_cdf"), 0)]

        def cost(found: Forecasting) -> float:
            total = np.nan_to_num(variances) + found.variances(horizons)[:, None]
            if family.classifies:
                decisions = family.decisions(predicted.scores, total, late.sets, model.noise)
                return float(late.weights @ family.losses(decisions, late.Y, late.sets))
            if isinstance(family, Linked):
                means = family.means(scores)
                total = family.variances(means, total, model.noise)
                return float(
                    late.weights @ family.negative_log_likelihoods(late.Y, means, total)[:, 0]
                )
            # The interval score of Gneiting and Raftery (2007).
            margins = Z_90 * np.sqrt(total[:, 0])
            return float(late.weights @ (margins + 10 * np.maximum(errors - margins, 0)))

        grid = (
            _LOGIT_VARIANCES
            if family.classifies
            else _LINKED_VARIANCES * isinstance(family, Linked)
        )
        found = (
            Forecasting(end, float(size * shape.constant), float(size * shape.rate))
            for shape in shapes
            for size in grid or covering(shape)
        )
        return min(found, key=cost)
