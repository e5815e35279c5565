"""Splits a design into chunks of whole groups, for threads or a cluster's workers."""

from collections.abc import Callable
from typing import Any, TypeVar

import attrs

from lrl.core.arrays import DENSE_LIMIT
from lrl.mixed.design.rows import Design
from lrl.training.shard import shard_entries

Value = TypeVar("Value")


@attrs.define(eq=False)
class Chunk:
    """Some whole groups, with a cache of values derived from them.

    Attributes:
        sites: The latest that the loop has matched to its rows, from which their solve may start.
    """

    design: Design
    sites: Any = None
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
        return 24 * (self.design.entries + self.design.n_responses * int(self.design.Z.size))


def chunks(design: Design) -> list[Chunk]:
    """Split a design into chunks. Their number depends on its size, and not on the threads.

    Each chunk returns sums over the columns of A and of Z, so wider designs get larger chunks.
    """
    (n, d), q = design.X.shape, design.Z.shape[1]
    square = min(q, DENSE_LIMIT) ** 2
    size = design.n_responses * max(design.entries, design.Z.size, n * min(d, 32))
    count = size // shard_entries(design.n_responses * (d + len(design.factors) + square))
    return [Chunk(piece) for piece in design.pieces(count)]
