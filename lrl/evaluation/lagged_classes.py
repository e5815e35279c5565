"""The lagged baselines of classes."""

from collections.abc import Callable, Iterator

import numpy as np

from lrl.core.arrays import Array
from lrl.evaluation import boosting
from lrl.evaluation.history import Pasts
from lrl.evaluation.lags import Lagged, Rows
from lrl.evaluation.trial import Predictions


class LaggedClasses(Lagged):
    """A history has each class's share of a period's rows."""

    def _naive(self, recall: Callable[[Pasts], Array], is_moved: bool) -> Iterator[Predictions]:
        """Mix the recalled class with the classes' shares, as far as served the training rows."""
        weights = self.train.sample.weights
        shares: Array = (weights / weights.mean()) @ self.train.values + 0.5
        shares /= shares.sum()

        rows, examples = self._examples(is_blank=False)
        grid = np.linspace(0, 0.99, 34)[:, None]
        right = np.sum(recall(examples) * rows.values, axis=1)
        costs = -rows.sample.weights * np.log(grid * right + (1 - grid) * (rows.values @ shares))
        # A past shorter than a season may have no seasonal value, so it earns its own trust.
        is_long = examples.lengths >= self.lag
        short, long = (grid[costs[:, own].sum(axis=1).argmin(), 0] for own in (~is_long, is_long))
        for pasts in self._given:
            trust, recalled = (
                np.where(pasts.lengths >= self.lag, long, short)[:, None],
                recall(pasts),
            )
            yield Predictions(
                np.where(np.isnan(recalled), shares, shares + trust * (recalled - shares))
            )

    def _boost(self, rows: Rows, pasts: Pasts) -> Callable[[Rows, Pasts], Predictions]:
        settings, labels = boosting.for_classes(rows.values.shape[1]), rows.values.argmax(axis=1)
        model = self._trees(settings, rows, pasts, np.hstack(list(self._lags(pasts))), labels)

        def predict(rows: Rows, pasts: Pasts) -> Predictions:
            inputs = self._inputs(rows, pasts, np.hstack(list(self._lags(pasts))))
            return Predictions(boosting.probabilities(model.predict(inputs)))

        return predict
