"""Carries out a `Plan` on all groups: the shared part, the prior, the noise and the certificate."""

import attrs
import numpy as np

from lrl.core.arrays import DENSE_LIMIT, Array
from lrl.core.representation import Representation
from lrl.core.results import Optimum, Status
from lrl.mixed import errors, holdout, loop
from lrl.mixed.choice import Choice
from lrl.mixed.design.chunks import Chunk, chunks
from lrl.mixed.design.layout import DESCRIPTORS
from lrl.mixed.families import Family, Ranks
from lrl.mixed.gaussian.priors import AS_CERTIFIED, COMMON, POOLED, Covariance, Prior, Reshaping
from lrl.mixed.gaussian.shared import Shared
from lrl.mixed.groups.predictor import Predictor
from lrl.mixed.groups.solving import pooled_coefficients
from lrl.mixed.loop import Estimate, Round
from lrl.mixed.model import Model
from lrl.mixed.paper.optimum import ChunkTasks, optimum
from lrl.mixed.paper.stream import Stream
from lrl.mixed.selection.plan import Plan
from lrl.training.passes import Local, Passes

# With very many groups, a fit on this many gives a cheap warm start.
_LEADING_GROUPS = 4000
# The rows times the squared number of features that may be spent on a smaller gap.
_CHEAP = 2**25


def train(plan: Plan, passes: Passes) -> Model:
    """Return the model of all groups, which knows none of them yet."""
    settings, family, layout = plan.settings, plan.settings.family, plan.layout
    weight, groups, count, saturated = passes.sum(_totals, family)
    shared, mean = Shared.blank(layout, plan.design), layout.zero_mean(plan.design.n_responses)
    if last := plan.start and _maximized(plan, plan.start, passes):
        shared, mean = last.at.split(last.at.coef, layout)
        family = family.like(last.at.family)
        passes.sum(Chunk.forget)

    best, log_likelihood = None, None
    if isinstance(plan.prior, Reshaping):
        best = _optimum(plan, shared, mean, weight, passes)
        B = plan.prior.apply(best.representation, settings.rank)
        prior = settings.scaled(Prior(B, plan.training_strength), plan.multiple)
        best = best if plan.prior == AS_CERTIFIED and plan.multiple == 1 else None
    elif last and (family.likelihood or family.time):
        prior, best = _by_likelihood(plan, plan.prior, last, mean)
        found = saturated - last.deviance / 2 - count * np.log(settings.unit)
        log_likelihood = None if settings.strength or family.time else float(found)
    else:
        rows = layout.apply(plan.design)
        pooled = pooled_coefficients(family, rows.given(shared.offsets(layout, rows)))
        prior = settings.scaled(Prior.plain(pooled.reshape(mean.shape)), 1.0)

    if not last and layout.is_dense and layout.d <= DENSE_LIMIT:
        # The mean was not fitted by the loop, so one round of it finds the noise and the errors.
        # A loss with a kink has neither, but a stream goes on from that covariance.
        only = Round.of(passes, Estimate(family, layout, shared, prior), moves=False)
        noise = only.noise if family.smooth else shared.noise
        shared = attrs.evolve(shared, noise=noise, covariance=only.at.shared.covariance)
    passes.sum(Chunk.forget)
    described = np.sum(layout.blocks == DESCRIPTORS) + layout.width - layout.d
    freedom = max(float(groups - 1 - described if groups > 1 else count - layout.d), 2.0)
    shared = attrs.evolve(shared, freedom=freedom, settled=len(shared.blocks))
    return _model(plan, Predictor(family, layout, shared, prior), weight, best, log_likelihood)


def _model(
    plan: Plan, predictor: Predictor, weight: float, best: Optimum | None, likelihood: float | None
) -> Model:
    settings, shared, prior = plan.settings, predictor.shared, predictor.prior
    ridge, share = plan.mean_ridge(weight), plan.holdout_weight if shared.covariance else 1.0
    strength = plan.training_strength if isinstance(plan.prior, Reshaping) else prior.strength
    stream = Stream(
        family=predictor.family,
        learner=settings.learner,
        oracle=settings.oracle,
        rank=settings.rank,
        seed=settings.seed,
        mean_ridge=ridge,
        refined=plan.prior != AS_CERTIFIED,
        base=prior,
        base_weight=weight,
    )
    noise = plan.noise**share * shared.noise ** (1 - share)
    choice = Choice(prior.strength, str(plan.prior), strength, ridge, trees=plan.stages)
    return Model(
        predictor, noise, best, choice, stream, scales=plan.scales, log_likelihood=likelihood
    )


