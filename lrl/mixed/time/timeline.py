"""Rows at each task's distinct times, in order. The last column is the time."""

from typing import Self

import attrs
import numpy as np

from lrl.core.arrays import Array, Indices
from lrl.core.batch import ranges
from lrl.core.kernels import kernel
from lrl.mixed.gaussian.ragged import RaggedRows


@attrs.frozen(eq=False)
class Timeline(RaggedRows):
    @property
    def size(self) -> int:
        """How many numbers it holds."""
        return int(self.rows.size)

    @property
    def latest(self) -> Array:
        """Each task's last time, or −∞."""
        found, known = np.full(len(self.starts) - 1, -np.inf), self.sizes > 0
        found[known] = self.rows[self.starts[1:][known] - 1, -1]
        return found

    def first_later(self, tasks: Indices, times: Array | float) -> Indices:
        """Return the place of each of these tasks' first row after its time."""
        own = np.zeros(len(tasks)) + times
        return _first_later(self.rows, self.starts[tasks], self.starts[tasks + 1], own)

    def recent(self, tasks: Indices, since: float, before: int) -> Self:
        """Return these tasks' rows after the time `since`, and `before` rows before those."""
        firsts = np.maximum(self.starts[tasks], self.first_later(tasks, since) - before)
        rows, starts = ranges(firsts, self.starts[tasks + 1] - firsts)
        return type(self)(self.rows[rows], starts)

    def only(self, kept: Array) -> Self:
        """Return the rows for which `kept` holds."""
        if kept.all():
            return self
        return type(self)(self.rows[kept], np.append(0, kept.cumsum())[self.starts])

    def distinct(self) -> Self:
        """Return only the last row at each time."""
        times, kept = self.rows[:, -1], np.ones(len(self.rows), bool)
        kept[:-1] = times[1:] != times[:-1]
        kept[self.starts[1:][self.sizes > 0] - 1] = True
        return self.only(kept)


@kernel
def _first_later(rows: Array, firsts: Indices, ends: Indices, times: Array) -> Indices:
    out = firsts.copy()
    for t in range(len(out)):
        out[t] += np.searchsorted(rows[firsts[t] : ends[t], -1], times[t], side="right")
    return out
