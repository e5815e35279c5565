"""The baselines that forecast from a series' own past: its latest value, its season, and trees."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import attrs
import numpy as np

from lrl.core.arrays import Array, Indices, Matrix
from lrl.evaluation import boosting
from lrl.evaluation.history import History, Pasts
from lrl.evaluation.scoring import Metric
from lrl.evaluation.splits import HELD_OUT, Sample
from lrl.evaluation.timeline import Timeline
from lrl.evaluation.trial import Predictions, Trial
from lrl.fitted.reading import Reader
from lrl.tables import frames

# Each training row is forecast from about so many origins, up to so many examples in all.
_ORIGINS, _EXAMPLES = 4, 30_000
_ROUNDS, _SEASONS = 300, 3


@attrs.frozen(eq=False)
class Rows:
    """A sample with its features. `values` has each row's rate, or a 1 under its class."""

    sample: Sample
    X: Matrix
    codes: Indices
    exposures: Array
    values: Array

    def take(self, places: Indices) -> "Rows":
        return Rows(
            self.sample.take(places),
            self.X[places],
            self.codes[places],
            self.exposures[places],
            self.values[places],
        )


class Lagged:
    """What the baselines of numbers and of classes share. Each is tuned on the training rows."""

    def __init__(
        self,
        trial: Trial,
        reader: Reader,
        timeline: Timeline,
        metric: Metric,
        rng: np.random.Generator,
    ) -> None:
        self.trial, self.reader, self.timeline = trial, reader, timeline
        self.metric, self.rng, self.lag = metric, rng, timeline.calendar.lag
        self.train, self.query = self._rows(trial.split.train), self._rows(trial.split.query)

    def latest(self) -> Iterator[Predictions]:
        return self._naive(lambda pasts: pasts.period(pasts.end - 1), is_moved=True)

    def seasonal(self) -> Iterator[Predictions]:
        def repeated(pasts: Pasts) -> Array:
            found = pasts.period(pasts.end - 1)
            for values in pasts.seasonal(self.lag, _SEASONS)[::-1]:
                found = np.where(np.isnan(values), found, values)
            return found

        return self._naive(repeated, is_moved=False)

    def boosted(self) -> Iterator[Predictions]:
        """Yield the predictions of one set of trees for all horizons, and one for no past."""
        fitted: dict[bool, Callable[[Rows, Pasts], Predictions]] = {}
        for pasts, latest in zip(self._given, self.latest(), strict=True):
            is_blank = not pasts.lengths.any()
            if is_blank not in fitted and len((examples := self._examples(is_blank))[0].values):
                fitted[is_blank] = self._boost(*examples)
            yield fitted[is_blank](self.query, pasts) if is_blank in fitted else latest

    def _naive(self, recall: Callable[[Pasts], Array], is_moved: bool) -> Iterator[Predictions]:
        raise NotImplementedError

    def _boost(self, rows: Rows, pasts: Pasts) -> Callable[[Rows, Pasts], Predictions]:
        raise NotImplementedError

    def _history(self, rows: Rows) -> History:
        return self.timeline.history(rows.sample, rows.values)

    def _rows(self, sample: Sample) -> Rows:
        table, data = frames.take(self.trial.table, sample.rows), self.trial.data
        X, codes = self.reader.features(table, "the model")
        # Trees cannot extend the time, and a naive forecast follows no trend.
        time, columns = self.timeline.clock.column.name, self.reader.encoder.columns
        kept = np.repeat(
            [c.name != time for c in columns], np.array([c.width for c in columns], int)
        )
        exposures, y = self.reader.exposures(table), data.y[sample.rows]
        values = y / exposures if data.classes is None else y[:, None] == data.classes
        values = values.reshape(len(y), -1).astype(np.float64)
        return Rows(sample, X[:, np.flatnonzero(kept)], codes, exposures, values)

    @cached_property
    def _known(self) -> History:
        return self._history(self.train)

    @cached_property
    def _given(self) -> list[Pasts]:
        """The scored rows' pasts after each support. A new task has none in the training rows."""
        tasks, positions = self.query.sample.tasks, self.timeline.positions[self.query.sample.rows]
        histories = (
            self._history(self._rows(support)) if len(support.rows) else self._known
            for support in self.trial.split.supports.values()
        )
        return [Pasts.whole(history, tasks, positions) for history in histories]

    def _examples(self, is_blank: bool) -> tuple[Rows, Pasts]:
        """Return training rows, each with a past like those of the scored rows."""
        history, sample, rng = self._known, self.train.sample, self.rng
        count = len(sample.rows)
        places = rng.permutation(count * (1 if is_blank else _ORIGINS))[:_EXAMPLES] % count
        tasks, positions = sample.tasks[places], self.timeline.positions[sample.rows[places]]
        first = end = history.first(tasks)
        if not is_blank:
            end = history.before(
                tasks, positions - rng.integers(self.timeline.horizon, size=len(places))
            )
            if shots := [n for n in self.trial.split.supports if n]:
                periods = np.ceil(rng.choice(shots, len(places)) * len(history.keys) / count)
                first = np.maximum(first, end - periods.astype(np.int64))
        kept = np.flatnonzero((end > first) | is_blank)
        pasts = Pasts(history, tasks[kept], positions[kept], first[kept], end[kept])
        return self.train.take(places[kept]), pasts

    def _lags(self, pasts: Pasts) -> Array:
        """Return lags × rows × columns. Each is a forecast, and NaN if the past is too short."""
        cycle, latest = self.lag if self.lag > 1 else 6, pasts.period(pasts.end - 1)
        found = [latest, *(pasts.period(pasts.end - k) for k in (2, 3))]
        found += [pasts.recent(n) for n in (3, cycle, 3 * cycle, len(pasts.history.keys))]
        found.append(pasts.recent(cycle, cycle))
        for _, length in self.timeline.calendar.cycles:
            seasons, back = (
                pasts.seasonal(round(length), _SEASONS),
                pasts.seasons_back(round(length)),
            )
            counts = np.sum(~np.isnan(seasons), axis=0)
            usual = np.nansum(seasons, axis=0) / np.where(counts, counts, np.nan)
            # The season's usual shape at the latest level, and the last season's change from here.
            shifted = usual + pasts.recent(round(length)) - pasts.recent(_SEASONS * round(length))
            changed = latest + seasons[0] - pasts.earlier(pasts.latest_positions - back)
            found += [seasons[0], usual, shifted, changed]
        return np.stack(found)

    def _inputs(self, rows: Rows, pasts: Pasts, lags: Array) -> Matrix:
        places = [pasts.positions % length for _, length in self.timeline.calendar.cycles]
        more = [lags, pasts.positions - pasts.latest_positions, pasts.lengths, *places]
        return boosting.inputs(rows.X, rows.codes, np.column_stack(more))

    def _trees(
        self, settings: dict[str, Any], rows: Rows, pasts: Pasts, lags: Array, labels: Any
    ) -> Any:
        """Return trees whose rounds are chosen on each series' latest periods."""
        history, tasks = self._known, pasts.tasks
        first, end = history.first(tasks), history.first(tasks + 1)
        held = history.before(tasks, pasts.positions) >= end - np.ceil(HELD_OUT * (end - first))
        own = self._inputs(rows, pasts, lags), labels, rows.sample.weights
        settings = settings | {"min_data_in_leaf": 10 * _ORIGINS, "max_bin": 63}
        factors = rows.codes.shape[1]
        return boosting.trees(
            settings, *own, factors=factors, tuning=~held, held=held, most=_ROUNDS
        )
