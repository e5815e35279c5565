"""All that a fitted estimator knows, as one frozen value. Learning more makes a new one."""

import warnings
from collections.abc import Iterator

import attrs
import numpy as np
from scipy import sparse

from lrl.core.arrays import Array, Indices, Matrix
from lrl.core.batch import ranges
from lrl.core.errors import ConvergenceWarning, InputError
from lrl.core.results import Optimum, Status
from lrl.models.known import Block, Known
from lrl.models.reading import Reader, Rows
from lrl.models.streaming import Stream
from lrl.models.tuning import Choice
from lrl.tables.frames import Table
from lrl.training.passes import Threads
from lrl.training.refinement import NONE, Prior
from lrl.training.shard import entries

# A stream or a cluster may bring more rows than memory holds, so their evidence stops at 256 MiB.
EVIDENCE_BUDGET = 2**25
_BLOCK_ENTRIES = 2**22
# A new stream is refitted each time its groups double, until it has this many, or entries of X.
_SETTLED_GROUPS, _SETTLED_ENTRIES = 128, 2**20


@attrs.frozen(eq=False)
class Fitted:
    """A model.

    Attributes:
        noise: The variance of a scaled target about its task's true value.
        early: The rows of a stream that is still too short to have settled the tuning.
    """

    reader: Reader
    prior: Prior
    optimum: Optimum
    choice: Choice
    stream: Stream
    noise: float
    known: Known = attrs.Factory(Known)
    rows: int = 0
    skipped: int = 0
    early: Rows | None = None

    def solve(self, rows: Rows, threads: Threads, evidence: bool = True) -> Block:
        """Fit each task of `rows` under the prior."""
        objective = self.stream.objective
        block = Block.solve(rows.groups, objective, self.prior, evidence=evidence, threads=threads)
        return attrs.evolve(block, keys=rows.keys)

    def knowing(self, block: Block, rows: int, skipped: int) -> "Fitted":
        """Return the model that also knows the tasks of `block`, made from so many rows."""
        if block.short:
            message = f"On {block.short} of {len(block.keys)} tasks: {Status.STOPPED_SHORT.value}"
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
        return attrs.evolve(
            self, known=self.known.add(block), rows=self.rows + rows, skipped=self.skipped + skipped
        )

    def adapted(self, rows: Rows, threads: Threads, evidence: bool = True) -> "Fitted":
        """Return the model that also knows the tasks of `rows`."""
        model = attrs.evolve(self, early=self.early and self.early.without(set(rows.keys)))
        return model.knowing(self.solve(rows, threads, evidence), len(rows.groups.Y), rows.skipped)

    def streamed(self, rows: Rows, threads: Threads) -> "Fitted":
        """Return the model that has learned from the tasks of `rows`, and knows them."""
        stream, prior = self.stream.learn(rows.groups, self.choice.refinement != NONE, threads)
        held = sum(block.evidence_size for block in self.known.blocks)
        affordable = held + rows.groups.X.size * rows.groups.Y.shape[1] <= EVIDENCE_BUDGET
        return attrs.evolve(self, stream=stream, prior=prior).adapted(rows, threads, affordable)

    def remembering(self, early: Rows | None) -> "Fitted":
        """Return the model that keeps a stream's rows so far, if they are still few."""
        few = early and len(early.keys) < _SETTLED_GROUPS
        small = early and entries(early.groups.X) < _SETTLED_ENTRIES
        return attrs.evolve(self, early=early if few and small and self.reader.task else None)

    def predict(self, table: Table, owner: str, spread: bool) -> tuple[Array, Array]:
        """Return rows × heads scores and, if `spread`, their variances in units of the noise.

        A variance is NaN where the task's evidence was not kept.
        """
        X, keys, codes = self.reader.features(table, owner)
        scores = np.empty((len(codes), len(np.atleast_2d(self.prior.mean))))
        variances = np.full(scores.shape, np.nan)
        with np.errstate(over="ignore", invalid="ignore"):
            for block, rows, starts in self._blocks(X, keys, codes):
                asked = X[rows]
                scores[rows] = block.scores(asked, starts)
                if spread:
                    variances[rows] = block.variances(self.prior, asked, starts)
        for row in np.flatnonzero(~np.isfinite(scores).all(1) | np.isinf(variances).any(1))[:1]:
            raise InputError(f"Row {row} is too far from the training values to predict. Check it.")
        return scores, variances

    def _blocks(
        self, X: Matrix, keys: list[str], codes: Indices
    ) -> Iterator[tuple[Block, Indices, Indices]]:
        """Yield solved groups, the rows of X that are theirs, and where each group's rows start."""
        order, sizes = np.argsort(codes, kind="stable"), np.bincount(codes, minlength=len(keys))
        firsts, unknown = np.cumsum(sizes) - sizes, np.ones(len(keys), bool)
        for block, asked, places in self.known.find(keys):
            unknown[asked] = False
            # A piece at a time, so that copies of coefficients and evidence stay small.
            pieces = 1 + (block.coef.size + block.evidence_size) * len(asked) // (
                len(block.keys) * _BLOCK_ENTRIES
            )
            for part in np.array_split(np.arange(len(asked)), min(pieces, len(asked))):
                rows, starts = ranges(firsts[asked[part]], sizes[asked[part]])
                yield block.take(places[part]), order[rows], starts
        if len(rows := np.flatnonzero(unknown[codes])):
            yield Block.stranger(self.prior, sparse.issparse(X)), rows, np.array([0, len(rows)])
