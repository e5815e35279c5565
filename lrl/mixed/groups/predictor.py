"""The parameters that all groups share, and the fitting of further groups under them."""

from functools import partial

import attrs
import numpy as np

from lrl.core.arrays import Array, Indices, Matrix
from lrl.mixed.design.chunks import Chunk
from lrl.mixed.design.layout import Layout
from lrl.mixed.design.rows import Design
from lrl.mixed.families import Family, Sites
from lrl.mixed.gaussian.priors import Prior
from lrl.mixed.gaussian.shared import Shared
from lrl.mixed.groups.absorption import absorbed
from lrl.mixed.groups.block import WEIGHT, Block
from lrl.mixed.groups.solving import ROUGH, solve
from lrl.mixed.time.filtering import Filtering
from lrl.training.passes import Passes


@attrs.frozen(eq=False)
class Predictor:
    """A model without its groups: the shared part, and the prior on a group's random effects."""

    family: Family
    layout: Layout
    shared: Shared
    prior: Prior

    def task_term(self, design: Design) -> Design:
        """Return new groups with the shared part as their offsets, as the online learner sees them.

        It knows nothing of time, so under a quadratic loss the rows of series are whitened first.
        """
        if not (self.family.time and self.family.quadratic):
            return design.given(self.shared.offsets(self.layout, design))
        rows = self.followed(design).given(self.shared.offsets(self.layout, design))
        W, roots = (
            Filtering.of(rows.dynamics, rows.weights, rows.starts),
            np.sqrt(design.weights)[:, None],
        )
        Z, Y = W @ rows.Z / roots, W @ (rows.Y - rows.offsets) / roots
        return Design(X=Z, Y=Y, weights=design.weights, starts=rows.starts, copies=rows.copies)

    def mean_scores(self, X: Matrix, codes: Indices) -> Array:
        """Return the rows × responses scores of a group that has no rows."""
        X, mean = self.layout.rebased(X), np.atleast_2d(self.prior.mean)
        scores: Array = self.shared.scores(X, codes) + self.layout.Z(X) @ mean.T
        means = self.layout.means
        return scores + self.shared.of_means(means.of_rows(X)) if means else scores

    def followed(self, design: Design) -> Design:
        """Return whole series as the Gaussian core fits them, each under its own regime."""
        if not (time := self.family.time):
            return design
        records = np.concatenate([own.records for own in self.solved(design, tol=ROUGH).series])
        regimes = time.typical(time.posterior(records))
        return time.followed(time.sized(design), regimes, self.shared.noise)

    def solve_all(self, passes: Passes, budget: float, at_mean: bool = False) -> list[Block]:
        """Fit each group, or with `at_mean` give it the prior's mean.

        A chunk keeps its sufficient statistics if they fit within its share of the budget.
        """
        if budget < np.inf:
            budget /= len(passes.sum(_statistics_sizes)[0])
        return passes.sum(_solved, self, budget, at_mean)[0]

    def solved(
        self,
        design: Design,
        before: Block | None = None,
        tol: float = 1e-4,
        at_mean: bool = False,
        near: Sites | None = None,
    ) -> Block:
        """Return the posteriors of these groups. The other arguments are those of `solve`."""
        family, layout, shared = self.family, self.layout, self.shared
        old = before and before.under(shared.coef)
        given = partial(solve, family=family, prior=self.prior, noise=shared.noise, before=old)
        if not layout.has_shared(design):
            return given(design, tol=tol, at_mean=at_mean, near=near)
        design = design.in_time_order() if family.moves else design
        tasks = design.given(shared.scores(design.X, design.codes))
        sums, shift = self._means(design, old)

        def under(level_variances: Array | None, tol: float) -> tuple[Block, Matrix | None]:
            block = given(
                tasks,
                shift=shift,
                level_variances=level_variances,
                tol=tol,
                at_mean=at_mean,
                near=near,
            )
            # A choice set has no intercept that could absorb anything.
            if family.has_sets:
                return block, None
            return block, absorbed(block, design, layout, self.prior, before)

        level_variances = None
        if family.propagates and shared.has_levels:
            # How uncertain the levels leave a score depends on how much of them its group absorbs.
            rows = design.X, design.codes, design.starts
            level_variances = shared.level_variances(layout, *rows, under(None, 0.1)[1])
        block, found = under(level_variances, tol)
        block = attrs.evolve(block, sums=sums)
        return block if found is None else block.absorbing(found, shared.coef)

    def _means(self, design: Design, before: Block | None) -> tuple[Array | None, Array | None]:
        """Return the groups' sums for their means, and how far these rows move their effect."""
        if not (means := self.layout.means):
            return None, None
        sums, totals = means.sums(design), np.add.reduceat(design.weights, design.starts[:-1])
        if not before or before.sums is None:
            return sums, self.shared.of_means(means.shrunk(sums, totals)).T
        sums, had = sums + before.sums, before.totals[:, WEIGHT]
        moved = means.shrunk(sums, totals + had) - means.shrunk(before.sums, had)
        return sums, self.shared.of_means(moved).T


def _statistics_sizes(chunk: Chunk) -> tuple[list[int]]:
    return ([chunk.design.Z.size * chunk.design.n_responses],)


def _solved(chunk: Chunk, predictor: Predictor, budget: float, at_mean: bool) -> tuple[list[Block]]:
    block = predictor.solved(chunk.design, at_mean=at_mean, near=chunk.sites)
    size = _statistics_sizes(chunk)[0][0]
    return ([block.without_rows() if size <= budget else block.without_statistics()],)
