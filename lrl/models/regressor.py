"""A number for each row, from few rows a group."""

from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from lrl.core.arrays import Array
from lrl.models import predicting
from lrl.models.base import MetaEstimator
from lrl.models.targets import Numbers
from lrl.tables import targets
from lrl.tables.frames import check_alignment


class MetaRegressor(RegressorMixin, MetaEstimator):  # type: ignore[misc]
    """Regression for many small groups. The arguments are those of `MetaEstimator`.

    The target is standardised, so a loss's own parameters are in its standard deviations.
    """

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from further whole groups with the online learner, and fit each as `adapt` does.

        A first call on an unfitted model settles the encoding. Tuning needs many groups, so until
        it has 128 the model keeps their rows, and refits each time their number doubles.
        """
        return self._partial_fit(X, y, sample_weight)

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Predict with a known group's own coefficients, and the shared mean for any other.

        With `return_std`, also return the standard deviation of each row's target, noise included.
        """
        predictions, deviations = self._predicted(predicting.numbers, X, return_std)
        return (predictions, deviations) if return_std else predictions

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R² over the rows that have a target."""
        predictions = self.predict(X)
        check_alignment(X, y=y, sample_weight=sample_weight)
        values = targets.numbers(y, len(predictions))
        weights = targets.labelled_weights(sample_weight, ~np.isnan(values))
        used = weights > 0
        return float(r2_score(values[used], predictions[used], sample_weight=weights[used]))

    def _target(self, y: Any, weights: Array, classes: Any) -> Numbers:
        return Numbers.fit(y, weights)
