"""Carries out a `Plan` on all groups: the shared part, the prior, the noise and the certificate."""

import attrs
import numpy as np

from lrl.core.arrays import DENSE_LIMIT
from lrl.core.representation import Representation
from lrl.core.results import Optimum
from lrl.mixed import loop as likelihood
from lrl.mixed.design.chunks import Chunk, ChunkTasks, chunks
from lrl.mixed.design.layout import DESCRIPTORS, LEVELS
from lrl.mixed.design.rows import Design
from lrl.mixed.design.schema import Schema
from lrl.mixed.families import Linked
from lrl.mixed.gaussian.priors import POOLED, Covariance, Prior, Reshaping, Structure
from lrl.mixed.gaussian.shared import Shared
from lrl.mixed.gaussian.system import Estimate
from lrl.mixed.groups.predictor import Predictor
from lrl.mixed.selection import holdout
from lrl.mixed.selection.calibrating import pooled_coefficients
from lrl.mixed.selection.plan import Loop, Plan
from lrl.mixed.settings import Settings
from lrl.training.census import census
from lrl.training.certificate import solve_all
from lrl.training.passes import Local, Passes

# With very many groups, fits on samples of these sizes give a cheap warm start.
_LEADING_GROUPS = (1000, 8000)


@attrs.frozen(eq=False)
class Trained:
    """A predictor with no groups yet, and by-products of training it.

    Attributes:
        weight: The rows' total weight.
        pooled_noise: The variance about one model of all rows, if that is the model.
        optimum: The paper's optimum, if the prior came from it.
    """

    predictor: Predictor
    weight: float
    pooled_noise: float | None = None
    optimum: Optimum | None = None


def train(
    settings: Settings, schema: Schema, plan: Plan, design: Design, passes: Passes
) -> Trained:
    """Fit the shared part and the prior to all groups. `design` holds them all, or a sample."""
    family, layout, noise, optimum = settings.family, plan.layout, None, None
    shared, mean = Shared.blank(layout, design), layout.zero_mean(design.n_responses)
    weight, groups, count = passes.sum(_totals)
    if estimate := plan.loop and _maximized(plan, plan.loop, design, passes):
        shared, mean = estimate.split(estimate.coef, layout)
        passes.sum(Chunk.forget)
    match plan.prior, estimate:
        case Reshaping() as shape, _ if family.softmax_over:
            unlearned = Prior(Representation.identity(len(layout.varying)).with_mean(mean), 1.0)
            held = Predictor(family, layout, shared, unlearned)
            optimum = certified(settings, plan, held, design, passes)
            prior = Prior(
                shape.apply(optimum.representation, settings.rank), plan.training_strength
            )
        case Reshaping() as shape, _:
            start = Representation.identity(len(layout.varying)).with_mean(0 * mean)
            tasks, strength = ChunkTasks(passes, family, shared), plan.training_strength
            optimum = settings.optimum(tasks, start, strength, plan.mean_ridge(weight))
            prior = Prior(shape.apply(optimum.representation, settings.rank), strength)
        case Covariance(Structure.FIXED), Estimate() as at if family.likelihood:
            prior, noise = Prior.plain(mean), at.shared.noise
        case Covariance(), Estimate() as at if family.likelihood:
            prior = at.prior.restricted(schema.null_space_within(layout), settings.rank)
        case _:
            rows = layout.apply(design)
            rows = rows.given(shared.scores(rows.X, rows.codes))
            prior = Prior.plain(pooled_coefficients(family, rows).reshape(mean.shape))
    freedom = groups - 1 - np.sum(layout.blocks == DESCRIPTORS) if groups > 1 else count - layout.d
    shared = attrs.evolve(shared, freedom=max(float(freedom), 2.0))
    predictor = Predictor(family, layout, shared, settings.scaled(prior, plan.multiple))
    predictor = predictor if estimate else _with_covariance(predictor, passes)
    return Trained(predictor, weight, noise, optimum)


