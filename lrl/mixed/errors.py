"""The last round of a fit, which gives the shared effects their standard errors."""

import uuid
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

from lrl.mixed import loop
from lrl.mixed.design.chunks import Chunk
from lrl.mixed.design.layout import CONSTANT, FEATURES, LEVELS
from lrl.mixed.families import Ranks
from lrl.mixed.gaussian.equations import NormalEquations
from lrl.mixed.gaussian.priors import POOLED, Covariance, Prior
from lrl.mixed.gaussian.scales import GroupScales
from lrl.mixed.groups import uncertainty
from lrl.mixed.groups.predictor import Predictor
from lrl.mixed.loop import Estimate, Round
from lrl.training.passes import Passes, Sums

# To see how the effects follow the variances, those are multiplied by this, for so many rounds.
_NUDGE, _NUDGED_ROUNDS = 0.75, 3
# Groups count by their precision if that cuts a typical slope's variance to this share.
_MORE_PRECISE = 0.75


def last_round(
    passes: Passes,
    at: Estimate,
    form: Covariance,
    scales: GroupScales | None,
    sample: Passes | None,
) -> Round:
    """Return the round that solves the shared effects closely, with their covariance.

    What the variances add to that is measured on the `sample` of many groups, if there is one.
    """
    # The intercept's standard error must come from the rows, and not from its prior.
    variances = at.shared.variances.copy()
    variances[CONSTANT] = max(variances[CONSTANT], loop.FLAT / at.shared.noise)
    at = attrs.evolve(at, shared=attrs.evolve(at.shared, variances=variances))
    last = Round.of(passes, at, 1e-4)
    covariance = last.equations.covariance()
    if scales and (weighted := _by_precision(passes, last, scales)):
        last, covariance = Round.of(passes, weighted[0], moves=False), weighted[1].covariance()
    if covariance and at.family.propagates and form is not POOLED:
        first = Round.of(sample, Round.of(sample, last.at).at) if sample else last
        through = _through_variances(sample or passes, first)[:, covariance.columns]
        more = through[:, :, None] * through[:, None] * first.observations / last.observations
        covariance = attrs.evolve(covariance, marginal=covariance.marginal + more)
    if covariance and isinstance(family := at.family, Ranks):
        coef = last.at.coef
        coef[:, at.layout.d - 1] -= np.mean(family.thresholds)
        more = family.doubt * np.outer(*[coef[0, covariance.columns]] * 2)
        covariance = attrs.evolve(covariance, marginal=covariance.marginal + more)
    shared = attrs.evolve(last.at.shared, covariance=covariance)
    return attrs.evolve(last, at=attrs.evolve(last.at, shared=shared))


def _through_variances(passes: Passes, last: Round) -> Any:
    """Return how far the coefficients move with one standard error of the variances' common scale.

    Under a link or for labels, larger variances go with larger effects (Kass and Steffey, 1989).
    """

    def slope(found: Round) -> float:
        shared, is_level = found.at.shared, found.at.shared.blocks >= LEVELS
        levels = np.sum(is_level * shared.penalty * shared.coef**2) / found.noise
        return float(np.trace(found.W - found.P) + levels - found.step.dof[LEVELS:].sum()) / 2

    at, nudged = last.at, last
    variances = at.shared.variances * np.where(
        np.arange(len(at.shared.variances)) < LEVELS, 1, _NUDGE
    )
    prior = Prior(at.prior.representation, at.prior.strength / _NUDGE)
    at = attrs.evolve(at, shared=attrs.evolve(at.shared, variances=variances), prior=prior)
    # A softmax's sites follow more slowly.
    for _ in range(_NUDGED_ROUNDS * (1 + bool(at.family.softmax_over))):
        at = (nudged := Round.of(passes, at)).at
    information = max((slope(nudged) - slope(last)) / -np.log(_NUDGE), 1.0)
    return (at.coef - last.at.coef) / np.log(_NUDGE) / np.sqrt(information * last.noise)


def _by_precision(
    passes: Passes, last: Round, scales: GroupScales
) -> tuple[Estimate, NormalEquations] | None:
    """Return the estimate in which each group counts by its precision, and its equations.

    That is biased where a group's noise goes with its effects, as with sales. So it is None unless
    it is clearly the more precise, and differs by no more than chance would (Hausman, 1978).
    """
    at = last.at
    weighted = _Weighted(passes, Predictor(at.family, at.layout, at.shared, at.prior), scales)
    equations, gradient = loop.equations_at(weighted, at)
    before, after = (np.diag(own.inverse[0]) for own in (last.equations, equations))
    slopes = at.shared.blocks[equations.exact] == FEATURES
    if not (slopes.any() and np.median(after[slopes] / before[slopes]) < _MORE_PRECISE):
        return None
    change = equations.solve(gradient[:, :, None], 1e-4)
    apart = np.vdot(change, last.equations.product(change) + at.shared.penalty[:, :, None] * change)
    dof = last.step.dof.sum()
    if apart / last.noise > dof + 3 * np.sqrt(2 * dof):
        return None
    return at.with_coef(at.coef + change[:, :, 0]), equations


@attrs.frozen(eq=False)
class _Weighted:
    """Presents chunks with each group's weights divided by its own noise."""

    passes: Passes
    predictor: Predictor
    scales: GroupScales
    version: uuid.UUID = attrs.field(init=False, factory=uuid.uuid4)

    def sum(self, function: Callable[..., Sums], *arguments: Any) -> Sums:
        own = self.predictor, self.scales, self.version
        total: Sums = self.passes.sum(_on_weighted, *own, function, *arguments)
        return total


def _on_weighted(
    chunk: Chunk,
    predictor: Predictor,
    scales: GroupScales,
    version: uuid.UUID,
    function: Callable[..., Sums],
    *arguments: Any,
) -> Sums:
    def build() -> Chunk:
        design, one_each = chunk.design, np.arange(len(chunk.design) + 1)
        rows = predictor.solved(design), design.Z[design.starts[:-1]], None, one_each
        found, _ = next(uncertainty.of_task_term(predictor.family, predictor.prior, *rows))
        noises = scales.pooled * scales.posterior(found.residuals)[0] / predictor.shared.noise
        return Chunk(attrs.evolve(design, weights=design.weights / noises[design.owners]))

    return function(chunk.kept("weighted", version, build), *arguments)
