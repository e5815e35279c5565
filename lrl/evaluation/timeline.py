"""A table's rows as series in time: where to cut them, and how large each one's errors are."""

import math
from functools import cached_property
from typing import Any, Self

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.evaluation.history import History
from lrl.evaluation.splits import HELD_OUT, LEAST_TASKS, Sample, Split
from lrl.mixed.time.calendar import Calendar
from lrl.tables.times import Clock

CUTS = 3
# A forecast reaches at most so many steps ahead, or one season if that is longer.
_FURTHEST = 12
# All series are cut at one time if this share of them reaches the table's end.
_TOGETHER = 0.75
# A naive error is a mean over at least so many rows.
_LEAST_ERRORS = 3


@attrs.frozen(eq=False)
class Cut:
    """A split in time, `back` steps before the end. Each scored row is so many `steps` past it."""

    split: Split
    back: int
    steps: Array


@attrs.frozen(eq=False)
class Timeline:
    """The labelled `rows` of a table, with the `times` of all its rows."""

    rows: Sample
    times: Array
    clock: Clock
    calendar: Calendar

    @classmethod
    def of(cls, rows: Sample, times: Array, clock: Clock, season: Any = None) -> Self:
        lengths = None if season is None else np.atleast_1d(season).tolist()
        are_dates = clock.column.kind == "date"
        return cls(
            rows, times, clock, Calendar.of(times[rows.rows], rows.tasks, are_dates, lengths)
        )

    @cached_property
    def positions(self) -> Array:
        return self.calendar.positions(self.times)

    @cached_property
    def _ranges(self) -> tuple[Array, Array]:
        """Each task's first and last position."""
        starts = np.flatnonzero(np.diff(self.rows.tasks, prepend=-1))
        own = self.positions[self.rows.rows]
        return np.minimum.reduceat(own, starts), np.maximum.reduceat(own, starts)

    @cached_property
    def horizon(self) -> int:
        """The steps that a forecast reaches ahead."""
        spans = self._ranges[1] - self._ranges[0]
        typical = np.median(spans[spans > 0]) + 1 if spans.any() else 1
        return min(math.ceil(HELD_OUT * typical), max(self.calendar.lag, _FURTHEST))

    @cached_property
    def common_end(self) -> float | None:
        """The position at which most series end, or None if they end at different times."""
        # It is not the last of all, which one mistyped date would set.
        ends = self._ranges[1]
        end = float(np.quantile(ends, 0.9, method="lower"))
        return end if np.mean(np.abs(ends - end) < self.horizon) >= _TOGETHER else None

    @property
    def unit(self) -> tuple[str, float]:
        """What a distance in time is told in, and how many of those a step is."""
        step = self.calendar.step
        if self.clock.column.kind == "number":
            return self.clock.unit, step
        units = {"weeks": 7.0, "days": 1.0, "hours": 1 / 24, "minutes": 1 / 1440}
        if self.calendar.in_months:
            units = {"years": 12.0, "quarters": 3.0, "months": 1.0}
        for name, length in units.items():
            if math.isclose(step / length, whole := round(step / length), rel_tol=1e-4):
                return name, whole
        return "months" if self.calendar.in_months else "days", step

    def stamps(self, times: Array) -> np.ndarray:
        """Return times as they are shown: as dates if they are, and otherwise as numbers."""
        if self.clock.column.kind != "date":
            return times
        return np.rint(86_400 * times).astype(np.int64).astype("datetime64[s]")

    def cuts(self, most: int = CUTS) -> list[Cut]:
        """Return cuts a horizon apart, the latest first. No row is scored after two of them."""
        rows, found = self.rows, []
        ends = self._ranges[1][rows.tasks] if self.common_end is None else self.common_end
        for back in range(self.horizon, (most + 1) * self.horizon, self.horizon):
            steps = (self.positions[rows.rows] - ends + back).round(6)
            train = rows.take(np.flatnonzero(steps <= 0))
            is_next = (steps > 0) & (steps <= self.horizon)
            late = np.flatnonzero(is_next & np.isin(rows.tasks, train.tasks))
            if len(np.unique(rows.tasks[late])) >= LEAST_TASKS:
                supports, scored = {0: rows.take(late[:0])}, {0: np.arange(len(late))}
                split = Split(train, supports, rows.take(late), scored, is_forecast=True)
                found.append(Cut(split, back, steps[late]))
        return found

    def soon_after(self, split: Split) -> Split:
        """Return the split that scores a new task only within a horizon of its labelled rows."""
        query, scored = split.query, {}
        for shots, places in split.scored.items():
            tasks, positions = query.tasks[places], self.positions[query.rows[places]]
            starts = np.full(tasks.max() + 1, np.inf)
            np.minimum.at(starts, tasks, positions)
            scored[shots] = places[positions < starts[tasks] + self.horizon]
        kept = np.unique(np.concatenate(list(scored.values())))
        scored = {shots: np.searchsorted(kept, places) for shots, places in scored.items()}
        return attrs.evolve(split, query=query.take(kept), scored=scored)

    def history(self, sample: Sample, values: Array) -> History:
        return History.of(sample.tasks, self.positions[sample.rows], values, sample.weights)

    def naive_errors(self, y: Array, past: Sample, power: int) -> Array:
        """Return the unit of each task's errors: that of the seasonal naive forecast on its past.

        It is a mean absolute error, or for the power 2 a root mean square. A past that is too short
        or never changes gives none, so the next best measure of the series' size stands in.
        """
        whole, lag = self.rows, self.calendar.lag
        sizes = np.bincount(whole.tasks, np.abs(y[whole.rows])) / np.bincount(whole.tasks)
        units = np.zeros(len(sizes))
        for sample, back, least in (
            (past, lag, _LEAST_ERRORS),
            (whole, lag, _LEAST_ERRORS),
            (whole, 1, 1),
        ):
            found = self._mean_changes(y, sample, back, power, least)
            units = np.where((units == 0) & (found > 1e-9 * sizes), found, units)
        units = np.where(units > 0, units, sizes)
        # A series of zeros is taken to be one of the smallest.
        return np.where(units > 0, units, np.quantile(units[units > 0], 0.1) if units.any() else 1)

    def _mean_changes(self, y: Array, sample: Sample, lag: int, power: int, least: int) -> Array:
        values, tasks, positions = y[sample.rows], sample.tasks, self.positions[sample.rows]
        history, count = self.history(sample, values[:, None]), len(self._ranges[0])
        places = (
            history.at(tasks, positions - lag) if lag > 1 else history.before(tasks, positions) - 1
        )
        has_one = places >= history.first(tasks)
        changes = np.abs(values - history.values[places, 0])[has_one] ** power
        counts = np.bincount(tasks[has_one], minlength=count)
        means = np.bincount(tasks[has_one], changes, count) / np.maximum(counts, 1)
        return np.where(counts >= least, means ** (1 / power), 0.0)
