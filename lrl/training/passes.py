"""The one operation on stored tasks: map a function over the shards, then sum."""

import functools
import operator
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from numbers import Integral
from typing import Any, Protocol, TypeVar

import attrs
from threadpoolctl import ThreadpoolController

from lrl.core.compiled import hold_across_forks
from lrl.core.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")
Sums = TypeVar("Sums", bound=tuple[Any, ...])


class Held(Protocol):
    """A part of the stored tasks that is held in memory, such as a `Shard`."""

    @property
    def nbytes(self) -> int:
        """About how much memory it takes."""


class Passes(Protocol):
    """Stored tasks, in this process or on a cluster."""

    def sum(self, function: Callable[..., Sums], *arguments: Any) -> Sums:
        """Add up `function(shard, *arguments)`, a tuple, term by term and in a fixed order.

        Adding lists concatenates them, so a pass can also collect a value from each shard.
        """


def add(parts: Iterable[Sums]) -> Sums:
    """Add tuples term by term."""
    return functools.reduce(lambda a, b: tuple(map(operator.add, a, b)), parts)  # type: ignore[arg-type, return-value]


@attrs.frozen
class Threads:
    """Runs work on a pool of threads, or in the caller's if there is no pool."""

    pool: ThreadPoolExecutor | None = None
    count: int = 1

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Yield the results in order. Unlike the pool's own map, it holds only a few at once."""
        if self.pool is None:
            yield from map(function, items)
            return
        waiting: deque[Future[Result]] = deque()
        for item in items:
            waiting.append(self.pool.submit(function, item))
            if len(waiting) > 2 * self.count:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


@attrs.frozen
class Local:
    """Shards in this process's memory."""

    shards: Sequence[Held]
    threads: Threads = Threads()

    def sum(self, function: Callable[..., Sums], *arguments: Any) -> Sums:
        run = self.threads.map if len(self.shards) > 1 else map
        return add(run(lambda shard: function(shard, *arguments), self.shards))


@contextmanager
def threads(n_jobs: int | None) -> Iterator[Threads]:
    """Open `n_jobs` threads, counted as in scikit-learn, and hold BLAS to one meanwhile.

    That prevents oversubscription, and keeps results the same for any number of threads.
    """
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise InputError(f"n_jobs is {n_jobs!r}. Pass a number of threads, or -1 for all cores.")
    count = n_jobs or 1
    if count < 0:
        from joblib import cpu_count

        count = max(cpu_count() + 1 + count, 1)
    with _single_threaded_blas(), ExitStack() as stack:
        pool = stack.enter_context(ThreadPoolExecutor(count)) if count > 1 else None
        yield Threads(pool, count)


_controller = functools.cache(ThreadpoolController)
_lock = threading.Lock()
# BLAS has one limit for the whole process, so it is restored only when the last caller has left.
_callers: list[int] = []
_limits: list[Any] = []


@contextmanager
def _single_threaded_blas() -> Iterator[None]:
    caller = threading.get_ident()
    with _lock:
        if not _callers:
            _limits.append(_controller().limit(limits=1, user_api="blas"))
        _callers.append(caller)
    try:
        yield
    finally:
        with _lock:
            _callers.remove(caller)
            _restore_limits_if_unused()


def _restore_limits_if_unused() -> None:
    if _limits and not _callers:
        _limits.pop().restore_original_limits()


def _after_fork_in_child() -> None:
    """Forget the other threads' calls, since only the thread that forked lives on."""
    _callers[:] = [caller for caller in _callers if caller == threading.get_ident()]
    _restore_limits_if_unused()


hold_across_forks(_lock)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork_in_child)
