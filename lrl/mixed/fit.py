"""A whole fit: plan on a sample, train on all groups, certify, and solve each group."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.core.errors import ConvergenceWarning
from lrl.core.representation import Representation
from lrl.core.results import Optimum, Status
from lrl.mixed import holdout, likelihood, planning
from lrl.mixed.chunks import Chunk, Tasks, chunks
from lrl.mixed.design import Design
from lrl.mixed.effects import Block, check_size
from lrl.mixed.expansion import Estimate
from lrl.mixed.layout import LEVELS, Layout
from lrl.mixed.model import Choice, Model
from lrl.mixed.predictor import Predictor
from lrl.mixed.priors import AS_CERTIFIED, POOLED, Prior
from lrl.mixed.screening import Schema
from lrl.mixed.selection import Plan
from lrl.mixed.settings import Settings
from lrl.mixed.shared import Shared
from lrl.mixed.stream import Stream
from lrl.training.census import census
from lrl.training.certificate import solve_all
from lrl.training.passes import Local, Passes, Threads

# Of very many groups, so many lead most of the way to a fit for a small share of the work.
_LEADING_GROUPS = (1000, 8000)


@attrs.frozen(eq=False)
class Source:
    """All the groups of a fit, which may be on other machines.

    Attributes:
        keys: The groups' names, in the order of the chunks.
        chunks: Holds the chunks, in a layout, for the length of a block.
        evidence_budget: How many numbers may be kept for intervals.
    """

    keys: Sequence[str]
    chunks: Callable[[Layout], AbstractContextManager[Passes]]
    evidence_budget: float = np.inf

    @classmethod
    def local(cls, keys: Sequence[str], design: Design, threads: Threads) -> "Source":
        return cls(keys, lambda layout: nullcontext(Local(chunks(layout.apply(design)), threads)))


def fit(
    settings: Settings, schema: Schema, design: Design, source: Source, threads: Threads
) -> Model:
    """Return the model of the groups in `source`. `design` holds them all, or a sample."""
    settings, plan = planning.plan(settings, schema, design, threads)
    check_size(len(source.keys), design.heads, len(plan.layout.varying))
    with source.chunks(plan.layout) as passes:
        trained = train(settings, schema, plan, design, passes)
        optimum = trained.optimum or _certified(settings, plan, passes, trained.predictor, design)
        noise = _noise(plan, passes, trained, design)
        passes.sum(Chunk.forget)
        blocks = _solved(plan, passes, trained.predictor, source)
    if not settings.refine and optimum.status not in (Status.CONVERGED, Status.RANK_LIMIT):
        message = f"The gap is {optimum.certificate.gap:.2g}, above tol. Raise tol or strength."
        warnings.warn(message, ConvergenceWarning, stacklevel=4)
    prior, ridge = trained.predictor.prior, plan.mean_ridge(trained.weight)
    how = str(plan.reshaping or plan.form)
    choice = Choice(prior.strength, how, plan.training_strength, ridge, plan.calibration)
    online = settings.family, settings.learner, settings.oracle, settings.rank, settings.seed
    stream = Stream(*online, ridge, plan.reshaping != AS_CERTIFIED, prior, trained.weight)
    return Model(trained.predictor, noise, optimum, choice, stream).knowing(source.keys, blocks)


@attrs.frozen(eq=False)
class Trained:
    """A predictor that knows no group yet, and what was found on the way to it."""

    predictor: Predictor
    weight: float
    noise: float | None = None
    optimum: Optimum | None = None


def train(
    settings: Settings, schema: Schema, plan: Plan, design: Design, passes: Passes
) -> Trained:
    """Fit the shared part and the prior to all groups."""
    family, layout, noise, optimum = settings.family, plan.layout, None, None
    shared, q = Shared.blank(layout, design), len(layout.varying)
    mean = np.zeros(q if design.heads == 1 else (design.heads, q))
    weight, count = passes.sum(_totals)
    if at := plan.start:
        at = _likeliest(plan, at, design, passes)
        shared, mean = at.split(at.coef, layout)
        passes.sum(Chunk.forget)
    if plan.reshaping:
        tasks, start = Tasks(passes, family, shared), Representation.identity(q).with_mean(0 * mean)
        optimum = settings.optimum(tasks, start, plan.training_strength, plan.mean_ridge(weight))
        B = plan.reshaping.apply(optimum.representation, settings.rank)
        prior = Prior(B, plan.training_strength)
    elif plan.form is not POOLED:
        assert at
        prior = at.prior.confined(schema.idle_within(layout), settings.rank)
    elif family.likelihood:
        assert at
        prior, noise = Prior.plain(mean), at.noise * (1 + at.freedom / count)
    else:
        prior = Prior.plain(_ridge(settings, layout.apply(design), shared).reshape(mean.shape))
    predictor = Predictor(family, layout, shared, settings.scaled(prior, plan.multiple))
    return Trained(predictor, weight, noise, optimum)


def _likeliest(plan: Plan, at: Estimate, design: Design, passes: Passes) -> Estimate:
    """Return the estimate that maximises the likelihood of all groups."""
    target = Prior.plain(at.prior.mean).covariance if plan.target is None else plan.target
    if plan.form is POOLED or design.codes.size or not at.family.likelihood:
        # Parts that can stand in for each other settle slowly.
        at = likelihood.maximize(passes, at, plan.form, target, 40, 1e-4)
    elif few := holdout.spaced(design, _LEADING_GROUPS[-1]):
        at = likelihood.maximize(Local(chunks(plan.layout.apply(few))), at, plan.form, target, 8)
        at = likelihood.maximize(passes, at, plan.form, target, 8, 0.1)
    else:
        at = likelihood.maximize(passes, at, plan.form, target, plan.rounds)
    exact = len(at.layout.exact) == len(at.shared.blocks)
    return at if exact else likelihood.settled(passes, at)


def _totals(chunk: Chunk) -> tuple[float, int]:
    return float(chunk.design.weights.sum()), int(chunk.design.copies.sum())


def _ridge(settings: Settings, design: Design, shared: Shared) -> Array:
    """Return the coefficients of one model of all rows, with a ridge of 1."""
    rows, q = design.given(shared.scores(design.X, design.codes)).merged(), design.Z.shape[1]
    prior = Prior(Representation.identity(q), 1 / q)
    return Block.solve(rows, settings.family, prior, evidence=False).coef[:, 0]


def _certified(
    settings: Settings, plan: Plan, passes: Passes, predictor: Predictor, design: Design
) -> Optimum:
    """Return the paper's optimum for the task term, with all that is shared held fixed."""
    family, prior, coef = settings.family, predictor.prior, predictor.shared.coef.copy()
    coef[:, plan.layout.varying] = prior.mean
    fixed, strength = attrs.evolve(predictor.shared, coef=coef), plan.training_strength
    start, quiet = prior.representation.with_mean(None), attrs.evolve(settings, progress=None)
    near = False
    for groups in _LEADING_GROUPS if family.smooth else ():
        if few := holdout.spaced(design, groups):
            tasks = Tasks(Local(chunks(plan.layout.apply(few))), family, fixed)
            start, near = quiet.optimum(tasks, start, strength, 1.0, near=near).representation, True
    found = settings.optimum(Tasks(passes, family, fixed), start, strength, 1.0, near=near)
    return attrs.evolve(found, representation=found.representation.with_mean(prior.mean))


