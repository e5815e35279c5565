"""Carries out a `Plan` on all groups: the shared part, the prior, the noise and the certificate."""

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.core.representation import Representation
from lrl.core.results import Optimum
from lrl.mixed import holdout, likelihood
from lrl.mixed.chunks import Chunk, Tasks, chunks
from lrl.mixed.design import Design
from lrl.mixed.effects import Block
from lrl.mixed.expansion import Estimate
from lrl.mixed.layout import LEVELS
from lrl.mixed.plan import Loop, Plan
from lrl.mixed.predictor import Predictor
from lrl.mixed.priors import POOLED, Covariance, Prior, Reshaping, Structure
from lrl.mixed.schema import Schema
from lrl.mixed.settings import Settings
from lrl.mixed.shared import Shared
from lrl.training.census import census
from lrl.training.certificate import solve_all
from lrl.training.passes import Local, Passes

# Of very many groups, so many lead most of the way to a fit for a small share of the work.
_LEADING_GROUPS = (1000, 8000)


@attrs.frozen(eq=False)
class Trained:
    """A predictor that knows no group yet, and what was found on the way to it.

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
    shared, mean = Shared.blank(layout, design), layout.zero_mean(design.heads)
    weight, count = passes.sum(_totals)
    if estimate := plan.loop and _maximized(plan, plan.loop, design, passes):
        shared, mean = estimate.split(estimate.coef, layout)
        passes.sum(Chunk.forget)
    match plan.prior, estimate:
        case Reshaping() as shape, _:
            start = Representation.identity(len(layout.varying)).with_mean(0 * mean)
            tasks, strength = Tasks(passes, family, shared), plan.training_strength
            optimum = settings.optimum(tasks, start, strength, plan.mean_ridge(weight))
            prior = Prior(shape.apply(optimum.representation, settings.rank), strength)
        case Covariance(Structure.FIXED), Estimate() as at if family.likelihood:
            prior, noise = Prior.plain(mean), at.shared.noise * (1 + at.dof / count)
        case Covariance(), Estimate() as at if family.likelihood:
            prior = at.prior.confined(schema.idle_within(layout), settings.rank)
        case _:
            prior = Prior.plain(_ridge(settings, layout.apply(design), shared).reshape(mean.shape))
    predictor = Predictor(family, layout, shared, settings.scaled(prior, plan.multiple))
    return Trained(predictor, weight, noise, optimum)


def _maximized(plan: Plan, loop: Loop, design: Design, passes: Passes) -> Estimate:
    """Return the estimate that maximises the likelihood of all groups."""
    at, form = loop.start, loop.form
    target = Prior.plain(at.prior.mean).covariance if loop.target is None else loop.target
    if form is POOLED or design.codes.size or not at.family.likelihood:
        # Parts that can stand in for each other settle slowly.
        at = likelihood.maximize(passes, at, form, target, rounds=40, tol=1e-4)
    elif few := holdout.spaced(design, _LEADING_GROUPS[-1]):
        at = likelihood.maximize(Local(chunks(plan.layout.apply(few))), at, form, target, rounds=8)
        at = likelihood.maximize(passes, at, form, target, rounds=8, tol=0.1)
    else:
        at = likelihood.maximize(passes, at, form, target, loop.rounds)
    is_exact = len(at.layout.exact) == len(at.shared.blocks)
    return at if is_exact else likelihood.solve_shared(passes, at)


def _totals(chunk: Chunk) -> tuple[float, int]:
    return float(chunk.design.weights.sum()), int(chunk.design.copies.sum())


def _ridge(settings: Settings, design: Design, shared: Shared) -> Array:
    """Return the coefficients of one model of all rows, with a ridge of 1."""
    rows, q = design.given(shared.scores(design.X, design.codes)).merged(), design.Z.shape[1]
    prior = Prior(Representation.identity(q), 1 / q)
    return Block.solve(rows, settings.family, prior, evidence=False).coef[:, 0]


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
            tasks = Tasks(Local(chunks(plan.layout.apply(few))), family, fixed)
            found = attrs.evolve(settings, progress=None).optimum(tasks, start, strength, near=near)
            start, near = found.representation, True
    found = settings.optimum(Tasks(passes, family, fixed), start, strength, near=near)
    return attrs.evolve(found, representation=found.representation.with_mean(prior.mean))


def interval_noise(plan: Plan, trained: Trained, design: Design, passes: Passes) -> float:
    """Return the noise variance of intervals: a blend of the held-out rows' and the model's own."""
    predictor, covering = trained.predictor, plan.covering_noise
    if predictor.family.classifies or plan.trust > 0.99:
        return covering
    if trained.pooled_noise is not None:
        return trained.pooled_noise
    # The model's own is its mean penalised squared residual.
    shared, prior = predictor.shared, predictor.prior
    objective = predictor.family.objective(prior.strength)
    tasks = Tasks(passes, predictor.family, shared)
    total = 2 * tasks.sum(solve_all, objective, prior.representation, 1e-6, 0.0)[0]
    total += float(np.sum(shared.coef**2 * shared.penalty * (shared.blocks >= LEVELS)))
    # Once for the residuals that the mean has fitted, and once for the doubt about it.
    n, d = int(design.copies.sum()), int(np.sum(plan.layout.blocks < LEVELS))
    own = total / census(tasks).weight * (n + d) / (n - d) if n > d + 1 else covering
    return float(max(covering, 0.0) ** plan.trust * max(own, 0.0) ** (1 - plan.trust))
