"""Cuts tasks into runs of consecutive tasks, and packs each run into a shard.

The cuts depend on the tasks alone: never on the threads, nor on whether the tasks came stacked.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import attrs
import numpy as np

from lrl.core.arrays import Array, Indices, is_sparse
from lrl.core.batch import Batch
from lrl.core.errors import InputError
from lrl.core.protocols import Loss
from lrl.core.stacked import StackedTasks, stacked
from lrl.core.task import Task
from lrl.training.shard import Shard, entries, shard_entries


@attrs.frozen(eq=False)
class Run:
    """Consecutive tasks.

    Attributes:
        tasks: A list, or a slice of stacked tasks.
        first: The position of the first task among all tasks, for error messages.
        ends: For each task, the `entries` of X in the run up to its end.
    """

    tasks: Sequence[Task]
    first: int
    ends: Indices

    def split(self, count: int) -> list["Run"]:
        """Return at most `count` runs of about equal entries."""
        if count == 1:
            return [self]
        inner = np.searchsorted(self.ends, self.ends[-1] * np.arange(1, count) / count) + 1
        cuts, before = sorted({0, *inner.tolist(), len(self.tasks)}), np.append(0, self.ends)
        return [
            Run(self.tasks[lo:hi], self.first + lo, self.ends[lo:hi] - before[lo])
            for lo, hi in itertools.pairwise(cuts)
        ]

    def shard(self, loss: Loss, by_size: bool) -> Shard:
        """Pack the tasks. Stacked ones are not copied."""
        tasks = stacked(self.tasks)
        batch, omega = Batch.of(tasks, 1.0), tasks.weights
        if not np.all(_accepted(loss, batch.y)):
            self._refuse_targets(loss)
        if by_size:
            weights = np.ones(len(tasks.y)) if tasks.row_weights is None else tasks.row_weights
            m = np.add.reduceat(weights, tasks.starts[:-1])
            batch, omega = attrs.evolve(batch, lam=1 / m), omega * m
        return Shard(batch, omega)

    def _refuse_targets(self, loss: Loss) -> None:
        problem = f"which is no possible target of {loss!r}. Correct it, or choose another loss."
        if loss.labels is not None:
            labels = " and ".join(f"{label:+g}" for label in loss.labels)
            problem = (
                f"but this loss takes the labels {labels}. Recode them (2*y - 1 turns 0 and 1 "
                "into ±1), or use a regression loss such as 'squared'."
            )
        for position, task in enumerate(self.tasks, self.first):
            counted = True if task.row_weights is None else task.row_weights > 0
            for row in np.flatnonzero(~np.asarray(_accepted(loss, task.y)) & counted)[:1]:
                raise InputError(f"{task._title(position)}: y[{row}] is {task.y[row]:g}, {problem}")


def _accepted(loss: Loss, y: Array) -> Any:
    if loss.labels is not None:
        return np.isin(y, loss.labels)
    return accepts(y) if callable(accepts := getattr(loss, "accepts", None)) else True


class Reader:
    """Hands out tasks a run at a time. It takes no more from an iterator than it hands out."""

    def __init__(self, tasks: Iterable[Task]) -> None:
        self.position = 0
        self._tasks = tasks if isinstance(tasks, StackedTasks) else iter(tasks)
        if isinstance(tasks, StackedTasks):
            X, starts = tasks.X, tasks.starts
            # For each task, the entries of all before it.
            self._before = starts + (X.indptr[starts] if is_sparse(X) else starts * X.shape[1])

    def read(self, limit: int, most: int | None = None) -> Run | None:
        """Return the next run, or None if no task is left.

        The run ends once it has `limit` entries or `most` tasks, whichever comes first.
        """
        first = self.position
        if isinstance(self._tasks, StackedTasks):
            before = self._before[first:]
            count = int(np.searchsorted(before, before[0] + limit))
            ends = before[1 : min(count, most or count) + 1] - before[0]
            run = Run(self._tasks[first : first + len(ends)], first, ends)
        else:
            tasks, sums, size = [], [], 0
            for task in itertools.islice(self._tasks, most):
                tasks.append(task)
                sums.append(size := size + entries(task.X))
                if size >= limit:
                    break
            run = Run(tasks, first, np.array(sums, np.int64))
        self.position += len(run.ends)
        return run if len(run.ends) else None


def runs(tasks: Iterable[Task]) -> Iterator[Run]:
    """Cut tasks into runs of a shard's size."""
    stream = iter(tasks)
    for first in itertools.islice(stream, 1):
        whole = tasks if isinstance(tasks, StackedTasks) else itertools.chain([first], stream)
        reader, limit = Reader(whole), shard_entries(first.X.shape[1])
        while run := reader.read(limit):
            yield run


def pack(tasks: Iterable[Task], loss: Loss, by_size: bool) -> Iterator[Shard]:
    """Pack tasks into shards."""
    return (run.shard(loss, by_size) for run in runs(tasks))
