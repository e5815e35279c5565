"""The tasks that a model knows: their coefficients, and the evidence behind them."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import attrs
import numpy as np
from scipy import sparse

from lrl.core.arrays import Array, Indices, stack
from lrl.core.batch import dots
from lrl.core.errors import InputError
from lrl.models.groups import Groups
from lrl.training.passes import Threads
from lrl.training.posterior import Evidence
from lrl.training.refinement import Prior
from lrl.training.shard import Objective

# In numbers: 4 GiB of coefficients, and blocks that are cheap to merge.
_MOST_COEFFICIENTS, _MERGEABLE = 2**29, 2**22


@attrs.frozen(eq=False)
class Block:
    """Solved groups.

    Attributes:
        coef: heads × groups × d.
        evidence: One for each head, or none where the loss is not smooth or it was not kept.
        short: The number of tasks on which the solver stopped short.
    """

    coef: Array
    evidence: tuple[Evidence, ...]
    keys: Sequence[str] = ()
    short: int = 0

    @classmethod
    def solve(
        cls,
        groups: Groups,
        objective: Objective,
        prior: Prior,
        *,
        evidence: bool,
        tol: float = 1e-8,
        threads: Threads | None = None,
    ) -> "Block":
        """Fit each of `groups` under `prior`."""
        if (size := len(groups) * groups.Y.shape[1] * groups.X.shape[1]) > _MOST_COEFFICIENTS:
            raise InputError(
                f"These tasks, classes and features make {size:,} coefficients, and the limit is "
                f"{_MOST_COEFFICIENTS:,}. Use fewer, or lrl.learn, which keeps none."
            )
        posed, B = attrs.evolve(objective, lam=prior.strength), prior.representation
        smooth = hasattr(objective.loss, "curvature")

        def solve_chunk(chunk: Groups) -> Block:
            coefs, found, short = [], [], 0
            for shard in chunk.heads():
                duals = shard.solve(posed, B, tol if smooth else max(tol, 1e-5))
                # Targets have unit scale. Near an exact fit, a relative gap is only rounding.
                missed = ~duals.converged & ~(duals.primal - duals.dual < 1e-9)
                short += int(np.count_nonzero(missed))
                coefs.append(shard.coefficients(prior.strength, B))
                if evidence and smooth:
                    predictions = dots(chunk.X, chunk.starts, coefs[-1])
                    found.append(Evidence.of(shard, predictions, objective.loss))
            return cls(np.array(coefs), tuple(found), short=short)

        return cls.join(list((threads or Threads()).map(solve_chunk, groups.chunks())))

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
        return cls(coef, tuple(evidence), keys, sum(block.short for block in blocks))

    def take(self, groups: Indices) -> "Block":
        evidence = tuple(head.take(groups) for head in self.evidence)
        keys = [self.keys[g] for g in groups.tolist()] if self.keys else ()
        return Block(self.coef[:, groups], evidence, keys)

    @cached_property
    def places(self) -> dict[str, int]:
        return {key: place for place, key in enumerate(self.keys)}

    @property
    def evidence_size(self) -> int:
        return sum(int(head.rows.size) for head in self.evidence)

    def scores(self, X: Array, starts: Indices) -> Array:
        """Return rows × heads predictions, where group g has rows starts[g] to starts[g + 1]."""
        return np.column_stack([dots(X, starts, coef) for coef in self.coef])

    def variances(self, prior: Prior, X: Array, starts: Indices) -> Array:
        """Return the variances of `scores` in units of the noise, or NaN without evidence."""
        if not self.evidence:
            return np.full((X.shape[0], len(self.coef)), np.nan)
        B, strength = prior.representation, prior.strength
        return np.column_stack([head.variances(B, strength, X, starts) for head in self.evidence])

    @classmethod
    def stranger(cls, prior: Prior, is_sparse: bool) -> "Block":
        """Return one group that has no rows: the shared mean, with all of the prior's doubt."""
        mean = np.atleast_2d(prior.mean)
        rows = np.zeros((0, mean.shape[1]))
        none = Evidence(sparse.csr_array(rows) if is_sparse else rows, np.zeros(2, np.int64))
        return cls(mean[:, None], (none,) * len(mean))


@attrs.frozen(eq=False)
class Known:
    """Blocks, of which later ones override earlier. Adding tasks never copies a large block."""

    blocks: tuple[Block, ...] = ()
    count: int = 0

    def add(self, block: Block) -> "Known":
        """Return the tasks of both. Those of `block` replace any that were known."""
        replaced = sum(len(asked) for _, asked, _ in self.find(block.keys))
        blocks = [*self.blocks, block]
        # Merging neighbours of like size keeps the blocks few, at a logarithmic cost.
        while len(blocks) > 1 and _mergeable(*blocks[-2:]):
            blocks[-2:] = [Block.join(Known(tuple(blocks[-2:])).current())]
        return Known(tuple(blocks), self.count + len(block.keys) - replaced)

    def find(self, keys: Sequence[str]) -> Iterator[tuple[Block, Indices, Indices]]:
        """Yield each block that holds some of `keys`, their positions, and their places in it."""
        left = dict(zip(keys, range(len(keys)), strict=True)) if self.blocks else {}
        for block in reversed(self.blocks):
            if common := left.keys() & block.places.keys():
                pairs = sorted((left.pop(key), block.places[key]) for key in common)
                asked, places = np.array(pairs).T
                yield block, asked, places

    def current(self) -> list[Block]:
        """Return the blocks without the tasks that were replaced."""
        blocks: list[Block] = []
        for age, block in enumerate(self.blocks, 1):
            stale = [asked for _, asked, _ in Known(self.blocks[age:]).find(block.keys)]
            if stale:
                block = block.take(np.delete(np.arange(len(block.keys)), np.concatenate(stale)))
            blocks.append(block)
        return [block for block in blocks if block.keys]


def _mergeable(older: Block, newer: Block) -> bool:
    size = sum(block.coef.size + block.evidence_size for block in (older, newer))
    alike = len(older.evidence) == len(newer.evidence)
    return alike and size <= _MERGEABLE and len(older.keys) <= 2 * len(newer.keys)
