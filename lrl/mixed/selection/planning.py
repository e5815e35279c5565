"""From encoded rows to a `Plan`: lay the features out, fit a sample, and search on its folds."""

import attrs
import numpy as np

from lrl.core.arrays import DENSE_LIMIT
from lrl.core.errors import InputError
from lrl.mixed import holdout, loop
from lrl.mixed.design import screening
from lrl.mixed.design.chunks import chunks
from lrl.mixed.design.layout import Layout
from lrl.mixed.design.rows import Design
from lrl.mixed.design.schema import Schema
from lrl.mixed.families import Family
from lrl.mixed.gaussian.priors import AS_CERTIFIED, COMMON, LEAST, POOLED
from lrl.mixed.loop import Estimate
from lrl.mixed.selection import between, interactions
from lrl.mixed.selection.plan import Plan
from lrl.mixed.selection.search import Search
from lrl.mixed.settings import Settings
from lrl.training.census import affordable_rank
from lrl.training.passes import Local, Threads

# The likelihood factors a matrix a task, whose side is the lesser of its rows and Z's columns.
_LARGEST_SIDE = 256


def plan(
    settings: Settings,
    schema: Schema,
    design: Design,
    threads: Threads,
    tuning_size: tuple[int, int] | None = None,
    *,
    splits: bool = False,
) -> Plan:
    """Return the plan that predicts best.

    Given another plan's `tuning_size`, it holds out the same rows, so that their costs can be
    compared. If it `splits`, features may have another effect between groups than within them.
    """
    rng = np.random.default_rng(settings.seed)
    groups = tuning_size[0] if tuning_size else holdout.affordable_groups(design)
    sample = holdout.sample(design, groups, rng)
    layout = screening.lay_out(schema, design, sample)
    sample = attrs.evolve(sample, X=(X := layout.rebased(sample.X)), Z=X)
    family = settings.family
    if family.has_sets and (not layout.is_dense or len(layout.varying) > DENSE_LIMIT):
        raise InputError(
            f"The effects of {len(layout.varying) - 1:,} encoded features would differ by task, "
            "which is too many to compare within choice sets. Name fewer in varying=."
        )
    first = Plan(
        settings=settings, schema=schema, design=design, layout=layout, start=None, prior=POOLED
    )
    if not holdout.can_hold_out(design):
        return _pooled(first, sample, threads)

    by_likelihood, start = settings.refine and family.likelihood, None
    if by_likelihood or _fits_shared(family, layout, design):
        start = _first_fit(family, layout, sample, threads)
    if start and schema.asked is None:
        wider = interactions.widened(schema, layout, design, start.layout.arranged(sample), start)
        if wider is not layout and _is_narrow(wider, sample):
            start = _first_fit(family, wider, sample, threads)
        layout = wider if wider.is_dense or not family.has_sets else layout
    if splits and start and start.layout is layout and by_likelihood:
        few = holdout.thinned(layout.arranged(sample))
        if apart := between.split(start, schema, few, threads):
            start = _first_fit(family, layout := apart.layout, sample, threads, apart)

    tuning_size = tuning_size or (groups, holdout.affordable_folds(sample, layout))
    folds, plans = holdout.folds(sample, tuning_size[1], rng), []
    settings = attrs.evolve(settings, family=start.family) if start else settings
    first = attrs.evolve(
        first,
        settings=_affordable(settings, layout),
        layout=layout,
        start=start,
        tuning_size=tuning_size,
    )
    if start and by_likelihood:
        plans.append(
            Search(attrs.evolve(first, layout=start.layout), folds, threads).by_likelihood()
        )
    if not (by_likelihood and _is_narrow(layout, sample)):
        start = start if _fits_shared(family, layout, design) else None
        plans.append(
            Search(_at_modes(attrs.evolve(first, start=start)), folds, threads).by_optimum()
        )
    return min(plans, key=lambda found: found.cost)


def with_split(plain: Plan, threads: Threads) -> Plan:
    """Return the plan made again with `splits`, if that splits anything and predicts as well."""
    settings, start, size = plain.settings, plain.start, plain.tuning_size
    if not (start and size and settings.refine):
        return plain
    sample = holdout.sample(plain.design, size[0], np.random.default_rng(settings.seed))
    if not between.split(start, plain.schema, holdout.thinned(start.layout.apply(sample)), threads):
        return plain
    found = plan(settings, plain.schema, plain.design, threads, size, splits=True)
    found = attrs.evolve(found, trees=plain.trees, folds=plain.folds, stages=plain.stages)
    return found if not plain.trees or found.cost < plain.cost else plain


def _fits_shared(family: Family, layout: Layout, design: Design) -> bool:
    """Whether the likelihood's loop is needed even if B is the paper's optimum."""
    return layout.has_shared(design) or family.needs_loop


def _at_modes(plan: Plan) -> Plan:
    family = attrs.evolve(plan.settings.family, at_mode=True)
    return attrs.evolve(plan, settings=attrs.evolve(plan.settings, family=family))


def _affordable(settings: Settings, layout: Layout) -> Settings:
    return attrs.evolve(settings, rank=affordable_rank(settings.rank, len(layout.varying)))


def _is_narrow(layout: Layout, sample: Design) -> bool:
    """Whether Z is small enough for the likelihood to factor a matrix for each task."""
    q = len(layout.varying)
    side = np.average(np.minimum(sample.sizes, q), weights=sample.sizes)
    return layout.is_dense and q <= DENSE_LIMIT and bool(side <= _LARGEST_SIDE)


def _first_fit(
    family: Family, layout: Layout, sample: Design, threads: Threads, near: Estimate | None = None
) -> Estimate:
    """Fit the sample by likelihood, with only the intercept varying if Z is too wide for that."""
    layout = layout if _is_narrow(layout, sample) else layout.only_intercept()
    few = holdout.thinned(layout.arranged(sample))
    passes, rounds = Local(chunks(few), threads), holdout.affordable_rounds(few, least=3)
    at = loop.first_fit(passes, near or Estimate.blank(family, layout, few), rounds)
    return loop.with_own_parameters(passes, at, COMMON)


def _pooled(plan: Plan, sample: Design, threads: Threads) -> Plan:
    """Return the plan for one group, or groups of one row, of which nothing can be held out."""
    settings, layout, family = plan.settings, plan.layout, plan.settings.family
    is_narrow = settings.refine and _is_narrow(layout, sample)
    if is_narrow and family.propagates and len(sample) > 1:
        # Predictions average over the prior, so the mean is fitted under it. Labels cannot tell how
        # wide it is, but counts and amounts can.
        if family.classifies:
            return attrs.evolve(plan, start=Estimate.blank(family, layout, sample))
        start = _first_fit(family, layout, sample, threads)
        settings = attrs.evolve(settings, family=start.family)
        return attrs.evolve(plan, settings=settings, start=start, prior=COMMON)
    start = Estimate.blank(family, layout.only_intercept(), sample, LEAST**2)
    if family.needs_loop:
        passes = Local(chunks(start.layout.arranged(sample)), threads)
        start = loop.maximize(passes, start, POOLED, start.prior.covariance, rounds=40)
        start = loop.with_own_parameters(passes, start, POOLED)
    is_needed = _fits_shared(family, layout, sample) or (settings.refine and family.likelihood)
    plan = attrs.evolve(
        plan,
        settings=attrs.evolve(_affordable(settings, layout), family=start.family),
        start=start if is_needed else None,
        prior=POOLED if settings.refine else AS_CERTIFIED,
        training_strength=settings.strength or 1e3,
    )
    return plan if is_narrow else _at_modes(plan)
