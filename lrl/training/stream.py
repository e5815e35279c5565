"""Feeds an iterable of tasks to the online loop, with progress and checkpoints."""

import os
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from pathlib import Path
from typing import TypeAlias

import attrs
import numpy as np

from lrl.core import archive
from lrl.core.errors import InputError
from lrl.core.representation import Representation
from lrl.core.results import Progress, Reporter
from lrl.core.task import Task
from lrl.training.online import Online, State
from lrl.training.packing import Reader, Run
from lrl.training.passes import Threads
from lrl.training.shard import Shard

Callback: TypeAlias = Callable[[int, Representation], object]
# The part of a mini-batch that is read at once, cut into pieces, with a shard for each piece.
_Portion: TypeAlias = tuple[list[Run], Iterable[Shard]]

# The entries of X that one thread solves at a time.
_PIECE = 2**18
# The most entries of X that are read before they are solved.
_READ_AHEAD = 2**22


@attrs.define
class Checkpoint:
    """A file that holds a state, with the count and a checksum of the tasks that led to it."""

    path: str | os.PathLike[str]
    every: int
    run: str  # JSON of every argument that the result depends on
    consumed: int = 0
    checksum: int = 0
    _written: int = 0

    def resume(self, state: State, reader: Reader) -> State:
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
        while self.consumed < consumed and (run := reader.read(_PIECE, consumed - self.consumed)):
            for task in run.tasks:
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
    tasks: Iterable[Task],
    *,
    stored: bool,
    by_size: bool,
    threads: Threads,
    checkpoint: Checkpoint | None,
    progress: Reporter | None,
    callback: Callback | None,
    total: int | None,
) -> State:
    """Return the state after all of `tasks`.

    If they are `stored`, the pool packs the next mini-batch while this one is finished. Any other
    stream is read by the caller's thread, and no further than the mini-batch in hand, since it
    may block, be bound to that thread, or depend on what a callback has seen.
    """
    before, loss, reader = state.tasks, online.objective.loss, Reader(tasks)
    ahead: list[Future[_Portion]] = []

    def read(most: int) -> _Portion:
        pieces = _pieces(reader.read(_READ_AHEAD, most))
        return pieces, (piece.shard(loss, by_size) for piece in pieces)

    def read_and_pack(most: int) -> _Portion:
        pieces, shards = read(most)
        return pieces, list(shards)

    def then_pack(shards: Iterable[Shard], pool: Executor, most: int) -> Iterator[Shard]:
        yield from shards
        # This is queued after the solves, so it runs on an idle thread while the learner steps.
        ahead.append(pool.submit(read_and_pack, most))

    if checkpoint:
        state = checkpoint.resume(state, reader)
    resumed, started = state.tasks, time.perf_counter()
    pieces, shards = read(online.room(state))
    while pieces:
        # Solving a single piece takes less time than waking a thread.
        workers = threads if len(pieces) > 1 else Threads()
        if stored and workers.pool:
            count = sum(len(piece.tasks) for piece in pieces)
            shards = then_pack(shards, workers.pool, online.room(state, after=count))
        if callback is not None and state.tasks == state.steps:
            callback(state.tasks, online.played(state))
        state = online.absorb(state, shards, workers)
        if checkpoint:
            checkpoint.advance(state, [task for piece in pieces for task in piece.tasks])
        if progress:
            rate = (state.tasks - resumed) / (time.perf_counter() - started)
            progress(Progress("learning", state.tasks - before, total, rate=rate))
        pieces, shards = ahead.pop().result() if ahead else read(online.room(state))
    if checkpoint:
        checkpoint.write(state)
    return state


def _pieces(run: Run | None) -> list[Run]:
    """Cut a run into equal pieces. Their count is a power of 2, which most pools share evenly."""
    return run.split(2 ** ((int(run.ends[-1]) - 1) // _PIECE).bit_length()) if run else []
