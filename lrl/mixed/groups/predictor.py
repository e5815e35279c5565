"""The parameters that all groups share, and the fitting of further groups under them."""

import attrs
import numpy as np

from lrl.core.arrays import DENSE_LIMIT, Array, Indices, Matrix
from lrl.mixed import loop as likelihood
from lrl.mixed.design.chunks import Chunk, chunks
from lrl.mixed.design.layout import Layout
from lrl.mixed.design.rows import Design
from lrl.mixed.families import Family
from lrl.mixed.gaussian.priors import Prior
from lrl.mixed.gaussian.shared import Shared
from lrl.mixed.gaussian.system import Estimate
from lrl.mixed.groups.absorption import absorbed
from lrl.mixed.groups.block import Block
from lrl.training.passes import Local, Passes, Threads


@attrs.frozen(eq=False)
class Predictor:
    """A model without its groups: the shared part, and the prior on a group's random effects."""

    family: Family
    layout: Layout
    shared: Shared
    prior: Prior

    def task_term(self, design: Design) -> Design:
        """Return the groups with the shared part as their offsets."""
        return design.given(self.shared.scores(design.X, design.codes))

    def mean_scores(self, X: Matrix, codes: Indices) -> Array:
        """Return the rows × responses scores of a group that has no rows."""
        X, mean = self.layout.rebased(X), np.atleast_2d(self.prior.mean)
        return self.shared.scores(X, codes) + self.layout.Z(X) @ mean.T  # type: ignore[no-any-return]

    def solve(self, passes: Passes, statistics_budget: float, at_mean: bool = False) -> list[Block]:
        """Fit each group, or with `at_mean` give it the prior's mean.

        A chunk keeps its sufficient statistics if they fit within its share of the budget.
        """
        if statistics_budget == np.inf:
            return passes.sum(_solved, self, np.inf, at_mean)[0]
        (sizes,) = passes.sum(_statistics_sizes)
        return passes.sum(_solved, self, statistics_budget / len(sizes), at_mean)[0]

    def learning_levels(self, design: Design, threads: Threads, all_shared: bool) -> "Predictor":
        """Return the predictor with the design's new levels fitted.

        With `all_shared`, all other shared coefficients are updated too.
        """
        layout, prior, shared = self.layout, self.prior, self.shared.extended(design)
        if shared is self.shared and not all_shared:
            return self
        free = np.ones(len(shared.blocks), bool)
        free[layout.varying] = False
        free[: len(self.shared.blocks)] &= all_shared
        if not free.any():
            return self
        if (q := len(layout.varying)) > DENSE_LIMIT or not layout.is_dense:
            # Z is too wide to integrate out, so approximate it by a random intercept.
            design = attrs.evolve(
                design, offsets=design.offsets + design.Z @ np.atleast_2d(prior.mean).T
            )
            deviation = np.linalg.norm(prior.features(np.eye(1, q, q - 1))) + 1e-9
            prior = Prior.from_root(np.full((1, 1), deviation), 0 * prior.mean[..., -1:])
            layout = layout.only_intercept()
        at = Estimate(self.family, layout, shared, prior)
        learned = likelihood.update_shared(Local(chunks(design), threads), at, free)
        return attrs.evolve(self, shared=learned)

    def solved(self, design: Design, tol: float = 1e-8) -> Block:
        """Return the posteriors of these groups."""
        block = Block.solve(
            self.task_term(design), self.family, self.prior, statistics=True, tol=tol
        )
        return self._absorbing(block, design)

    def updated(self, before: Block, design: Design) -> Block:
        """Return the posteriors of the groups of `before` after their further rows."""
        block = before.under(self.shared.coef)
        tasks = self.task_term(design) if self.layout.has_shared(design) else design
        block = block.updated(tasks, self.family, self.prior)
        return self._absorbing(block, design, before)

    def _absorbing(self, block: Block, design: Design, before: Block | None = None) -> Block:
        # A choice set has no intercept that could absorb anything.
        if self.family.has_sets or not self.layout.has_shared(design):
            return block
        found = absorbed(block, design, self.layout, self.prior, before)
        return block.absorbing(found, self.shared.coef)


def _statistics_sizes(chunk: Chunk) -> tuple[list[int]]:
    return ([chunk.design.Z.size * chunk.design.n_responses],)


def _solved(chunk: Chunk, predictor: Predictor, budget: float, at_mean: bool) -> tuple[list[Block]]:
    if at_mean:
        block = Block.at_mean(predictor.task_term(chunk.design), predictor.family, predictor.prior)
    else:
        block = predictor.solved(chunk.design)
    # A track has three numbers for each entry of Z.
    size = _statistics_sizes(chunk)[0][0] * (4 if block.tracks else 1)
    return ([block if size <= budget else block.without_statistics()],)
