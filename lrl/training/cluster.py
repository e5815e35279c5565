"""Passes on a Dask cluster. The shards stay on the workers. Only arguments and sums are sent."""

import itertools
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any

import attrs

from lrl.core.errors import InputError
from lrl.training.passes import Held, Local, Sums, add, threads
from lrl.training.shard import Shard

Loader = Callable[[], Sequence[Held]]
# A partition's index, with the address of its worker and the future of its work.
_Job = tuple[int, tuple[str | None, Any]]


@attrs.frozen
class Cluster:
    """Partitions of shards as Dask futures.

    Dask rebuilds a lost partition from its loader. Its slopes then start cold, which costs time
    and nothing else. A partition that a worker spills to disk keeps its slopes.
    """

    client: Any
    partitions: list[Any]

    def sum(self, function: Callable[..., Sums], *arguments: Any) -> Sums:
        # A closure keeps Dask from looking for keys or futures inside the arguments.
        def on_worker(partition: Local) -> Sums | None:
            with threads(1):
                return partition.sum(function, *arguments) if partition.shards else None

        parts: list[Sums] = [part for part in self._map(on_worker) if part is not None]
        if not parts:
            raise InputError("The partitions hold no tasks. Have at least one return some.")
        return add(parts)

    def _map(self, work: Callable[[Local], Any]) -> Any:
        """Return `work(partition)` for each, run by the worker that holds it.

        Left to itself, Dask copies a partition to an idle worker, and the copies' slopes then
        differ. Pinned work would wait for ever if its worker died, so it is then submitted again.
        """
        jobs = dict(self._pin(work, range(len(self.partitions))))
        with ThreadPoolExecutor(1) as waiter:
            try:
                while True:
                    answer = waiter.submit(self.client.gather, [job for _, job in jobs.values()])
                    lost: list[int] = []
                    while not lost and wait([answer], timeout=0.5).not_done:
                        alive = {None, *self.client.nthreads()}
                        lost = [at for at, (worker, _) in jobs.items() if worker not in alive]
                    if not lost:
                        return answer.result()
                    self.client.cancel([jobs[at][1] for at in lost])
                    jobs.update(self._pin(work, lost))
            except BaseException:
                self.client.cancel([job for _, job in jobs.values()])
                raise

    def _pin(self, work: Callable[[Local], Any], places: Sequence[int]) -> Iterator[_Job]:
        partitions = [self.partitions[at] for at in places]
        for partition in partitions:
            if not partition.done():
                partition.exception()  # Waits for the loader, whose error the work will raise.
        holders = self.client.who_has(partitions)
        for at, partition in zip(places, partitions, strict=True):
            worker = min(holders.get(partition.key, ()), default=None)
            with _large_graphs():
                job = self.client.submit(
                    _Pass(work, partition.key), partition, key=_key("pass"), workers=worker
                )
            yield at, (worker, job)


@contextmanager
def cluster(client: Any, loaders: Sequence[Loader]) -> Iterator[Cluster]:
    """Have the workers run `loaders`, and hold what they return until the block ends."""
    with _large_graphs():
        partitions = [client.submit(_Load(loader), key=_key("tasks")) for loader in loaders]
    try:
        yield Cluster(client, partitions)
    finally:
        for partition in partitions:
            partition.release()


def run_each(client: Any, functions: Sequence[Callable[[], Any]]) -> list[Any]:
    """Have the workers call each function once, and return the results."""
    with _large_graphs():
        jobs = [client.submit(function, key=_key("call")) for function in functions]
    return list(client.gather(jobs))


def deal(shards: list[Shard], client: Any) -> list[Loader]:
    """Return loaders that share out `shards` in order, one for each thread of the cluster."""
    count = max(1, min(len(shards), sum(client.nthreads().values())))
    cuts = [len(shards) * i // count for i in range(count + 1)]
    return [_Preloaded(shards[lo:hi]) for lo, hi in itertools.pairwise(cuts)]


@attrs.frozen(eq=False)
class _Preloaded:
    shards: list[Shard]

    def __call__(self) -> list[Shard]:
        return self.shards


@attrs.frozen(eq=False)
class _Load:
    loader: Loader

    def __call__(self) -> Local:
        return _Partition(self.loader())


@attrs.frozen(eq=False)
class _Pass:
    """Work on a partition, after which the worker stores the partition anew under its key.

    A pass changes its partition, but Dask takes data to be constant. If the partition was spilled
    before or during the pass, the worker would go back to the copy on disk, and its old slopes.
    Returning a new partition instead would have the scheduler keep the arguments of every pass,
    and replay them all when a worker dies.
    """

    work: Callable[[Local], Any]
    key: str

    def __call__(self, partition: Local) -> Any:
        from distributed import get_worker
        from distributed.utils import sync

        result, worker = self.work(partition), get_worker()

        async def store() -> None:
            # The run may have been cancelled meanwhile, and its partitions released.
            if self.key in worker.data:
                worker.data[self.key] = partition

        # Only the worker's event loop may touch its data.
        sync(worker.loop, store)
        return result


class _Partition(Local):
    def __sizeof__(self) -> int:
        """Tell Dask how much of a worker's memory this takes."""
        return sum(shard.nbytes for shard in self.shards)


def _key(name: str) -> str:
    return f"lrl-{name}-{uuid.uuid4().hex}"


@contextmanager
def _large_graphs() -> Iterator[None]:
    # Dask suggests scattering large data, but scattered data is lost if its worker dies.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        yield
