"""The plan of a whole fit with time: the series' own, and the trees that a backtest allows."""

import warnings
from collections.abc import Callable, Sequence

import attrs
import numpy as np

from lrl.core.errors import ConvergenceWarning
from lrl.mixed.choice import Stage
from lrl.mixed.design.rows import Design
from lrl.mixed.design.schema import Schema
from lrl.mixed.model import Model
from lrl.mixed.prediction import Prediction
from lrl.mixed.selection import series
from lrl.mixed.selection.backtest import Backtest
from lrl.mixed.selection.plan import Plan
from lrl.mixed.selection.stages import STAGES, grower_of
from lrl.mixed.settings import Settings
from lrl.mixed.trees.folds import assign_folds
from lrl.training.passes import Threads

# The share by which a backtest's loss may differ by chance.
_CHANCE = 0.02
# The future is taken to be like the latest quarter of the past, which is looked at in 12 places.
_RECENT = 0.75, 1.0, 12
_NO_TREES = 0, False, 0.0


def chosen(
    settings: Settings,
    schema: Schema,
    keys: Sequence[str],
    design: Design,
    threads: Threads,
    fit: Callable[[Plan, Sequence[str], Design], Model],
) -> Plan:
    """Return the plan for rows in time order. `fit` carries one out on some groups."""
    assert settings.calendar
    # Of months, the season already has all that the calendar could tell.
    is_told = settings.calendar.in_months and settings.calendar.cycles
    has_inputs = design.X.shape[1] > 1 or design.codes.size or not is_told
    test = Backtest.of(settings, keys, design) if settings.trees and has_inputs else None
    depth, has_periods, surprise = (
        _tested(settings, schema, test, threads, fit) if test else _NO_TREES
    )
    first, *others = _plans(settings, schema, design, threads, depth)
    if not others:
        return first
    plan = _with_periods(others[-1], schema, design, threads, first) if has_periods else others[-1]
    return _surprised(plan, surprise)


def _tested(
    settings: Settings,
    schema: Schema,
    test: Backtest,
    threads: Threads,
    fit: Callable[[Plan, Sequence[str], Design], Model],
) -> tuple[int, bool, float]:
    """Return how many stages forecast well, whether the periods do, and their `surprise`."""
    if len(plans := _plans(settings, schema, test.early, threads, 2)) == 1:
        return _NO_TREES

    def predicted(plan: Plan) -> list[Prediction]:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return test.predicted(fit(plan, test.early_keys, test.early), threads)

    family, found = plans[0].settings.family, list(map(predicted, plans))
    # Trees on covariates also serve other rows than forecasts, so a large gain there outweighs a
    # difference that a backtest cannot tell from chance. Those on the calendar alone do not.
    gains = np.array([sum(stage.gain for stage in plan.stages) for plan in plans])
    has_covariates = test.early.X.shape[1] > 1
    excused = np.minimum(gains / 10, _CHANCE) if has_covariates else -_CHANCE / 4 * (gains > 0)
    best = int(np.argmin(test.losses(family, found) * (1 - excused)))
    dated, has_periods = _with_periods(plans[best], schema, test.early, threads, plans[0]), False
    if dated is not plans[best]:
        # Periods are for past times. They may cost forecasts a little of what other trees gained.
        found.append(predicted(dated))
        losses = test.losses(family, found)
        has_periods = losses[-1] < min(1 + _CHANCE, losses[best] * (1 + dated.stages[-1].gain / 2))
    surprise = test.surprise(family, found[0][0], found[-1 if has_periods else best][0])
    return plans[best].depth, has_periods, surprise


def _plans(
    settings: Settings, schema: Schema, design: Design, threads: Threads, most: int
) -> list[Plan]:
    """Return the plan of series without trees, and then with each of the first `most` stages.

    The trees are grown on what the series' own levels, and their mean season, leave unexplained.
    """
    stages, first = list(STAGES), series.plan(settings, schema, design, threads)
    plans = [attrs.evolve(first, stages=STAGES * settings.trees)]
    if not most:
        return plans
    assigned = assign_folds(design, np.random.default_rng(settings.seed))
    grower, count = grower_of(
        first.settings, schema, series.for_trees(first, design), assigned, threads
    )
    for k in range(min(count, most)):
        if not (grown := grower.directions(plans[-1].trees) if k else grower.curve()):
            continue
        trees, stages[k] = grown.trees, Stage(stages[k].name, grown.rounds, grown.gain)
        wider = schema.widened(design.n_responses, trees.width - design.n_responses)
        found = series.plan(settings, wider, trees.extended(design, assigned), threads, first)
        plans.append(attrs.evolve(found, trees=trees, folds=assigned, stages=tuple(stages)))
    return plans


def _with_periods(
    plan: Plan, schema: Schema, design: Design, threads: Threads, first: Plan
) -> Plan:
    """Return the plan with trees that read the time itself, if they gain. `first` has no trees.

    They come last, or a calendar's events would be learned by their dates, which do not come back.
    """
    settings, trees, time = plan.settings, plan.trees, plan.settings.family.time
    if not (settings.reads_time and trees and time and plan.folds is not None):
        return plan
    count, positions = design.n_responses, time.calendar.positions(design.times)
    rows = series.for_trees(plan, trees.extended(design, plan.folds), with_common=False)
    dated, rows = (
        attrs.evolve(settings, hidden=settings.hidden[:-1]),
        attrs.evolve(rows, X=design.X, Z=design.Z),
    )
    grower = grower_of(dated, schema, rows, plan.folds, threads)[0]
    past = np.unique(design.cells[positions <= time.common.end, -1])
    recent = np.unique(np.quantile(past, np.linspace(*_RECENT), method="nearest"))
    if not (grown := grower.periods(trees, tuple(recent.tolist()))):
        return plan
    settings = attrs.evolve(settings, family=first.settings.family)
    wider, rows = schema.widened(count, trees.width), grown.trees.extended(design, plan.folds)
    stages = (*plan.stages, Stage("periods", grown.rounds, grown.gain))
    found = series.plan(settings, wider, rows, threads, first)
    return attrs.evolve(found, trees=grown.trees, folds=plan.folds, stages=stages)


def _surprised(plan: Plan, variance: float) -> Plan:
    """Return the plan in which rows after those of the fit have this further variance."""
    time = plan.settings.family.time
    assert time
    assert plan.start
    common = attrs.evolve(time.common, noise=time.common.noise + variance)
    family = attrs.evolve(plan.settings.family, time=attrs.evolve(time, common=common))
    settings = attrs.evolve(plan.settings, family=family)
    return attrs.evolve(plan, settings=settings, start=attrs.evolve(plan.start, family=family))
