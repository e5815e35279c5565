"""Splits a design into chunks of whole groups, for threads or a cluster's workers."""

import uuid
from collections.abc import Callable
from typing import Any, TypeVar

import attrs

from lrl.core.arrays import DENSE_LIMIT
from lrl.mixed.design.rows import Design
from lrl.mixed.families import Family
from lrl.mixed.gaussian.shared import Shared
from lrl.training.passes import Passes, Sums, add
from lrl.training.shard import Shard, shard_entries

Value = TypeVar("Value")


@attrs.define(eq=False)
class Chunk:
    """Some whole groups, with a cache of values derived from them."""

    design: Design
    _kept: dict[str, tuple[object, Any]] = attrs.Factory(dict)

    def kept(self, name: str, version: object, build: Callable[[], Value]) -> Value:
        """Return the cached value of this name, and rebuild it if its version differs."""
        if name not in self._kept or self._kept[name][0] != version:
            self._kept.pop(name, None)
            self._kept[name] = version, build()
        return self._kept[name][1]  # type: ignore[no-any-return]

    def forget(self) -> tuple[()]:
        self._kept.clear()
        return ()

    @property
    def nbytes(self) -> int:
        return 24 * (self.design.entries + int(self.design.Z.size))


def chunks(design: Design) -> list[Chunk]:
    """Split a design into chunks. Their number depends on its size, and not on the threads.

    Each chunk returns sums over the columns of A and of Z, so wider designs get larger chunks.
    """
    (n, d), q = design.X.shape, design.Z.shape[1]
    square = min(q, DENSE_LIMIT) ** 2
    size = max(design.entries, design.Z.size, n * min(d, 32))
    count = size // shard_entries(d + len(design.factors) + square)
    return [Chunk(piece) for piece in design.pieces(count)]


@attrs.frozen(eq=False)
class ChunkTasks:
    """Presents chunks as the toolkit's shards: the paper's problem, with `shared` as offsets."""

    passes: Passes
    family: Family
    shared: Shared | None = None
    version: uuid.UUID = attrs.field(init=False, factory=uuid.uuid4)

    def sum(self, function: Callable[..., Sums], *arguments: Any) -> Sums:
        task = self.family, self.shared, self.version
        total: Sums = self.passes.sum(_over_shards, *task, function, *arguments)
        return total


def _over_shards(
    chunk: Chunk,
    family: Family,
    shared: Shared | None,
    version: uuid.UUID,
    function: Callable[..., Sums],
    *arguments: Any,
) -> Sums:
    def build() -> list[Shard]:
        design = chunk.design
        design = design.given(shared.scores(design.X, design.codes)) if shared else design
        design = family.independent(design, design.zero_mean)
        return (design.condensed() if family.quadratic else design).shards()

    return add(function(shard, *arguments) for shard in chunk.kept("shards", version, build))
