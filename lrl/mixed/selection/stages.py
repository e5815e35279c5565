"""The plan of a whole fit: the linear one, and then each stage of trees that predicts better.

The first stage is a curve that all groups share. The second is the directions in which they differ.
"""

import attrs
import numpy as np

from lrl.core.arrays import Indices
from lrl.mixed import holdout
from lrl.mixed.choice import Stage
from lrl.mixed.design.layout import LEVELS
from lrl.mixed.design.rows import Design
from lrl.mixed.design.schema import Schema
from lrl.mixed.selection import planning
from lrl.mixed.selection.plan import Plan
from lrl.mixed.settings import Settings
from lrl.mixed.trees.booster import can_split
from lrl.mixed.trees.folds import UNSEEN, assign_folds
from lrl.mixed.trees.growing import Grower, Grown
from lrl.training.passes import Threads

# As shares of the held-out loss: what a stage must save, and what counts as no change.
_LEAST_GAIN, _HARMLESS = 0.002, 0.005
STAGES = (Stage("curve"), Stage("directions"))


def chosen(settings: Settings, schema: Schema, design: Design, threads: Threads) -> Plan:
    """Return the plan with each stage of trees that predicts held-out groups better.

    Trees are grown and compared with no feature split.
    """
    best = planning.plan(settings, schema, design, threads, splits=not settings.trees)
    if not settings.trees:
        return best
    stages, assigned = list(STAGES), assign_folds(design, np.random.default_rng(settings.seed))
    best = baseline = attrs.evolve(best, stages=STAGES)
    # Trees are grown with any overdispersion that the linear fit found.
    family = attrs.evolve(best.settings.family, at_mode=False)
    grower, count = grower_of(
        attrs.evolve(settings, family=family), schema, design, assigned, threads
    )
    sample, folds = grower.design, grower.folds
    if count and sample is not design:
        baseline = planning.plan(settings, schema, sample, threads)
    for k in range(count):
        if not (grown := grower.directions(best.trees) if k else grower.curve()):
            continue
        trees = grown.trees
        wider = schema.widened(sample.n_responses, trees.width - sample.n_responses)
        rows = trees.extended(sample, folds)
        found = planning.plan(settings, wider, rows, threads, baseline.tuning_size)
        if (gain := _gain(baseline, found, grown, sample, best.trees is None)) > 0:
            stages[k] = Stage(stages[k].name, grown.rounds, gain)
            best = baseline = attrs.evolve(found, trees=trees, folds=assigned, stages=tuple(stages))
    return planning.with_split(best, threads)


def grower_of(
    settings: Settings, schema: Schema, design: Design, assigned: Indices, threads: Threads
) -> tuple[Grower, int]:
    """Return that of the rows which have a fold, and how many stages they allow."""
    seen = np.flatnonzero(assigned != UNSEEN)
    sample, folds = design if len(seen) == len(assigned) else design.subset(seen), assigned[seen]
    grower = Grower(settings, schema, sample, folds, threads)
    if folds.min() == folds.max() or not can_split(grower.inputs):
        return grower, 0
    can_differ = len(sample) >= holdout.FOLDS and sample.sizes.max() > 1
    return grower, 1 + bool(can_differ and (schema.asked is None or schema.asked.any()))


def _gain(before: Plan, after: Plan, grown: Grown, design: Design, is_first: bool) -> float:
    """Return the share of the held-out groups' loss that a stage saves, or 0 if it is too small.

    One group that happens to suit the trees can lower the loss by chance, so the bar is higher with
    fewer groups. A curve's linear part was also fitted on those groups, which makes the first stage
    optimistic by about twice its coefficients over the number of rows (Akaike, 1974).
    """
    if before.tuning_size is None:
        return grown.gain
    optimism = is_first * 2 * np.sum(before.layout.blocks < LEVELS) / design.copies.sum()
    saved = (before.cost - after.cost) / max(abs(before.cost), 1e-300)
    if saved > _LEAST_GAIN + 0.5 / len(design) + optimism:
        return saved
    # Group-level features help groups with no rows, which these episodes never test.
    return grown.gain if grown.describes and saved > -_HARMLESS else 0.0