def _noise(plan: Plan, passes: Passes, trained: Trained, design: Design) -> float:
    """Blend the plan's noise with the model's own: its mean penalised squared residual."""
    family, shared, prior = (getattr(trained.predictor, n) for n in ("family", "shared", "prior"))
    if family.classifies or plan.trust > 0.99 or trained.noise is not None:
        return plan.noise if trained.noise is None or family.classifies else trained.noise
    objective, tasks = family.objective(prior.strength), Tasks(passes, family, shared)
    total = 2 * tasks.sum(solve_all, objective, prior.representation, 1e-6, 0.0)[0]
    total += float(
        np.sum(shared.coef**2 / shared.variances[shared.blocks] * (shared.blocks >= LEVELS))
    )
    # Once for the residuals that the mean has fitted, and once for the doubt about it.
    n, d = int(design.copies.sum()), int(np.sum(plan.layout.blocks < LEVELS))
    own = total / census(tasks).weight * (n + d) / (n - d) if n > d + 1 else plan.noise
    return float(max(plan.noise, 0.0) ** plan.trust * max(own, 0.0) ** (1 - plan.trust))


def _solved(plan: Plan, passes: Passes, predictor: Predictor, source: Source) -> list[Block]:
    if plan.form is POOLED and not plan.reshaping and len(source.keys) == 1:
        # The mean is already the fit of this lone group's rows, so it must not move again.
        predictor = attrs.evolve(predictor, prior=Prior(predictor.prior.representation, 1e15))
    return predictor.solve(passes, source.evidence_budget)
