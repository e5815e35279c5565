"""A whole fit: plan on a sample, train on all groups, and solve each group."""

import warnings
from collections.abc import Sequence

import attrs
import numpy as np

from lrl.core.errors import ConvergenceWarning
from lrl.core.results import Status
from lrl.mixed.design import screening
from lrl.mixed.design.rows import Design
from lrl.mixed.design.schema import Schema
from lrl.mixed.gaussian.priors import POOLED
from lrl.mixed.groups import effects
from lrl.mixed.model import Model
from lrl.mixed.selection import forecasting, series, stages
from lrl.mixed.selection.plan import Plan
from lrl.mixed.settings import Settings
from lrl.mixed.source import GroupSource, View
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
    if not settings.calendar:
        return _fit_plan(stages.chosen(settings, schema, sample, threads), keys, sample, source)
    sample, settings = sample.in_time_order(), attrs.evolve(settings, groups=len(source.keys))

    def fit_locally(plan: Plan, keys: Sequence[str], rows: Design) -> Model:
        return _fit_plan(plan, keys, rows, GroupSource.local(keys, rows, threads))

    plan = forecasting.chosen(settings, schema, keys, sample, threads, fit_locally)
    return _fit_plan(plan, keys, sample, source)


def refuse_oversized(settings: Settings, schema: Schema, sample: Design, groups: int) -> None:
    """Refuse, before anything is tuned, a fit of so many groups that it could not be kept."""
    # The basis does not change which features vary, and none is sought for this schema.
    plain = attrs.evolve(schema, standardised=np.zeros_like(schema.standardised))
    if settings.calendar:
        layout = series.lay_out(plain, sample, sample).with_season(settings.calendar.varies)
        series.affordable_regimes(groups, sample.n_responses, layout)
    elif groups * sample.n_responses * sample.X.shape[1] > effects.MOST_COEFFICIENTS:
        layout = screening.lay_out(plain, sample, sample)
        effects.check_size(groups, sample.n_responses, len(layout.varying))


def _fit_plan(plan: Plan, keys: Sequence[str], sample: Design, source: GroupSource) -> Model:
    """Train on all groups as planned, and solve each group."""
    layout, trees, budget = plan.layout, plan.trees, source.statistics_budget
    effects.check_size(len(source.keys), sample.n_responses, len(layout.varying))
    folds = None if plan.folds is None else Assignment(keys, sample.starts, plan.folds)
    # The mean is already the fit of a lone group's rows, so that group must not move from it.
    at_mean = plan.prior is POOLED and len(source.keys) == 1
    time = plan.settings.family.time
    follower = plan.predictor if time else None
    with source.chunks(View(layout, trees, time, folds, follower)) as passes:
        model = train(plan, passes)
        blocks = [] if trees or time else model.predictor.solve_all(passes, budget, at_mean)
    if trees or time:
        # Groups are solved as they will be predicted: by the forests' mean, and under all regimes.
        del passes
        with source.chunks(View(layout, trees, time)) as passes:
            blocks = model.predictor.solve_all(passes, budget, at_mean)
    if trees:
        examples = Examples.of(keys, sample, trees.coding.categories)
        model = attrs.evolve(model, trees=trees, examples=examples)
    best = None if plan.settings.refine else model.optimum
    if best and best.status not in (Status.CONVERGED, Status.RANK_LIMIT):
        message = f"The gap is {best.certificate.gap:.2g}, above tol. Raise tol or strength."
        warnings.warn(message, ConvergenceWarning, stacklevel=5)
    return model.with_groups(source.keys, blocks)