def _maximized(plan: Plan, loop: Loop, design: Design, passes: Passes) -> Estimate:
    """Return the estimate that maximises the likelihood of all groups."""
    at, form = loop.start, loop.form
    target = Prior.plain(at.prior.mean).covariance if loop.target is None else loop.target
    if form is POOLED or design.codes.size or not at.family.likelihood:
        # Effects that are nearly confounded converge slowly, so allow more rounds.
        at = likelihood.maximize(passes, at, form, target, rounds=40, tol=1e-4)
    elif few := holdout.spaced(design, _LEADING_GROUPS[-1]):
        at = likelihood.maximize(Local(chunks(plan.layout.apply(few))), at, form, target, rounds=8)
        at = likelihood.maximize(passes, at, form, target, rounds=8, tol=0.1)
    else:
        at = likelihood.maximize(passes, at, form, target, loop.rounds)
    is_exact = len(at.layout.exact) == len(at.shared.blocks) and at.family.softmax_over != "classes"
    return at if is_exact else likelihood.solve_shared(passes, at)


def _totals(chunk: Chunk) -> tuple[float, int, int]:
    design = chunk.design
    return float(design.weights.sum()), len(design), int(design.copies.sum())


def _with_covariance(predictor: Predictor, passes: Passes) -> Predictor:
    """Add the mean's posterior covariance to a predictor that was not fitted by likelihood."""
    layout, prior = predictor.layout, predictor.prior
    if not (predictor.family.smooth and layout.is_dense and layout.d <= DENSE_LIMIT):
        return predictor
    at = Estimate(predictor.family, layout, predictor.shared, prior)
    found = likelihood.maximize(passes, at, POOLED, prior.covariance, rounds=1).shared
    passes.sum(Chunk.forget)
    shared = attrs.evolve(predictor.shared, noise=found.noise, covariance=found.covariance)
    return attrs.evolve(predictor, shared=shared)


def certified(
    settings: Settings, plan: Plan, predictor: Predictor, design: Design, passes: Passes
) -> Optimum:
    """Return the paper's optimum for the task term, with all that is shared held fixed."""
    family, prior, coef = settings.family, predictor.prior, predictor.shared.coef.copy()
    coef[:, plan.layout.varying] = prior.mean
    fixed, strength = attrs.evolve(predictor.shared, coef=coef), plan.training_strength
    start, near = prior.representation.with_mean(None), False
    for groups in _LEADING_GROUPS if family.smooth else ():
        if few := holdout.spaced(design, groups):
            tasks = ChunkTasks(Local(chunks(plan.layout.apply(few))), family, fixed)
            found = attrs.evolve(settings, progress=None).optimum(tasks, start, strength, near=near)
            start, near = found.representation, True
    found = settings.optimum(ChunkTasks(passes, family, fixed), start, strength, near=near)
    return attrs.evolve(found, representation=found.representation.with_mean(prior.mean))


def interval_noise(plan: Plan, trained: Trained, design: Design, passes: Passes) -> float:
    """Return the noise variance of intervals: a blend of the held-out rows' and the model's own."""
    predictor, covering = trained.predictor, plan.covering_noise
    if isinstance(predictor.family, Linked):
        return predictor.shared.noise
    if predictor.family.classifies or plan.holdout_weight > 0.99:
        return covering
    if trained.pooled_noise is not None:
        return trained.pooled_noise
    own = _own_noise(plan, predictor, design, passes)
    return float(
        max(covering, 0.0) ** plan.holdout_weight * max(own, 0.0) ** (1 - plan.holdout_weight)
    )


def _own_noise(plan: Plan, predictor: Predictor, design: Design, passes: Passes) -> float:
    """Return the mean penalised squared residual."""
    shared, prior = predictor.shared, predictor.prior
    if predictor.family.drift:
        return shared.noise
    objective = predictor.family.objective(prior.strength)
    tasks = ChunkTasks(passes, predictor.family, shared)
    total = 2 * tasks.sum(solve_all, objective, prior.representation, 1e-6, 0.0)[0]
    total += float(np.sum(shared.coef**2 * shared.penalty * (shared.blocks >= LEVELS)))
    # Correct for the degrees of freedom that the mean has used.
    n, d = int(design.copies.sum()), int(np.sum(plan.layout.blocks < LEVELS))
    return total / census(tasks).weight * n / (n - d) if n > d + 1 else plan.covering_noise
