"""From encoded rows to a `Plan`: lay the features out, fit a sample, and search on its folds."""

import math

import attrs
import numpy as np

from lrl.core.arrays import DENSE_LIMIT
from lrl.core.errors import InputError
from lrl.mixed import loop as likelihood
from lrl.mixed import overdispersion
from lrl.mixed.calibration import AS_IS
from lrl.mixed.design import screening
from lrl.mixed.design.chunks import chunks
from lrl.mixed.design.layout import Layout
from lrl.mixed.design.rows import Design
from lrl.mixed.design.schema import Schema
from lrl.mixed.families import Counts, Family, Softmax
from lrl.mixed.gaussian.priors import AS_CERTIFIED, COMMON, LEAST, POOLED
from lrl.mixed.gaussian.system import Estimate
from lrl.mixed.selection import holdout, interactions
from lrl.mixed.selection.drift import fit_drift, surrogate
from lrl.mixed.selection.plan import Loop, Plan, TuningSize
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
    tuning_size: TuningSize | None = None,
) -> tuple[Settings, Plan]:
    """Return the settings with any drift and an affordable rank, and the plan that predicts best.

    Given another plan's `tuning_size`, it holds out the same rows, so that their costs can be
    compared.
    """
    rng = np.random.default_rng(settings.seed)
    groups = tuning_size.groups if tuning_size else holdout.affordable_groups(design)
    sample = holdout.sample(design, groups, rng)
    layout = schema.settled or screening.lay_out(schema, design, sample)
    sample = attrs.evolve(sample, X=(X := layout.rebased(sample.X)), Z=X)
    if settings.timed and not (schema.settled and settings.family.drift):
        settings = _with_drift(settings.drifting(None), layout, sample, threads)
    family = settings.family
    if family.has_sets:
        _check_width(layout, "compare within choice sets. Name fewer in varying=.")
    if not holdout.can_hold_out(design):
        return _pooled(_affordable(settings, layout), layout, sample, threads)

    by_likelihood, start = settings.refine and family.likelihood, None
    if by_likelihood or _fits_shared(family, layout, design):
        start = _first_fit(settings, layout, sample, threads)
    if start and schema.asked is None and not (schema.settled or family.drift):
        wider = interactions.widened(layout, design, start.layout.arranged(sample), start)
        if wider is not layout and _is_narrow(wider, sample):
            start = _first_fit(settings, wider, sample, threads)
        layout = wider if wider.is_dense or not family.has_sets else layout
    settings = attrs.evolve(settings, family=start.family) if start else settings

    tuning_size = tuning_size or TuningSize(groups, holdout.affordable_folds(sample, layout))
    folds = holdout.folds(sample, tuning_size.folds, rng)
    settings, plans = _affordable(settings, layout), []
    if start and by_likelihood and (start.layout is layout or not schema.settled):
        search = Search(settings, start.layout, start, folds, threads)
        plans.append(search.by_likelihood(schema.null_space_within(start.layout)))
    if not (by_likelihood and _is_narrow(layout, sample)):
        start = start if _fits_shared(family, layout, design) else None
        plans.append(Search(settings, layout, start, folds, threads).by_optimum())
    return settings, attrs.evolve(min(plans, key=lambda found: found.cost), tuning_size=tuning_size)


def _fits_shared(family: Family, layout: Layout, design: Design) -> bool:
    """Whether the likelihood's loop is needed even if B is the paper's optimum."""
    return layout.has_shared(design) or isinstance(family, Softmax | Counts)


def _check_width(layout: Layout, purpose: str) -> None:
    if not layout.is_dense or len(layout.varying) > DENSE_LIMIT:
        raise InputError(
            f"The effects of {len(layout.varying) - 1:,} encoded features would differ by task, "
            f"which is too many to {purpose}"
        )


def _affordable(settings: Settings, layout: Layout) -> Settings:
    return attrs.evolve(settings, rank=affordable_rank(settings.rank, len(layout.varying)))


def _is_narrow(layout: Layout, sample: Design) -> bool:
    """Whether Z is small enough for the likelihood to factor a matrix for each task."""
    q = len(layout.varying)
    side = np.average(np.minimum(sample.sizes, q), weights=sample.sizes)
    return layout.is_dense and q <= DENSE_LIMIT and bool(side <= _LARGEST_SIDE)


def _first_fit(settings: Settings, layout: Layout, sample: Design, threads: Threads) -> Estimate:
    """Fit the sample by likelihood, with only the intercept varying if Z is too wide for that."""
    layout = layout if _is_narrow(layout, sample) else layout.only_intercept()
    few = holdout.thinned(layout.arranged(sample))
    rounds = holdout.affordable_rounds(few, least=3)
    passes = Local(chunks(few), threads)
    at = likelihood.first_fit(passes, settings.family, layout, few, rounds)
    return overdispersion.fitted(passes, at, few, COMMON)


def _with_drift(settings: Settings, layout: Layout, sample: Design, threads: Threads) -> Settings:
    _check_width(layout, "follow through time. Name fewer in varying=, or leave out time=.")
    family = surrogate(settings.family)
    at = _first_fit(attrs.evolve(settings, family=family), layout, sample, threads)
    few = holdout.thinned(at.layout.arranged(sample))
    return settings.drifting(fit_drift(at, settings.family, few, threads))


def _pooled(
    settings: Settings, layout: Layout, sample: Design, threads: Threads
) -> tuple[Settings, Plan]:
    """Return the plan for one group, or groups of one row. Only the mean is then identifiable."""
    family = settings.family
    needed = _fits_shared(family, layout, sample) or (settings.refine and family.likelihood)
    start = likelihood.start(family, layout.only_intercept(), sample, LEAST**2)
    if isinstance(family, Counts):
        passes = Local(chunks(rows := start.layout.arranged(sample)), threads)
        start = likelihood.maximize(passes, start, POOLED, start.prior.covariance, rounds=40)
        start = overdispersion.fitted(passes, start, rows, POOLED)
    # This mean already averages over the groups, so undo the moderation for the prior's variance.
    averaged = settings.refine and len(sample) > 1 and family.moderates
    return attrs.evolve(settings, family=start.family), Plan(
        layout=layout,
        loop=Loop(start, POOLED) if needed else None,
        prior=POOLED if settings.refine else AS_CERTIFIED,
        training_strength=settings.strength or 1e3,
        calibration=(math.sqrt(1 + math.pi / 8), 0.0) if averaged else AS_IS,
    )
