"""A whole fit: plan on a sample, train on all groups, certify, and solve each group."""

import math
import warnings
from collections.abc import Sequence

import attrs
import numpy as np

from lrl.core.errors import ConvergenceWarning
from lrl.core.results import Status
from lrl.mixed.choice import Choice
from lrl.mixed.design.chunks import Chunk
from lrl.mixed.design.rows import Design
from lrl.mixed.design.schema import Schema
from lrl.mixed.families import Counts, Family, Linked
from lrl.mixed.families.linked import LinkCalibration
from lrl.mixed.gaussian.priors import AS_CERTIFIED, POOLED
from lrl.mixed.groups.block import Block
from lrl.mixed.groups.effects import check_size
from lrl.mixed.groups.predictor import Predictor
from lrl.mixed.model import Model
from lrl.mixed.selection import stages
from lrl.mixed.selection.backtest import Backtest
from lrl.mixed.selection.calibrating import pooled_coefficients
from lrl.mixed.selection.plan import Plan
from lrl.mixed.selection.stages import Planned
from lrl.mixed.settings import Settings
from lrl.mixed.source import GroupSource, View
from lrl.mixed.stream import Stream
from lrl.mixed.time.forecasts import Forecasting, last_time
from lrl.mixed.train import certified, interval_noise, train
from lrl.mixed.trees.examples import Examples
from lrl.mixed.trees.folds import Assignment
from lrl.training.passes import Passes, Threads


def fit(
    settings: Settings,
    schema: Schema,
    keys: Sequence[str],
    sample: Design,
    source: GroupSource,
    threads: Threads,
) -> Model:
    """Return the model of the groups in `source`. `sample` holds some or all, with these keys."""
    if not settings.timed:
        planned = stages.plans(settings, schema, sample, threads)[-1]
        return _fit_plan(planned, keys, sample, source)
    most, rate, forecasting = _backtested(settings, schema, keys, sample, threads)
    planned = stages.plans(settings, schema, sample, threads, most)[-1]
    model = _fit_plan(planned, keys, sample, source).with_common_walk(rate, forecasting.end)
    return attrs.evolve(model, forecasting=forecasting)


def _backtested(
    settings: Settings, schema: Schema, keys: Sequence[str], sample: Design, threads: Threads
) -> tuple[int, float, Forecasting]:
    """Fit without the latest rows, and see how well they are forecast.

    Return the most stages of trees to allow, the rate of any random walk common to all groups, and
    the variance to add to forecasts. A stage is not allowed if it raises the forecasts' loss by a
    larger share than it lowers that of held-out groups.
    """
    end = last_time(sample)
    if not (test := Backtest.of(keys, sample)):
        return 2, 0.0, Forecasting(end)
    source = GroupSource.local(test.early_keys, test.early, threads)
    plans = stages.plans(settings, schema, test.early, threads)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        models = [_fit_plan(plan, test.early_keys, test.early, source) for plan in plans]
    kept = [math.prod(1 - stage.gain for stage in plan.stages) for plan in plans]
    best = int(np.argmin([test.loss(m) * share for m, share in zip(models, kept, strict=True)]))
    most = plans[best + 1].depth - 1 if best + 1 < len(plans) else 2
    rate = test.walk_rate(models[best])
    return most, rate, test.forecasting(models[best].with_common_walk(rate, test.start), end)


def _fit_plan(planned: Planned, keys: Sequence[str], sample: Design, source: GroupSource) -> Model:
    """Train on all groups as planned, and solve each group."""
    settings, plan, design, trees = planned.settings, planned.plan, planned.design, planned.trees
    check_size(len(source.keys), design.n_responses, len(plan.layout.varying))
    folds = None if planned.folds is None else Assignment(keys, sample.starts, planned.folds)
    with source.chunks(View(plan.layout, trees, folds)) as passes:
        trained = train(settings, planned.schema, plan, design, passes)
        predictor = trained.predictor
        optimum = trained.optimum or certified(settings, plan, predictor, design, passes)
        noise = interval_noise(plan, trained, design, passes)
        passes.sum(Chunk.forget)
        blocks = [] if trees else _solved(plan, passes, predictor, source)
    if trees:
        # Groups are solved on the columns that they will be predicted with: the forests' mean.
        del passes
        with source.chunks(View(plan.layout, trees)) as passes:
            blocks = _solved(plan, passes, predictor, source)
    if not settings.refine and optimum.status not in (Status.CONVERGED, Status.RANK_LIMIT):
        message = f"The gap is {optimum.certificate.gap:.2g}, above tol. Raise tol or strength."
        warnings.warn(message, ConvergenceWarning, stacklevel=5)
    prior, ridge = predictor.prior, plan.mean_ridge(trained.weight)
    choice = Choice(
        prior.strength,
        str(plan.prior),
        plan.training_strength,
        ridge,
        plan.calibration,
        trees=planned.stages,
    )
    stream = Stream(
        family=settings.family,
        learner=settings.learner,
        oracle=settings.oracle,
        rank=settings.rank,
        seed=settings.seed,
        mean_ridge=ridge,
        refined=plan.prior != AS_CERTIFIED,
        base=prior,
        base_weight=trained.weight,
    )
    examples = Examples.of(keys, sample) if trees else None
    pooled = None
    if plan.pools_unknown:
        pooled = pooled_coefficients(settings.family, plan.layout.apply(design))
    model = Model(
        predictor,
        noise,
        optimum,
        choice,
        stream,
        trees=trees,
        examples=examples,
        group_noise=plan.group_noise,
        unknown_calibration=plan.unknown_calibration,
        pooled=pooled,
        link_calibration=_link_calibration(settings.family, plan, noise),
    )
    return model.with_groups(source.keys, blocks)


def _link_calibration(family: Family, plan: Plan, noise: float) -> LinkCalibration:
    if isinstance(family, Counts):
        return plan.link_calibration or LinkCalibration(excess=family.overdispersion)
    if isinstance(family, Linked):
        return attrs.evolve(plan.link_calibration or LinkCalibration(), dispersion=noise)
    return LinkCalibration()


def _solved(plan: Plan, passes: Passes, predictor: Predictor, source: GroupSource) -> list[Block]:
    """Return the posteriors of all the source's groups."""
    # The mean is already the fit of a lone group's rows, so that group must not move from it.
    at_mean = plan.prior is POOLED and len(source.keys) == 1
    return predictor.solve(passes, source.statistics_budget, at_mean=at_mean)
