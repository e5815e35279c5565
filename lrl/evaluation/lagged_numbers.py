"""The lagged baselines of numbers and counts, in each series' own scale."""

from collections.abc import Callable, Iterator
from functools import cached_property

import attrs
import numpy as np
from sklearn.linear_model import Ridge

from lrl.core.arrays import Array, Indices
from lrl.evaluation.history import History, Pasts
from lrl.evaluation.lags import Lagged, Rows
from lrl.evaluation.scales import Scales
from lrl.evaluation.trial import Predictions
from lrl.mixed.families import Linked


class LaggedNumbers(Lagged):
    """A history has the two columns that `Scales` reads, and the features' effect in its units."""

    def _scattered(self, rows: Rows) -> Array:
        """Return each row's rate, and how far that is from its period's mean."""
        history, sample = self.timeline.history(rows.sample, rows.values), rows.sample
        means = history.values[history.before(sample.tasks, self.timeline.positions[sample.rows])]
        return np.hstack([rows.values, np.abs(rows.values - means)])

    @cached_property
    def _rates(self) -> History:
        return self.timeline.history(self.train.sample, self._scattered(self.train))

    @cached_property
    def _scales(self) -> Scales:
        return Scales.of(self._rates, max(2 * self.lag, 24))

    def _lasting_scales(self, tasks: Indices) -> Array:
        """Return the scales of some training series over all their periods."""
        history = self._rates
        return attrs.evolve(self._scales, window=len(history.keys))(Pasts.whole(history, tasks))

    @cached_property
    def _effects(self) -> Array:
        """The shared coefficients. Differencing a series' rows removes its level."""
        train, tasks = self.train, self.train.sample.tasks
        positions = self.timeline.positions[train.sample.rows]
        order = np.lexsort([positions, tasks])
        pairs = np.flatnonzero(np.diff(tasks[order]) == 0)
        if not (len(pairs) and train.X.shape[1]):
            return np.zeros(train.X.shape[1])
        earlier, later = order[pairs], order[pairs + 1]
        scales = self._lasting_scales(tasks[later])
        steps = (train.values[later, 0] - train.values[earlier, 0]) / scales
        ridge = Ridge(fit_intercept=False).fit(train.X[later] - train.X[earlier], steps)
        return np.asarray(ridge.coef_)

    def _history(self, rows: Rows) -> History:
        values = np.column_stack([self._scattered(rows), rows.X @ self._effects])
        return self.timeline.history(rows.sample, values)

    def _naive(self, recall: Callable[[Pasts], Array], is_moved: bool) -> Iterator[Predictions]:
        for pasts in self._given:
            rates, _, effects = recall(pasts).T
            if is_moved:
                rates = rates + self._scales(pasts) * (self.query.X @ self._effects - effects)
            yield self._possible(np.nan_to_num(rates, nan=self._scales.level))

    def _scaled(self, rows: Rows, pasts: Pasts) -> tuple[Array, Array, Array]:
        """Return each row's latest value and scale, and its lags' distances from that, in those."""
        lags, scales = self._lags(pasts), self._scales(pasts)
        latest = np.nan_to_num(lags[0, :, 0], nan=self._scales.level)
        moved = (lags[..., 0] - latest) / scales + rows.X @ self._effects - lags[..., 2]
        # The last column is a forecast of 0, which tells the trees how high the level is.
        return latest, scales, np.column_stack([moved.T, -latest / scales])

    def _boost(self, rows: Rows, pasts: Pasts) -> Callable[[Rows, Pasts], Predictions]:
        latest, scales, lags = self._scaled(rows, pasts)
        changes, power = (rows.values[:, 0] - latest) / scales, self.metric.power or 2
        # A quiet stretch has a small scale. Its errors must count for no more than the metric's do.
        shares = np.where(pasts.lengths > 0, scales / self._lasting_scales(pasts.tasks), 1.0)
        weights = rows.sample.weights * shares**power
        rows = attrs.evolve(rows, sample=attrs.evolve(rows.sample, weights=weights))
        # Trees copy a column poorly, so they correct the lag that forecasts best by itself.
        starts = np.nan_to_num(lags[:, :-1])
        best = int(np.argmin(weights @ np.abs(changes[:, None] - starts) ** power))
        settings = {"objective": f"l{power}"}
        model = self._trees(settings, rows, pasts, lags, changes - starts[:, best])

        def predict(rows: Rows, pasts: Pasts) -> Predictions:
            latest, scales, lags = self._scaled(rows, pasts)
            changes = np.nan_to_num(lags[:, best]) + model.predict(self._inputs(rows, pasts, lags))
            return self._possible(latest + scales * changes)

        return predict

    def _possible(self, rates: Array) -> Predictions:
        """Return the scored rows' means, within the range that the target can have."""
        seen, family = self.train.values, self.metric.family
        least, most = 0.0 if seen.min() >= 0 else -np.inf, np.inf
        if isinstance(family, Linked):
            # A deviance refuses a prediction of 0.
            least += 1e-6 * seen[seen > 0].min(initial=1.0)
            most = np.inf if family.has_log_link else seen.max()
            most -= 1e-6 * self.reader.has_trials
        return Predictions(rates.clip(least, most) * self.query.exposures)
