"""The groups that a model knows: each one's coefficients, and the evidence behind them."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import attrs
import numpy as np
from scipy import sparse

from lrl.core.arrays import Array, Indices, Matrix, stack
from lrl.core.batch import dots
from lrl.core.compiled import vectorized
from lrl.core.errors import InputError
from lrl.mixed.design import Design
from lrl.mixed.family import Family
from lrl.mixed.posterior import Evidence
from lrl.mixed.priors import Prior

# In numbers: 4 GiB of coefficients, and blocks that are cheap to merge.
MOST_COEFFICIENTS, _MERGEABLE = 2**29, 2**22


@attrs.frozen(eq=False)
class Block:
    """Groups that were solved together.

    A group's intercept makes up for errors of the shared coefficients b on its rows. If a stream
    later corrects b, the intercept must give that back. So absorbed·b is added to it here.

    Attributes:
        coef: heads × groups × columns of Z.
        evidence: One for each head, or none where the loss is not smooth or it was not kept.
        absorbed: How much of each shared coefficient each group's intercept absorbs. It is sparse.
        short: The number of tasks on which the solver stopped short.
    """

    coef: Array
    evidence: tuple[Evidence, ...]
    keys: Sequence[str] = ()
    absorbed: Matrix | None = None
    short: int = 0

    @classmethod
    def solve(
        cls, design: Design, family: Family, prior: Prior, *, evidence: bool, tol: float = 1e-8
    ) -> "Block":
        """Fit each group under `prior`, through the family's solver."""
        objective, B = family.objective(prior.strength), prior.representation
        coefs, found, short = [], [], 0
        for shard in design.shards():
            duals = shard.solve(objective, B, tol if family.smooth else max(tol, 1e-5))
            # Targets have unit scale. Near an exact fit, a relative gap is only rounding.
            short += int(np.count_nonzero(~duals.converged & ~(duals.primal - duals.dual < 1e-9)))
            coefs.append(shard.coefficients(prior.strength, B))
            if evidence and family.smooth:
                scores = shard.batch.offsets + dots(design.Z, design.starts, coefs[-1])
                curvature = vectorized(family.loss, "curvature", scores, shard.batch.y)
                found.append(Evidence.of(design.Z, design.starts, design.weights * curvature))
        return cls(np.array(coefs), tuple(found), short=short)

    @classmethod
    def unknown(cls, prior: Prior, is_dense: bool) -> "Block":
        """Return one group that has no rows: the prior's mean, with all of the prior's variance."""
        mean = np.atleast_2d(prior.mean)
        rows = np.zeros((0, mean.shape[1]))
        none = Evidence(rows if is_dense else sparse.csr_array(rows), np.zeros(2, np.int64))
        return cls(mean[:, None], (none,) * len(mean))

    @classmethod
    def join(cls, blocks: Sequence["Block"]) -> "Block":
        """Return the groups of all `blocks`, which agree in having evidence."""
        if len(blocks) == 1:
            return blocks[0]
        evidence = []
        for parts in zip(*(block.evidence for block in blocks), strict=True):
            sizes = np.concatenate([[0], *(np.diff(part.starts) for part in parts)])
            evidence.append(Evidence(stack([part.rows for part in parts]), np.cumsum(sizes)))
        coef = np.concatenate([block.coef for block in blocks], axis=1)
        keys = [key for block in blocks for key in block.keys]
        absorbed = _stacked([b.absorbed for b in blocks if b.absorbed is not None])
        return cls(coef, tuple(evidence), keys, absorbed, sum(block.short for block in blocks))

    def take(self, groups: Indices) -> "Block":
        evidence = tuple(head.take(groups) for head in self.evidence)
        keys = [self.keys[g] for g in groups.tolist()] if self.keys else ()
        absorbed = None if self.absorbed is None else self.absorbed[groups]
        return Block(self.coef[:, groups], evidence, keys, absorbed)

    def absorbing(self, absorbed: Matrix, shared: Array) -> "Block":
        """Return the block as it is stored, given the coefficients that it was solved under."""
        return attrs.evolve(self, coef=_shifted(self.coef, absorbed, shared, 1), absorbed=absorbed)

    def under(self, shared: Array) -> "Block":
        """Return the block with the coefficients that go with these shared ones."""
        if self.absorbed is None:
            return self
        coef = _shifted(self.coef, self.absorbed, shared, -1)
        return attrs.evolve(self, coef=coef, absorbed=None)

    @cached_property
    def places(self) -> dict[str, int]:
        return {key: place for place, key in enumerate(self.keys)}

    @property
    def evidence_size(self) -> int:
        return sum(int(head.rows.size) for head in self.evidence)

    def scores(self, Z: Matrix, starts: Indices) -> Array:
        """Return rows × heads predictions, where group g has rows starts[g] to starts[g + 1]."""
        return np.column_stack([dots(Z, starts, coef) for coef in self.coef])

    def variances(self, prior: Prior, Z: Matrix, starts: Indices) -> Array:
        """Return the variances of `scores` in units of the noise, or NaN without evidence."""
        if not self.evidence:
            return np.full((Z.shape[0], len(self.coef)), np.nan)
        return np.column_stack([head.variances(prior, Z, starts) for head in self.evidence])