def _maximized(plan: Plan, at: Estimate, passes: Passes) -> Round:
    """Return the last round of the loop on all groups, with the shared effects' covariance."""
    form, target, gap, (rounds, tol) = (
        _form(plan),
        _target(plan, at),
        plan.settings.tol,
        _limits(plan, at),
    )
    leading = _sample(plan, _LEADING_GROUPS)
    if isinstance(at.family, Ranks) and not at.family.time:
        # Thresholds spread as the variances grow, so they must suit the covariance that was chosen.
        at = loop.maximize(leading or passes, at, form, target, 8)
        at = loop.with_own_parameters(leading or passes, at, form, target)
    if leading:
        at = loop.maximize(leading, at, form, target, rounds, tol)
        rounds, tol = 8, max(30 * tol, 0.01)
    at = loop.maximize(passes, at, form, target, rounds, tol, gap=np.inf)
    if at.certificates and at.certificates[-1].gap > gap and not (at.family.time and gap >= 1e-3):
        # The last of the gap hardly helps predictions, so it is closed only if cheap or asked.
        cheap = min(_CHEAP // (plan.design.Y.size * len(at.layout.exact) ** 2), 8)
        at = loop.maximize(passes, at, form, target, 1000 if gap < 1e-3 else cheap, 1.0, gap=gap)
    sample = _sample(plan, _LEADING_GROUPS // 4) if at.family.propagates else None
    return errors.last_round(passes, at, form, plan.scales, sample)


def _limits(plan: Plan, at: Estimate) -> tuple[int, float]:
    """Return the most rounds of the loop, and its tolerance."""
    design = plan.design
    if at.family.time:
        # The plan has already fitted all this, on much the same rows.
        return plan.rounds + 6 * bool(design.codes.size), 3e-3
    if at.family.propagates:
        # The effects grow with the variances, so those must have settled.
        affordable = 2**21 // (design.Y.size * len(at.layout.varying))
        return int(np.clip(affordable, plan.rounds + 2, 60)), 2e-6 * design.n_responses**2
    if _form(plan) is POOLED or design.codes.size or not at.family.likelihood:
        # Effects that are nearly confounded converge slowly, so allow more rounds.
        return 40, 1e-4
    return plan.rounds, 3e-3


def _sample(plan: Plan, groups: int) -> Passes | None:
    """Return about so many of the groups, if they are far fewer than all and share no levels."""
    few = None if plan.design.codes.size else holdout.spaced(plan.design, groups)
    return Local(chunks(plan.layout.apply(few))) if few else None


def _form(plan: Plan) -> Covariance:
    if isinstance(plan.prior, Covariance):
        return plan.prior
    return COMMON if plan.tuning_size else POOLED


def _target(plan: Plan, at: Estimate) -> Array:
    return Prior.plain(at.prior.mean).covariance if plan.target is None else plan.target


def _by_likelihood(
    plan: Plan, form: Covariance, last: Round, mean: Array
) -> tuple[Prior, Optimum | None]:
    """Return the loop's prior, and its certificate unless the user's arguments have changed it."""
    settings, at = plan.settings, last.at
    if form is POOLED:
        return settings.scaled(Prior.plain(mean), 1.0), None
    prior = at.prior.restricted(plan.schema.null_space_within(plan.layout), settings.rank)
    if (
        not at.family.likelihood
        or settings.strength
        or (settings.rank or np.inf) < len(plan.layout.varying)
    ):
        return settings.scaled(prior, 1.0), None
    history = tuple(enumerate((*at.certificates, last.certificate(form, _target(plan, at))), 1))
    status = Status.CONVERGED if history[-1][1].gap <= settings.tol else Status.PASS_LIMIT
    return prior, Optimum(prior.representation, history[-1][1], status, history)


def _optimum(plan: Plan, shared: Shared, mean: Array, weight: float, passes: Passes) -> Optimum:
    """Return the paper's optimum. A softmax's problem holds the loop's mean fixed."""
    settings, layout, strength = plan.settings, plan.layout, plan.training_strength
    start = Representation.identity(len(layout.varying))
    if not settings.family.softmax_over:
        tasks = ChunkTasks(passes, settings.family, (shared, layout))
        return optimum(
            settings, tasks, start.with_mean(0 * mean), strength, plan.mean_ridge(weight)
        )
    coef = shared.coef.copy()
    coef[:, layout.varying] = mean
    tasks = ChunkTasks(passes, settings.family, (attrs.evolve(shared, coef=coef), layout))
    found = optimum(settings, tasks, start, strength)
    return attrs.evolve(found, representation=found.representation.with_mean(mean))


def _totals(chunk: Chunk, family: Family) -> tuple[float, int, int, float]:
    design = chunk.design
    saturated = family.saturated(design) if family.likelihood else 0.0
    return float(design.weights.sum()), len(design), int(design.copies.sum()), saturated
