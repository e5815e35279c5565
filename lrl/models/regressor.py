"""A number for each row, from few rows a group."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from lrl.core.arrays import Array
from lrl.core.protocols import Loss
from lrl.fitted import predicting, results
from lrl.fitted.numbers import SCALES, check_logarithm
from lrl.fitted.targets import Numbers, Target, Unscaled
from lrl.models.base import MetaEstimator, listing_arguments
from lrl.tables import targets
from lrl.tables.containers import check_alignment
from lrl.tables.frames import Name


@listing_arguments
@dataclass(repr=False, eq=False)
class MetaRegressor(RegressorMixin, MetaEstimator):  # type: ignore[misc]
    """Regression for many small groups: a mixed model with random intercepts and slopes.

    The target is standardised, so a loss's own parameters are in its standard deviations, unless
    the loss says which targets it accepts, as "poisson" does. By default the loss is "squared",
    and with `time` or `trees` its scale is chosen on held-out rows. "lognormal" is the squared loss
    on the log scale. Predictions are always means, in the target's own units.

    Under the default loss, "lognormal" or "poisson", zeros may get a model of their own.

    Args:
        exposure: A column that each row's mean is proportional to, such as the days over which
            events were counted. It needs a loss with a log link, such as "poisson".
        trials: With the loss "binomial", the column of how many trials each row had. y is the
            successes among them, and so are the predictions. Without it each row is one trial.
        keep_outliers: Whether gross errors in the target count. By default they are set aside.
    """

    exposure: Name | None = field(default=None, kw_only=True)
    trials: Name | None = field(default=None, kw_only=True)
    keep_outliers: bool = field(default=False, kw_only=True)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add these rows to their groups as `update` does, and let the online learner see them.

        A first call on an unfitted model settles the encoding. Tuning needs many groups, so until
        it has 128 the model keeps their rows in memory, and refits each time they double. With
        `time` it does so for the first million encoded cells.
        """
        return self._partial_fit(X, y, sample_weight)

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Predict with a known group's own coefficients, and the shared mean for any other.

        With `return_std`, also return the standard deviation of each row's target, noise included.
        """
        found = self._predicted(predicting.distribution, X, return_std)
        return (found.means, found.deviations) if return_std else found.means

    def predict_interval(self, X: Any, interval: float = 0.9) -> tuple[Array, Array]:
        """Return the lower and the upper ends between which each target has this probability.

        For counts and other positive targets they are skewed, and never negative.
        """
        predicting.check_level(interval)
        return self._predicted(predicting.distribution, X).ends(interval)

    def predict_quantiles(self, X: Any, quantiles: Sequence[float]) -> Array:
        """Return rows × quantiles: the least value that a target stays within with that chance."""
        return self._predicted(predicting.quantiles, X, quantiles)

    def sample_y(self, X: Any, n_samples: int = 1000, random_state: Any = 0) -> Array:
        """Return rows × `n_samples` draws of the targets.

        Each column is one outcome of all the rows together: they share what is not known of their
        groups, their levels and the shared effects, and with time the paths that series take.
        """
        return self._sample(X, n_samples, random_state)

    def forecast(
        self,
        periods: int,
        interval: float | None = None,
        quantiles: Sequence[float] = (),
        total_by: Name | Sequence[Name] | None = None,
    ) -> Any:
        """Return a data frame of the next `periods` steps after each known group's latest row.

        It has the task's columns, the time and "prediction", and with an `interval` such as 0.9
        "lower" and "upper". It needs `time`. Columns that never change within a group keep their
        values. If any other feature or an exposure is needed, give the future rows to `predict`.
        `quantiles` add a column each. With `total_by` it is `predict_totals` of those rows.
        """
        return self._forecast(periods, interval, quantiles, total_by)

    @property
    def outliers_(self) -> Any:
        """A data frame of the rows that were set aside as gross errors.

        It has each one's `row` in the table that it came in, its task, any time, and its `target`.
        """
        return results.outliers(self._fitted)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R² over the rows that have a target."""
        predictions = self.predict(X)
        check_alignment(X, y=y, sample_weight=sample_weight)
        y = targets.written(y, len(predictions), self._fitted.reader.decimal)
        values = targets.numbers(y, len(predictions))
        weights = targets.labelled_weights(sample_weight, ~np.isnan(values))
        used = weights > 0
        return float(r2_score(values[used], predictions[used], sample_weight=weights[used]))

    @property
    def _loss(self) -> str | Loss:
        return "squared" if self.loss is None or self._scales == ("log",) else self.loss

    @property
    def _scales(self) -> tuple[str, ...]:
        if isinstance(self.loss, str) and self.loss == "lognormal":
            return ("log",)
        if self.time is not None:
            return tuple(SCALES) if self.loss is None else ("plain",)
        return ("plain", "log") if self.trees and self.loss is None else ()

    def _target(self, y: Any, weights: Array, classes: Any) -> Target:
        family = self._family()
        if self._scales == ("log",):
            check_logarithm(y, len(weights), takes_zeros=True)
        return (
            Numbers.fit(y, weights) if family.allows_rescaling else Unscaled.fit(y, weights, family)
        )