def _shifted(coef: Array, absorbed: Matrix, shared: Array, sign: int) -> Array:
    coef = coef.copy()
    for own, b in zip(coef, shared, strict=True):
        own[:, -1] += sign * (absorbed @ b[: absorbed.shape[1]])
    return coef


def _stacked(parts: list[Matrix]) -> Matrix | None:
    """Stack sparse rows, of which later ones may have columns for further levels."""
    if not parts:
        return None
    width = max(part.shape[1] for part in parts)
    return stack(
        [sparse.csr_array((p.data, p.indices, p.indptr), (p.shape[0], width)) for p in parts]
    )


def check_size(groups: int, heads: int, width: int) -> None:
    if (size := groups * heads * width) > MOST_COEFFICIENTS:
        raise InputError(
            f"These tasks, classes and features make {size:,} coefficients, and the limit is "
            f"{MOST_COEFFICIENTS:,}. Let fewer columns vary, or use lrl.learn, which keeps none."
        )


@attrs.frozen(eq=False)
class Effects:
    """Blocks, of which later ones override earlier. Adding groups never copies a large block."""

    blocks: tuple[Block, ...] = ()
    count: int = 0

    def add(self, *added: Block) -> "Effects":
        """Return these groups too, which all differ. They replace any that were known."""
        keys = [key for block in added for key in block.keys]
        replaced = sum(len(asked) for _, asked, _ in self.find(keys))
        blocks = [*self.blocks, *added]
        # Merging neighbours of like size keeps the blocks few, at a logarithmic cost.
        while len(blocks) > 1 and _mergeable(*blocks[-2:]):
            blocks[-2:] = [Block.join(Effects(tuple(blocks[-2:])).current())]
        return Effects(tuple(blocks), self.count + len(keys) - replaced)

    def find(self, keys: Sequence[str]) -> Iterator[tuple[Block, Indices, Indices]]:
        """Yield each block that holds some of `keys`, their positions, and their places in it."""
        left = dict(zip(keys, range(len(keys)), strict=True)) if self.blocks else {}
        for block in reversed(self.blocks):
            if common := left.keys() & block.places.keys():
                pairs = sorted((left.pop(key), block.places[key]) for key in common)
                asked, places = np.array(pairs).T
                yield block, asked, places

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


def _mergeable(older: Block, newer: Block) -> bool:
    size = sum(block.coef.size + block.evidence_size for block in (older, newer))
    kinds = {(len(block.evidence), block.absorbed is None) for block in (older, newer)}
    return len(kinds) == 1 and size <= _MERGEABLE and len(older.keys) <= 2 * len(newer.keys)
