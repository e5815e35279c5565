"""A varying number of rows for each task, all held in one matrix."""

from collections.abc import Sequence
from typing import Self

import attrs
import numpy as np

from lrl.core.arrays import Indices, Matrix, stack
from lrl.core.batch import ranges


@attrs.frozen(eq=False)
class RaggedRows:
    """Task t has rows starts[t] to starts[t + 1], which may be none."""

    rows: Matrix
    starts: Indices

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Return the tasks of all `parts`."""
        if len(parts) == 1:
            return parts[0]
        sizes = np.concatenate([[0], *(part.sizes for part in parts)])
        return cls(stack([part.rows for part in parts]), sizes.cumsum())

    @property
    def sizes(self) -> Indices:
        return self.starts[1:] - self.starts[:-1]

    @property
    def owners(self) -> Indices:
        """Each row's task."""
        return np.arange(len(self.starts) - 1).repeat(self.sizes)

    def split(self, count: int) -> tuple[Self, ...]:
        """Undo `join`, for so many parts of equally many tasks."""
        if count == 1:
            return (self,)
        tasks = (len(self.starts) - 1) // count
        parts = (self.starts[k * tasks : (k + 1) * tasks + 1] for k in range(count))
        return tuple(type(self)(self.rows[own[0] : own[-1]], own - own[0]) for own in parts)

    def take(self, tasks: Indices) -> Self:
        """Return the tasks at these positions."""
        if len(tasks) == 1:
            first, end = self.starts[tasks[0] : tasks[0] + 2].tolist()
            return type(self)(self.rows[first:end].copy(), np.array([0, end - first]))
        rows, starts = ranges(self.starts[tasks], self.starts[tasks + 1] - self.starts[tasks])
        return type(self)(self.rows[rows], starts)

    def followed_by(self, later: Self) -> tuple[Self, Indices]:
        """Append each task's `later` rows to its own.

        Also return each row's position in the two matrices stacked.
        """
        rows, starts = stack([self.rows, later.rows]), self.starts + later.starts
        if len(starts) == 2:
            return type(self)(rows, starts), np.arange(starts[1])
        if not self.starts[-1]:
            return later, np.arange(starts[-1])
        order = np.concatenate([self.owners, later.owners]).argsort(kind="stable")
        return type(self)(rows[order], starts), order
