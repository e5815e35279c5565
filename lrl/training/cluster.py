"""Passes on a Dask cluster. The shards stay on the workers; arguments and sums travel."""

import itertools
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import attrs

from lrl.core.errors import InputError
from lrl.training.passes import Local, Sums, add, threads
from lrl.training.shard import Shard

Loader = Callable[[], list[Shard]]


@attrs.frozen
class Cluster:
    """Partitions of shards as Dask futures.

    Dask rebuilds a lost partition from its loader. Its slopes then start cold, which costs time
    and nothing else.
    """

    client: Any
    partitions: list[Any]

    def sum(self, function: Callable[..., Sums], *arguments: Any) -> Sums:
        # A closure keeps Dask from looking for keys or futures inside the arguments.
        def on_worker(partition: Local) -> Sums | None:
            with threads(1):
                return partition.sum(function, *arguments) if partition.shards else None

        with _large_graphs():
            futures = self.client.map(on_worker, self.partitions, key=_key("pass"))
        parts = [part for part in self.client.gather(futures) if part is not None]
        if not parts:
            raise InputError("The partitions hold no tasks. Have at least one return some.")
        return add(parts)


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


def deal(shards: list[Shard], client: Any) -> list[Loader]:
    """Return loaders that share out `shards` in order, one for each thread of the cluster."""
    count = max(1, min(len(shards), sum(client.nthreads().values())))
    cuts = [len(shards) * i // count for i in range(count + 1)]
    return [_Held(shards[lo:hi]) for lo, hi in itertools.pairwise(cuts)]


@attrs.frozen(eq=False)
class _Held:
    shards: list[Shard]

    def __call__(self) -> list[Shard]:
        return self.shards


@attrs.frozen(eq=False)
class _Load:
    loader: Loader

    def __call__(self) -> Local:
        return _Partition(self.loader())


class _Partition(Local):
    def __sizeof__(self) -> int:
        """Tell Dask that this is heavy, so that it sends the work here rather than this away."""
        return sum(8 * (shard.batch.X.size + 5 * len(shard.slopes)) for shard in self.shards)


def _key(name: str) -> str:
    return f"lrl-{name}-{uuid.uuid4().hex}"


@contextmanager
def _large_graphs() -> Iterator[None]:
    # Dask suggests scattering large data, but what is scattered dies with its worker.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        yield
