"""A fitted mixed model as a frozen value. Learning more makes a new one."""

import itertools
import warnings
from collections.abc import Iterator, Sequence

import attrs
import numpy as np

from lrl.core.arrays import Array, Indices, Matrix
from lrl.core.batch import ranges
from lrl.core.errors import ConvergenceWarning
from lrl.core.results import Optimum, Status
from lrl.mixed.calibration import AS_IS, Calibration
from lrl.mixed.chunks import chunks
from lrl.mixed.design import Design
from lrl.mixed.effects import Block, Effects, check_size
from lrl.mixed.predictor import Predictor
from lrl.mixed.stream import Stream
from lrl.mixed.trees.columns import Trees, extended
from lrl.mixed.trees.examples import Examples
from lrl.mixed.trees.stages import Stage
from lrl.training.passes import Local, Threads

_BLOCK_ENTRIES = 2**22


def _pair(values: Sequence[float]) -> Calibration:
    slope, shift = values
    return float(slope), float(shift)


@attrs.frozen
class Choice:
    """What `fit` chose.

    Attributes:
        strength: The κ that tasks are solved with, where λₜ = κ/mₜ.
        refinement: How B was made. Unless it is "none", B is not the one that is certified.
        training_strength: The κ of the certified objective.
        mean_ridge: The γ of the penalty on its mean, where that is not held fixed.
        calibration: The slope and the shift that a classifier applies to its scores.
        varying: The columns whose effects differ by task.
        trees: With `trees=True`, each stage's `name`, the `rounds` of it that were kept, and its
            `gain`: the share of the held-out loss that it saved.
    """

    strength: float
    refinement: str
    training_strength: float
    mean_ridge: float
    calibration: Calibration = attrs.field(default=AS_IS, converter=_pair)
    varying: tuple[str | int, ...] = ()
    trees: tuple[Stage, ...] = ()


@attrs.frozen(eq=False)
class Model:
    """A predictor, the groups that it knows, and the record of how it was fitted.

    Attributes:
        noise: The noise variance of a scaled target, as calibrated for intervals.
        trees: They add columns to the encoded features, which the predictor treats like any other.
    """

    predictor: Predictor
    noise: float
    optimum: Optimum
    choice: Choice
    stream: Stream
    effects: Effects = attrs.Factory(Effects)
    trees: Trees | None = None
    examples: Examples | None = None

    def _seen(self, design: Design) -> Design:
        return self.predictor.layout.apply(extended(design, self.trees))

    def knowing(self, keys: Sequence[str], blocks: list[Block]) -> "Model":
        """Return the model that also knows the groups of `blocks`, which have these keys."""
        if short := sum(block.short for block in blocks):
            tasks = len(keys) * len(blocks[0].coef)
            message = f"On {short} of {tasks} tasks: {Status.STOPPED_SHORT.value}"
            warnings.warn(message, ConvergenceWarning, stacklevel=5)
        ends = itertools.accumulate(block.coef.shape[1] for block in blocks)
        named = (
            attrs.evolve(block, keys=keys[end - block.coef.shape[1] : end])
            for block, end in zip(blocks, ends, strict=True)
        )
        return attrs.evolve(self, effects=self.effects.add(*named))

    def adapted(self, keys: Sequence[str], design: Design, threads: Threads) -> "Model":
        """Return the model that also knows these groups, and any level that is new with them."""
        design = self._seen(design)
        predictor = self.predictor.learning_levels(design, threads, all_shared=False)
        return attrs.evolve(self, predictor=predictor)._solved(keys, design, threads, np.inf)

    def streamed(
        self, keys: Sequence[str], design: Design, threads: Threads, evidence_budget: float
    ) -> "Model":
        """Return the model whose every part has learned from these groups, and that knows them."""
        design = self._seen(design)
        predictor = self.predictor.learning_levels(design, threads, all_shared=True)
        stream, prior = self.stream.learn(predictor.task_term(design), threads)
        model = attrs.evolve(self, stream=stream, predictor=attrs.evolve(predictor, prior=prior))
        left = evidence_budget - sum(block.evidence_size for block in self.effects.blocks)
        affordable = design.Z.size * design.heads <= left
        return model._solved(keys, design, threads, np.inf if affordable else 0)

    def warmed(self, design: Design, threads: Threads) -> "Model":
        """Return the model whose learner has seen the fit's groups, so as not to start cold."""
        tasks = self.predictor.task_term(self._seen(design))
        return attrs.evolve(self, stream=attrs.evolve(self.stream.feed(tasks, threads), weight=0.0))

    def _solved(
        self, keys: Sequence[str], design: Design, threads: Threads, budget: float
    ) -> "Model":
        check_size(len(design), design.heads, design.Z.shape[1])
        return self.knowing(keys, self.predictor.solve(Local(chunks(design), threads), budget))

    def coefficients(self) -> tuple[list[str], Array]:
        """Return the known groups' keys, and their heads × groups × Z coefficients."""
        blocks = [block.under(self.predictor.shared.coef) for block in self.effects.current()]
        keys = [key for block in blocks for key in block.keys]
        return keys, np.concatenate([block.coef for block in blocks], axis=1)

    def predict(
        self, X: Matrix, codes: Indices, keys: list[str], owners: Indices, spread: bool
    ) -> tuple[Array, Array]:
        """Return rows × heads scores and, if `spread`, their variances in units of the noise.

        X holds any tree columns. Row i has the group keys[owners[i]]. A variance is NaN where the
        evidence was not kept.
        """
        layout, shared = self.predictor.layout, self.predictor.shared
        X = layout.rebased(X)
        Z, scores = layout.Z(X), shared.scores(X, codes)
        variances = (
            shared.level_variances(layout, X, codes) if spread else np.full_like(scores, np.nan)
        )
        for block, rows, starts in self._blocks(keys, owners):
            asked = Z[rows]
            scores[rows] += block.under(shared.coef).scores(asked, starts)
            if spread:
                variances[rows] += block.variances(self.predictor.prior, asked, starts)
            if spread and block.absorbed is not None and shared.has_levels:
                variances[rows] += shared.variance_absorbed(
                    block.absorbed, X[rows], codes[rows], starts
                )
        return scores, variances

    def _blocks(self, keys: list[str], owners: Indices) -> Iterator[tuple[Block, Indices, Indices]]:
        """Yield solved groups, the rows that are theirs, and where each group's rows start."""
        order, sizes = np.argsort(owners, kind="stable"), np.bincount(owners, minlength=len(keys))
        firsts, unknown = np.cumsum(sizes) - sizes, np.ones(len(keys), bool)
        for block, asked, places in self.effects.find(keys):
            unknown[asked] = False
            # A piece at a time, so that copies of coefficients and evidence stay small.
            size = (block.coef.size + block.evidence_size) * len(asked) // len(block.keys)
            for part in np.array_split(
                np.arange(len(asked)), min(1 + size // _BLOCK_ENTRIES, len(asked))
            ):
                rows, starts = ranges(firsts[asked[part]], sizes[asked[part]])
                yield block.take(places[part]), order[rows], starts
        if len(rows := np.flatnonzero(unknown[owners])):
            block = Block.unknown(self.predictor.prior, self.predictor.layout.is_dense)
            yield block, rows, np.array([0, len(rows)])
