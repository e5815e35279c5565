"""Each series' values period by period, and what can be looked up in them."""

from functools import cached_property
from typing import Any, Self

import attrs
import numpy as np

from lrl.core.arrays import Array, Indices


@attrs.frozen(eq=False)
class History:
    """A period is a task and a time at which it has rows. Periods are sorted by both.

    Attributes:
        keys: Each period's task + i·position, since complex numbers sort by one and then the other.
        values: Periods × columns: the weighted means of its rows.
    """

    keys: Any
    values: Array

    @classmethod
    def of(cls, tasks: Indices, positions: Array, values: Array, weights: Array) -> Self:
        keys, places = np.unique(tasks + 1j * positions, return_inverse=True)
        sums = np.zeros((len(keys), values.shape[1]))
        np.add.at(sums, places, weights[:, None] * values)
        return cls(keys, sums / np.bincount(places, weights)[:, None])

    @property
    def positions(self) -> Array:
        return np.asarray(self.keys.imag)

    def first(self, tasks: Indices) -> Indices:
        """Return where each task's periods start. They end where those of `tasks + 1` start."""
        return np.searchsorted(self.keys.real, tasks)

    def before(self, tasks: Indices, positions: Array) -> Indices:
        """Return where each task's periods before a position end."""
        return np.asarray(np.searchsorted(self.keys, tasks + 1j * positions))

    def at(self, tasks: Indices, positions: Array) -> Indices:
        """Return each task's period within half a step of a position, or −1 if it has none."""
        places = np.maximum(self.before(tasks, positions + 0.5) - 1, 0)
        found = self.keys[places]
        return np.where((found.real == tasks) & (np.abs(found.imag - positions) <= 0.5), places, -1)

    def means(self, first: Indices, end: Indices) -> Array:
        """Return the mean over each range of periods, or NaN for an empty one."""
        counts = np.where(end > first, end - first, np.nan)[:, None]
        sums = self._sums[np.maximum(end, 0)] - self._sums[np.maximum(first, 0)]
        return np.asarray(sums / counts, np.float64)

    @cached_property
    def _sums(self) -> Any:
        # The long type keeps the digits of a small series that follows large ones.
        padded = np.pad(self.values, ((1, 0), (0, 0)))
        return np.cumsum(padded, axis=0, dtype=np.longdouble)


@attrs.frozen(eq=False)
class Pasts:
    """For each row to predict, its task and position, and the periods that are known by then.

    Those are `first` to `end` of the history, and may be none.
    """

    history: History
    tasks: Indices
    positions: Array
    first: Indices
    end: Indices

    @classmethod
    def whole(cls, history: History, tasks: Indices, positions: Array | None = None) -> Self:
        """Return the pasts in which all of each task's periods are known."""
        positions = np.zeros(len(tasks)) if positions is None else positions
        return cls(history, tasks, positions, history.first(tasks), history.first(tasks + 1))

    @property
    def lengths(self) -> Indices:
        return self.end - self.first

    @property
    def latest_positions(self) -> Array:
        return np.where(self.lengths > 0, self.history.positions[self.end - 1], np.nan)

    def period(self, places: Indices) -> Array:
        """Return the values of one period for each row, or NaN where it is not known."""
        is_known = (self.first <= places) & (places < self.end)
        return np.where(is_known[:, None], self.history.values[places * is_known], np.nan)

    def recent(self, count: int, skipped: int = 0) -> Array:
        """Return the mean of the latest periods, before those that are `skipped`."""
        end = self.end - skipped
        return self.history.means(np.maximum(end - count, self.first), end)

    def earlier(self, positions: Array) -> Array:
        return self.period(self.history.at(self.tasks, np.nan_to_num(positions)))

    def seasons_back(self, lag: int) -> Array:
        """Return how many steps back the latest known season has each row's place in it."""
        ahead = np.nan_to_num(self.positions - self.latest_positions)
        return np.asarray(lag * np.maximum(np.ceil((ahead - 0.5) / lag), 1))

    def seasonal(self, lag: int, count: int) -> Array:
        """Return seasons × rows × columns: the values at each row's place in the latest seasons."""
        latest = self.positions - self.seasons_back(lag)
        return np.stack([self.earlier(latest - k * lag) for k in range(count)])
