"""The loss to second order about the tasks' solutions, which makes every family a Gaussian one.

The `DualSolver` finds the solutions, and the `Loss` gives the slopes and curvatures there. The
expansion of a quadratic loss is the same about any point, so that one needs no solve.
"""

import uuid
from functools import cached_property, partial

import attrs
import numpy as np

from lrl.core.arrays import Array, Indices, Matrix, dense
from lrl.core.batch import dots
from lrl.core.compiled import vectorized
from lrl.mixed.chunks import Chunk
from lrl.mixed.conditioning import Posterior
from lrl.mixed.design import Design, indicators
from lrl.mixed.equations import NormalEquations
from lrl.mixed.family import Family
from lrl.mixed.layout import Layout
from lrl.mixed.posterior import MarginalPrecision, scaled_rows
from lrl.mixed.priors import Prior
from lrl.mixed.shared import Shared
from lrl.mixed.time.drift import Whitening
from lrl.training.passes import Passes
from lrl.training.shard import Shard


@attrs.frozen(eq=False)
class Estimate:
    """All parameters but the groups' own coefficients.

    Attributes:
        dof: The effective degrees of freedom of the shared coefficients.
        deviance: −2 log likelihood, up to a constant, before the latest step.
    """

    family: Family
    layout: Layout
    shared: Shared
    prior: Prior
    dof: float = 0.0
    deviance: float = np.inf
    version: uuid.UUID = attrs.field(init=False, factory=uuid.uuid4)

    @property
    def coef(self) -> Array:
        """The shared coefficients with the prior's mean among them: heads × columns of A."""
        coef = self.shared.coef.copy()
        coef[:, self.layout.varying] = self.prior.mean
        return coef

    def split(self, coef: Array, layout: Layout) -> tuple[Shared, Array]:
        """Return `coef` as the shared part of `layout`, and the mean of its varying features."""
        mean, rest = coef[:, layout.varying], coef.copy()
        rest[:, layout.varying] = 0.0
        return attrs.evolve(self.shared, coef=rest), mean if len(mean) > 1 else mean[0]


@attrs.frozen(eq=False)
class Expansion:
    """One head of a chunk, as least squares whose rows are multiplied by W.

    Attributes:
        information: Each row's weight times its curvature.
        departures: The working targets less the scores of a group that has no rows.
        primal: The sum of the tasks' objectives. It is left at 0 for a quadratic loss.
        misses: The sum of the squared distances from score to target, likewise.
    """

    design: Design
    levels: Matrix
    W: Whitening
    information: Array
    departures: Array
    S: MarginalPrecision
    primal: float
    misses: float

    @cached_property
    def residuals(self) -> Array:
        """The departures, whitened."""
        return (self.W @ self.departures[:, None])[:, 0]

    def times(self, V: Array) -> Array:
        """Return AV."""
        d = self.design.X.shape[1]
        product: Array = self.design.X @ V[:d]
        if len(V) > d:
            product += self.levels @ V[d:]
        return self.W @ product

    def transposed_times(self, U: Array) -> Array:
        """Return AᵀU."""
        U = self.W.transposed_times(U)
        return np.vstack([self.design.X.T @ U, self.levels.T @ U])

    def by_task(self, u: Array) -> Array:
        """Return Zᵀu for each task."""
        pulls = self.W.transposed_times(u[:, None])[:, 0]
        return self.design.summing(pulls) @ self.design.Z  # type: ignore[no-any-return]


def expansions(chunk: Chunk, at: Estimate) -> list[Expansion]:
    """Return the chunk's expansion for each head."""

    family, drift = at.family, at.family.drift

    def arrange() -> tuple[Design, Matrix, list[Shard]]:
        design = chunk.design
        if drift or family.quadratic:
            design = design.in_time_order() if drift else design.condensed()
        if design is not chunk.design or design.Z.shape[1] != len(at.layout.varying):
            design = at.layout.arranged(design)
        shards = [] if drift or family.quadratic else design.shards()
        return design, indicators(design.codes, len(design.factors)), shards

    def expand() -> list[Expansion]:
        design, levels, shards = chunk.kept("rows", (len(at.layout.varying), not drift), arrange)
        offsets = design.offsets + at.shared.scores(design.X, design.codes)
        found = []
        for head, mean in enumerate(np.atleast_2d(at.prior.mean)):
            y, start = design.Y[:, head], offsets[:, head] + design.Z @ mean
            if family.quadratic:
                curvature, working, sums = family.curvature(start, y, 0.0), y, (0.0, 0.0)
            elif drift:
                tasks = attrs.evolve(design, offsets=offsets)
                curvature, working, sums = drifting_targets(tasks, head, family, at.prior)
            else:
                curvature, working, sums = working_targets(
                    shards[head], offsets[:, head], start, family, at.prior, at.shared.smoothing
                )
            information = design.weights * curvature
            W = Whitening.of(drift, information, design.times, design.starts)
            S = MarginalPrecision.of(W @ (design.Z @ at.prior.root), design.starts)
            found.append(Expansion(design, levels, W, information, working - start, S, *sums))
        return found

    return chunk.kept("expansions", at.version, expand)


