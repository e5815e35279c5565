"""Feeds an iterable of tasks to the online loop, with progress and checkpoints."""

import itertools
import os
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

import attrs
import numpy as np

from lrl.core import archive
from lrl.core.errors import InputError
from lrl.core.results import Progress, Reporter
from lrl.core.task import Task
from lrl.training.online import Online, State
from lrl.training.passes import Threads
from lrl.training.shard import Shard, entries

# What one thread solves at a time, and what is read ahead of the solver, in entries of X.
_PIECE, _READ_AHEAD = 2**17, 2**22


@attrs.define
class Checkpoint:
    """A file that holds a state, with the count and a checksum of the tasks that led to it."""

    path: str | os.PathLike[str]
    every: int
    run: str  # JSON of every argument that the result depends on
    consumed: int = 0
    checksum: int = 0
    _written: int = 0

    def resume(self, state: State, tasks: Iterator[Task]) -> State:
        """Return the stored state, if there is one, after skipping the tasks that it has seen."""
        consumed = 0
        if Path(self.path).exists() and Path(self.path).stat().st_size:
            with archive.read(self.path, "checkpoint") as (header, arrays):
                consumed, checksum = int(header["consumed"]), header["checksum"]
                same_run = header["run"] == self.run
                stored = archive.unflatten(state, "state", arrays) if same_run else None
        if not consumed:
            # A path that cannot be written should fail now, not after hours of work.
            self.write(state)
            return state
        remedy = "Repeat the first run's arguments and stream, or delete the file to start again."
        if stored is None:
            raise InputError(f"{self.path} was made with {header['run']}. {remedy}")
        for task in itertools.islice(tasks, consumed):
            self._count(task)
        if (self.consumed, self.checksum) != (consumed, checksum):
            raise InputError(
                f"This stream does not begin with the {consumed} tasks behind {self.path}. {remedy}"
            )
        self._written = consumed
        return stored

    def advance(self, state: State, tasks: list[Task]) -> None:
        """Note that `state` includes `tasks`, and write it if that is due."""
        for task in tasks:
            self._count(task)
        if self.consumed - self._written >= self.every:
            self.write(state)

    def write(self, state: State) -> None:
        header = {"run": self.run, "consumed": self.consumed, "checksum": self.checksum}
        archive.write(self.path, "checkpoint", header, archive.flatten(state, "state"))
        self._written = self.consumed

    def _count(self, task: Task) -> None:
        X = task.X
        parts = [X] if isinstance(X, np.ndarray) else [X.data, X.indices.astype(np.int64)]
        for part in [*parts, task.y, task.row_weights, np.float64(task.weight)]:
            if part is not None:
                self.checksum = zlib.crc32(part.tobytes(), self.checksum)
        self.consumed += 1


def consume(
    online: Online,
    state: State,
    tasks: Iterator[Task],
    *,
    by_size: bool,
    threads: Threads,
    checkpoint: Checkpoint | None,
    progress: Reporter | None,
    total: int | None,
) -> State:
    """Return the state after all of `tasks`, holding no more than a mini-batch of them at once."""
    before, loss = state.tasks, online.objective.loss
    if checkpoint:
        state = checkpoint.resume(state, tasks)
    resumed, started = state.tasks, time.perf_counter()
    while pieces := _read(tasks, online.room(state)):
        firsts = itertools.accumulate(map(len, pieces), initial=state.tasks - before)
        shards = (Shard.of(p, loss, by_size, at) for p, at in zip(pieces, firsts, strict=False))
        state = online.absorb(state, shards, threads if len(pieces) > 1 else Threads())
        if checkpoint:
            checkpoint.advance(state, [task for piece in pieces for task in piece])
        if progress:
            rate = (state.tasks - resumed) / (time.perf_counter() - started)
            progress(Progress("learning", state.tasks - before, total, rate=rate))
    if checkpoint:
        checkpoint.write(state)
    return state


def _read(tasks: Iterator[Task], most: int) -> list[list[Task]]:
    """Return up to `most` tasks, in pieces."""
    pieces: list[list[Task]] = []
    size = 0
    for task in itertools.islice(tasks, most):
        if size >= len(pieces) * _PIECE:
            pieces.append([])
        pieces[-1].append(task)
        size += entries(task.X)
        if size >= _READ_AHEAD:
            break
    return pieces
