"""The parts that groups borrow, and how further groups are solved under them."""

import attrs
import numpy as np
from scipy import sparse

from lrl.core.arrays import DENSE_LIMIT, Array, Indices, Matrix, dense
from lrl.mixed import likelihood
from lrl.mixed.chunks import Chunk, chunks
from lrl.mixed.design import Design, indicators
from lrl.mixed.effects import Block
from lrl.mixed.expansion import Estimate
from lrl.mixed.family import Family
from lrl.mixed.layout import Layout
from lrl.mixed.priors import Prior
from lrl.mixed.shared import Shared
from lrl.training.passes import Local, Passes, Threads


@attrs.frozen(eq=False)
class Predictor:
    """What a group needs from all the others: the shared part, and the prior on its own."""

    family: Family
    layout: Layout
    shared: Shared
    prior: Prior

    def task_term(self, design: Design) -> Design:
        """Return the groups with the shared part as their offsets."""
        return design.given(self.shared.scores(design.X, design.codes))

    def mean_scores(self, X: Matrix, codes: Indices) -> Array:
        """Return the rows × heads scores of a group that has no rows."""
        X, mean = self.layout.rebased(X), np.atleast_2d(self.prior.mean)
        return self.shared.scores(X, codes) + self.layout.Z(X) @ mean.T  # type: ignore[no-any-return]

    def solve(self, passes: Passes, evidence_budget: float) -> list[Block]:
        """Fit each group. A chunk keeps its evidence if that fits its share of the budget."""
        if evidence_budget == np.inf:
            return passes.sum(_solved, self, np.inf)[0]
        (sizes,) = passes.sum(_evidence_sizes)
        return passes.sum(_solved, self, evidence_budget / len(sizes))[0]

    def learning_levels(self, design: Design, threads: Threads, all_shared: bool) -> "Predictor":
        """Return the predictor that has learned the design's new levels, or `all_shared` parts."""
        layout, prior, shared = self.layout, self.prior, self.shared.extended(design)
        free = np.ones(len(shared.blocks), bool)
        free[layout.varying] = False
        free[: len(self.shared.blocks)] &= all_shared
        if not free.any():
            return self
        if (q := len(layout.varying)) > DENSE_LIMIT or not layout.is_dense:
            # Z is too wide to integrate out, so let its constant stand for it.
            design = attrs.evolve(design, offsets=design.Z @ np.atleast_2d(prior.mean).T)
            deviation = np.linalg.norm(prior.features(np.eye(1, q, q - 1))) + 1e-9
            prior = Prior.from_root(np.full((1, 1), deviation), 0 * prior.mean[..., -1:])
            layout = layout.only_intercept()
        at = Estimate(self.family, layout, shared, prior)
        learned = likelihood.update_shared(Local(chunks(design), threads), at, free)
        return attrs.evolve(self, shared=learned)

    def absorbed(self, design: Design, block: Block) -> Matrix:
        """Return how much of each shared coefficient each group's intercept has absorbed."""
        scores = self.task_term(design).offsets + block.scores(design.Z, design.starts)
        curvature = self.family.curvature(scores.ravel(), design.Y.ravel(), self.shared.smoothing)
        information = design.weights * curvature.reshape(scores.shape).mean(axis=1)
        totals = np.add.reduceat(information, design.starts[:-1])
        means = design.summing(information / totals[design.owners])
        Phi = self.prior.features(means @ design.Z)
        gains = totals * dense((Phi * Phi).sum(axis=1))
        absorbed = sparse.diags_array(gains / (1 + gains)) @ means
        features = sparse.csr_array(absorbed @ design.X) @ sparse.diags_array(
            1.0 * self.layout.is_shared
        )
        levels = absorbed @ indicators(design.codes, len(design.factors))
        absorbed = sparse.hstack([features, levels], format="csr")
        absorbed.eliminate_zeros()
        return absorbed


def _evidence_sizes(chunk: Chunk) -> tuple[list[int]]:
    return ([chunk.design.Z.size * chunk.design.heads],)


def _solved(chunk: Chunk, predictor: Predictor, budget: float) -> tuple[list[Block]]:
    design, keep = chunk.design, _evidence_sizes(chunk)[0][0] <= budget
    block = Block.solve(
        predictor.task_term(design), predictor.family, predictor.prior, evidence=keep
    )
    if predictor.layout.has_shared(design):
        block = block.absorbing(predictor.absorbed(design, block), predictor.shared.coef)
    return ([block],)
