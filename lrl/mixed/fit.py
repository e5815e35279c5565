"""A whole fit: plan on a sample, train on all groups, and solve each group."""

import math
import warnings
from collections.abc import Sequence

import attrs
import numpy as np

from lrl.core.errors import ConvergenceWarning
from lrl.core.results import Status
from lrl.mixed.design.rows import Design
from lrl.mixed.design.schema import Schema
from lrl.mixed.gaussian.priors import POOLED
from lrl.mixed.groups.effects import check_size
from lrl.mixed.model import Model
from lrl.mixed.selection import stages
from lrl.mixed.selection.backtest import Backtest
from lrl.mixed.selection.plan import Plan
from lrl.mixed.settings import Settings
from lrl.mixed.source import GroupSource, View
from lrl.mixed.time.forecasts import Forecasting, last_time
from lrl.mixed.train import train
from lrl.mixed.trees.examples import Examples
from lrl.mixed.trees.folds import Assignment
from lrl.training.passes import Threads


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
        plan = stages.chosen(settings, schema, sample, threads)
        return _fit_plan(plan, keys, sample, source)
    most, rate, forecasting = _backtested(settings, schema, keys, sample, threads)
    plan = stages.chosen(settings, schema, sample, threads, most)
    model = _fit_plan(plan, keys, sample, source).with_common_walk(rate, forecasting.end)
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


def _fit_plan(plan: Plan, keys: Sequence[str], sample: Design, source: GroupSource) -> Model:
    """Train on all groups as planned, and solve each group."""
    layout, trees, budget = plan.layout, plan.trees, source.statistics_budget
    check_size(len(source.keys), sample.n_responses, len(layout.varying))
    folds = None if plan.folds is None else Assignment(keys, sample.starts, plan.folds)
    # The mean is already the fit of a lone group's rows, so that group must not move from it.
    at_mean = plan.prior is POOLED and len(source.keys) == 1
    with source.chunks(View(layout, trees, folds)) as passes:
        model = train(plan, passes)
        blocks = [] if trees else model.predictor.solve_all(passes, budget, at_mean)
    if trees:
        # Groups are solved on the columns that they will be predicted with: the forests' mean.
        del passes
        with source.chunks(View(layout, trees)) as passes:
            blocks = model.predictor.solve_all(passes, budget, at_mean)
        examples = Examples.of(keys, sample, trees.coding.categories)
        model = attrs.evolve(model, trees=trees, examples=examples)
    best = None if plan.settings.refine else model.optimum
    if best and best.status not in (Status.CONVERGED, Status.RANK_LIMIT):
        message = f"The gap is {best.certificate.gap:.2g}, above tol. Raise tol or strength."
        warnings.warn(message, ConvergenceWarning, stacklevel=5)
    return model.with_groups(source.keys, blocks)
