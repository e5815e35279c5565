"""The random effects of all known groups, stored so that adding a few copies few others."""

import itertools
from collections.abc import Iterator, Sequence

import attrs
import numpy as np
from numpy.typing import NDArray

from lrl.core.arrays import Array, Indices
from lrl.core.errors import InputError
from lrl.mixed.groups.block import NO_ROWS, Block

# The most coefficients in one call (4 GiB), and the most numbers in blocks that are merged.
MOST_COEFFICIENTS, _MERGEABLE = 2**29, 2**22
# Blocks of similar size are merged this many at a time.
_MERGED = 8


def check_size(groups: int, n_responses: int, width: int) -> None:
    if (size := groups * n_responses * width) > MOST_COEFFICIENTS:
        raise InputError(
            f"These tasks, classes and features make {size:,} coefficients, and the limit is "
            f"{MOST_COEFFICIENTS:,}. Let fewer columns vary, or use lrl.learn, which keeps none."
        )


@attrs.frozen(eq=False)
class Effects:
    """A sequence of blocks. Where several hold a group, the last one counts.

    Attributes:
        in_use: For each block, how many of its groups no later one overrides.
    """

    blocks: tuple[Block, ...] = ()
    in_use: tuple[int, ...] = attrs.field()

    @in_use.default
    def _all(self) -> tuple[int, ...]:
        return tuple(len(block.keys) for block in self.blocks)

    @property
    def count(self) -> int:
        return sum(self.in_use)

    def add(self, *added: Block) -> "Effects":
        """Return the effects with these distinct groups added. They replace any of the same key."""
        found = self.find([key for block in added for key in block.keys])
        lost = {id(block): len(asked) for block, asked, _ in found}
        blocks = [*self.blocks, *added]
        used = [n - lost.get(id(b), 0) for b, n in zip(self.blocks, self.in_use, strict=True)]
        used += [len(block.keys) for block in added]
        # Compact mostly replaced blocks, and merge small ones. The amortised cost of both is
        # proportional to the number of groups added.
        for k, block in enumerate(self.blocks):
            if id(block) in lost and 0 < used[k] < len(block.keys) // 4:
                blocks[k] = _without(block, blocks[k + 1 :])
        blocks = [block for block, n in zip(blocks, used, strict=True) if n]
        used = [n for n in used if n]
        while _are_mergeable(last := blocks[-_MERGED:]):
            blocks[-_MERGED:] = [Block.join(Effects(tuple(last)).current())]
            used[-_MERGED:] = [len(blocks[-1].keys)]
        return Effects(tuple(blocks), tuple(used))

    def find(self, keys: Sequence[str]) -> Iterator[tuple[Block, Indices, Indices]]:
        """Yield each block that holds some of `keys`, their positions, and their places in it."""
        if len(keys) == 1:
            newest = (block for block in reversed(self.blocks) if keys[0] in block.places)
            for block in itertools.islice(newest, 1):
                yield block, np.zeros(1, np.int64), np.array([block.places[keys[0]]])
            return
        left = dict(zip(keys, range(len(keys)), strict=True)) if self.blocks else {}
        for block in reversed(self.blocks):
            if left and (common := left.keys() & block.places.keys()):
                asked = np.fromiter(map(left.pop, common), np.int64)
                places = np.fromiter(map(block.places.get, common), np.int64)
                order = asked.argsort()
                yield block, asked[order], places[order]

    def has(self, keys: Sequence[str]) -> NDArray[np.bool_]:
        known = np.zeros(len(keys), bool)
        for _, asked, _ in self.find(keys):
            known[asked] = True
        return known

    def totals(self, keys: Sequence[str]) -> Array:
        """Return `Block.totals` for these groups. An unknown one has no rows."""
        totals = np.full((len(keys), len(NO_ROWS)), NO_ROWS)
        for block, asked, places in self.find(keys):
            totals[asked] = block.totals[places]
        return totals

    def current(self) -> list[Block]:
        """Return the blocks without the groups that were replaced."""
        blocks: list[Block] = []
        newer: set[str] = set()
        for block in reversed(self.blocks):
            if not newer.isdisjoint(block.keys):
                block = block.take(np.flatnonzero([key not in newer for key in block.keys]))
            newer.update(block.keys)
            blocks.append(block)
        return [block for block in reversed(blocks) if block.keys]


def _without(block: Block, later: Sequence[Block]) -> Block:
    left = set(block.keys)
    for other in later:
        left -= left & other.places.keys()
    return block.take(np.sort([block.places[key] for key in left]))


def _are_mergeable(blocks: Sequence[Block]) -> bool:
    """Whether the oldest is no larger than the others together, so that merging is worth it."""
    sizes = [len(block.keys) for block in blocks]
    if len(blocks) < _MERGED or 2 * sizes[0] > sum(sizes):
        return False
    is_small = sum(block.size for block in blocks) <= _MERGEABLE
    return is_small and len({block.kind for block in blocks}) == 1