def working_targets(
    shard: Shard, offsets: Array, start: Array, family: Family, prior: Prior, smoothing: float
) -> tuple[Array, Array, tuple[float, float]]:
    """Solve the tasks, and return the curvatures, the working targets and two sums.

    `start` is the offsets with the scores of the prior's mean added.
    """
    shard.batch = batch = attrs.evolve(shard.batch, offsets=offsets)
    objective, B = family.objective(prior.strength), prior.representation
    duals = shard.solve(objective, B, 1e-4, 0.0 if family.smooth else smoothing)
    scores = start + dots(batch.X, batch.starts, B.times(shard.directions(prior.strength)))
    slopes = (
        vectorized(family.loss, "derivative", scores, batch.y) if family.smooth else shard.slopes
    )
    curvature = family.curvature(scores, batch.y, smoothing)
    misses = float(shard.omega @ batch.per_task(batch.shares * (scores - batch.y) ** 2))
    return curvature, scores - slopes / curvature, (float(shard.omega @ duals.primal), misses)


def drifting_targets(
    tasks: Design, head: int, family: Family, prior: Prior
) -> tuple[Array, Array, tuple[float, float]]:
    """Like `working_targets`, for tasks whose levels drift. No `DualSolver` knows of that."""
    y, mean = tasks.Y[:, head], np.atleast_2d(prior.mean)[head]
    scores = Posterior.blank(mean, len(tasks), family).given(tasks, head, family, prior, 1e-2)[1]
    slopes, curvature = family.expansion(scores, y)
    # At the optimum, the prior's penalty is half the dual residuals times the fitted departures.
    penalties = -slopes * (scores - tasks.offsets[:, head] - tasks.Z @ mean) / 2
    primal = tasks.weights @ (vectorized(family.loss, "value", scores, y) + penalties)
    misses = tasks.weights @ (scores - y) ** 2
    return curvature, scores - slopes / curvature, (float(primal), float(misses))


def normal_equations(passes: Passes, at: Estimate, penalty: Array) -> tuple[NormalEquations, Array]:
    """Return the equations at an estimate, and the AᵀSr of its residuals."""
    exact = at.layout.exact
    block, diagonal, gradient = passes.sum(_terms, at, exact)
    return NormalEquations(exact, block, diagonal, penalty, partial(_product, passes, at)), gradient


def _terms(chunk: Chunk, at: Estimate, exact: Indices) -> tuple[Array, ...]:
    d, terms = at.layout.d, []
    others = np.delete(np.arange(d), exact)
    for each in expansions(chunk, at):
        X, diagonal = each.design.X, np.zeros(len(at.shared.blocks))
        A = each.W @ dense(X[:, exact] if len(others) else X)
        block = each.S.gram(A)
        diagonal[exact] = np.maximum(np.diag(block), 0.0)
        # With a drift, the other columns are only scaled, so their diagonal is approximate.
        if len(others):
            diagonal[others] = each.S.diagonal(scaled_rows(X[:, others], each.W.scales))
        if len(diagonal) > d:
            diagonal[d:] = each.S.diagonal(scaled_rows(each.levels, each.W.scales))
        gradient = each.transposed_times(each.S @ each.residuals[:, None])[:, 0]
        terms.append((block, diagonal, gradient))
    return tuple(map(np.array, zip(*terms, strict=True)))


def _product(passes: Passes, at: Estimate, V: Array) -> Array:
    return passes.sum(_chunk_product, at, V)[0]


def _chunk_product(chunk: Chunk, at: Estimate, V: Array) -> tuple[Array]:
    pairs = zip(expansions(chunk, at), V, strict=True)
    return (np.array([each.transposed_times(each.S @ each.times(v)) for each, v in pairs]),)
