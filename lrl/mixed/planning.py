"""From encoded rows to a `Plan`: lay the features out, fit a sample, and search on its folds."""

import math

import attrs
import numpy as np

from lrl.core.arrays import DENSE_LIMIT
from lrl.core.errors import InputError
from lrl.mixed import holdout, interactions, likelihood, screening
from lrl.mixed.calibration import AS_IS
from lrl.mixed.chunks import chunks
from lrl.mixed.design import Design
from lrl.mixed.expansion import Estimate
from lrl.mixed.layout import Layout
from lrl.mixed.plan import Effort, Loop, Plan
from lrl.mixed.priors import AS_CERTIFIED, LEAST, POOLED
from lrl.mixed.schema import Schema
from lrl.mixed.selection import Search
from lrl.mixed.settings import Settings
from lrl.mixed.time.estimation import fit_drift, stand_in
from lrl.training.census import affordable_rank
from lrl.training.passes import Local, Threads

# The likelihood factors a matrix a task, whose side is the lesser of its rows and Z's columns.
_LARGEST_SIDE = 256


def plan(
    settings: Settings,
    schema: Schema,
    design: Design,
    threads: Threads,
    effort: Effort | None = None,
) -> tuple[Settings, Plan]:
    """Return the settings with any drift and an affordable rank, and the plan that predicts best.

    Given another plan's `effort`, it holds out the same rows, so that their costs can be compared.
    """
    rng = np.random.default_rng(settings.seed)
    groups = effort.groups if effort else holdout.affordable_groups(design)
    sample = holdout.sample(design, groups, rng)
    layout = schema.settled or screening.lay_out(schema, design, sample)
    sample = attrs.evolve(sample, X=(X := layout.rebased(sample.X)), Z=X)
    if settings.timed and not (schema.settled and settings.family.drift):
        settings = _with_drift(settings.drifting(None), layout, sample, threads)
    family = settings.family
    if not holdout.can_hold_out(design):
        return _affordable(settings, layout), _pooled(settings, layout, design)

    likely, start = settings.refine and family.likelihood, None
    if likely or layout.has_shared(design):
        start = _first_fit(settings, layout, sample, threads)
    if start and schema.asked is None and not (schema.settled or family.drift):
        wider = interactions.widened(layout, design, start.layout.arranged(sample), start)
        if wider is not layout and _is_narrow(wider, sample):
            start = _first_fit(settings, wider, sample, threads)
        layout = wider

    effort = effort or Effort(groups, holdout.affordable_folds(sample, layout))
    folds = holdout.folds(sample, effort.folds, rng)
    settings, plans = _affordable(settings, layout), []
    if start and likely and (start.layout is layout or not schema.settled):
        search = Search(settings, start.layout, start, folds, threads)
        plans.append(search.by_likelihood(schema.idle_within(start.layout)))
    if not (likely and _is_narrow(layout, sample)):
        start = start if layout.has_shared(design) else None
        plans.append(Search(settings, layout, start, folds, threads).by_optimum())
    return settings, attrs.evolve(min(plans, key=lambda found: found.cost), effort=effort)


def _affordable(settings: Settings, layout: Layout) -> Settings:
    return attrs.evolve(settings, rank=affordable_rank(settings.rank, len(layout.varying)))


def _is_narrow(layout: Layout, sample: Design) -> bool:
    q = len(layout.varying)
    side = np.average(np.minimum(sample.sizes, q), weights=sample.sizes)
    return layout.is_dense and q <= DENSE_LIMIT and bool(side <= _LARGEST_SIDE)


def _first_fit(settings: Settings, layout: Layout, sample: Design, threads: Threads) -> Estimate:
    """Fit the sample by likelihood, with only the intercept varying if Z is too wide for that."""
    layout = layout if _is_narrow(layout, sample) else layout.only_intercept()
    few = holdout.thinned(layout.arranged(sample))
    rounds = holdout.affordable_rounds(few, least=3)
    return likelihood.first_fit(Local(chunks(few), threads), settings.family, layout, few, rounds)


def _with_drift(settings: Settings, layout: Layout, sample: Design, threads: Threads) -> Settings:
    if not layout.is_dense or len(layout.varying) > DENSE_LIMIT:
        raise InputError(
            f"The effects of {len(layout.varying) - 1:,} encoded features would differ by task, "
            "which is too many to follow through time. Name fewer in varying=, or leave out time=."
        )
    family = stand_in(settings.family)
    at = _first_fit(attrs.evolve(settings, family=family), layout, sample, threads)
    few = holdout.thinned(at.layout.arranged(sample))
    return settings.drifting(fit_drift(at, settings.family, few, threads))


def _pooled(settings: Settings, layout: Layout, design: Design) -> Plan:
    """Return the plan for one group, or groups of one row, where the data show only the mean."""
    needed = layout.has_shared(design) or (settings.refine and settings.family.likelihood)
    start = likelihood.start(settings.family, layout.only_intercept(), design, LEAST**2)
    # This mean already averages over the groups, so undo the moderation for the prior's variance.
    averaged = settings.refine and len(design) > 1
    return Plan(
        layout=layout,
        loop=Loop(start, POOLED) if needed else None,
        prior=POOLED if settings.refine else AS_CERTIFIED,
        training_strength=settings.strength or 1e3,
        calibration=(math.sqrt(1 + math.pi / 8), 0.0) if averaged else AS_IS,
    )
