"""Laplace's approximation: the loss to second order about the tasks' solutions.

The `DualSolver` finds the solutions, and the `Loss` gives the slopes and curvatures there. The
expansion of a quadratic loss is the same about any point, so that one needs no solve.
"""

import uuid
from collections.abc import Sequence
from functools import cached_property, partial

import attrs
import numpy as np

from lrl.core.arrays import Array, Indices, Matrix, dense
from lrl.mixed.design.chunks import Chunk
from lrl.mixed.design.layout import Layout
from lrl.mixed.design.rows import Design, indicators
from lrl.mixed.families import Classes, Family
from lrl.mixed.gaussian.equations import NormalEquations
from lrl.mixed.gaussian.priors import Prior
from lrl.mixed.gaussian.shared import Shared
from lrl.mixed.gaussian.statistics import MarginalPrecision, scaled_rows
from lrl.mixed.time.drift import Whitening
from lrl.mixed.working import WarmSolver
from lrl.training.passes import Passes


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
        """The shared coefficients with the prior's mean among them: responses × columns of A."""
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
    """One response of a chunk as a least-squares problem, whose rows are whitened by W.

    Attributes:
        information: Each row's weight times its curvature.
        departures: The working targets less the scores of a group that has no rows.
        scores: Those at the tasks' solutions, unless the loss is quadratic.
        primal: This response's share of `WorkingModel.primal`.
        squared_errors: Its share of `WorkingModel.squared_errors`.
        probabilities: In a softmax over classes, each row's probability of this one.
    """

    design: Design
    levels: Matrix
    W: Whitening
    information: Array
    departures: Array
    S: MarginalPrecision
    scores: Array
    primal: float
    squared_errors: float
    probabilities: Array | None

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
    """Return the chunk's expansion for each response."""

    family, drift = at.family, at.family.drift

    def arrange() -> tuple[Design, Matrix, WarmSolver]:
        design = chunk.design
        if drift or family.quadratic:
            design = design.in_time_order() if drift else design.condensed()
        if design is not chunk.design or design.Z.shape[1] != len(at.layout.varying):
            design = at.layout.arranged(design)
        return design, indicators(design.codes, len(design.factors)), WarmSolver.of(design, family)

    def expand() -> list[Expansion]:
        design, levels, solves = chunk.kept("rows", (len(at.layout.varying), not drift), arrange)
        tasks = design.given(at.shared.scores(design.X, design.codes))
        working = solves.working(tasks, family, at.prior, at.shared.smoothing)
        departures = working.targets - tasks.offsets - design.Z @ np.atleast_2d(at.prior.mean).T
        sums = (working.primal / design.n_responses, working.squared_errors / design.n_responses)
        found = []
        probabilities = (
            family.probabilities(working.scores, design.sets).T
            if isinstance(family, Classes)
            else [None] * design.n_responses
        )
        for response, own in enumerate(probabilities):
            information = design.weights * working.curvature[:, response]
            W = family.whitening(design, information)
            S = MarginalPrecision.of(W @ (design.Z @ at.prior.root), design.starts)
            rows = design, levels, W, information, departures[:, response]
            found.append(Expansion(*rows, S, working.scores[:, response], *sums, own))
        return found

    return chunk.kept("expansions", at.version, expand)


def moves(responses: Sequence[Expansion], V: Array) -> list[Array]:
    """Return each response's whitened AV. In a softmax, add the effect of the other classes.

    The true S of a softmax couples the classes. Here each class's random effects absorb what they
    can of that class's own change, and the true curvature is applied to the rest. That is an upper
    bound on the true S, and is exact where the groups absorb nothing or everything.
    """
    moved = [response.times(v) for response, v in zip(responses, V, strict=True)]
    if responses[0].probabilities is None:
        return moved
    p = np.array([response.probabilities for response in responses])[:, :, None]
    weights = responses[0].design.weights
    information = np.array([response.information for response in responses])[:, :, None]
    left = np.array([h.W.transposed_times(h.S @ U) for h, U in zip(responses, moved, strict=True)])
    left /= information
    extra = weights[:, None] * p * (left - (p * left).sum(axis=0)) / information - left
    return [
        U + response.W @ more for response, U, more in zip(responses, moved, extra, strict=True)
    ]


def normal_equations(passes: Passes, at: Estimate, penalty: Array) -> tuple[NormalEquations, Array]:
    """Return the equations at an estimate, and the AᵀSr of its residuals."""
    exact = at.layout.exact
    block, diagonal, gradient = passes.sum(_terms, at, exact)
    product = partial(_product, passes, at)
    coupled = partial(product, coupled=True) if isinstance(at.family, Classes) else None
    return NormalEquations(exact, block, diagonal, penalty, product, coupled), gradient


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


def _product(passes: Passes, at: Estimate, V: Array, coupled: bool = False) -> Array:
    return passes.sum(_chunk_product, at, V, coupled)[0]


def _chunk_product(chunk: Chunk, at: Estimate, V: Array, coupled: bool) -> tuple[Array]:
    responses = expansions(chunk, at)
    moved = moves(responses, V) if coupled else map(Expansion.times, responses, V)
    return (np.array([h.transposed_times(h.S @ U) for h, U in zip(responses, moved, strict=True)]),)
