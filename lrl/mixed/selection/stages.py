"""The plan of a whole fit: the linear one, and then each stage of trees that predicts better.

The first stage is a curve that all groups share. The second is the directions in which they differ.
"""

import attrs
import numpy as np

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


def plans(
    settings: Settings, schema: Schema, design: Design, threads: Threads, most: int = 2
) -> list[Plan]:
    """Return the linear plan, and then each with more trees that predicts held-out groups better.

    Only the first `most` stages are tried. Trees are grown and compared with no feature split.
    """
    best = planning.plan(settings, schema, design, threads, splits=not settings.trees)
    if not settings.trees:
        return [best]
    stages = [Stage("curve"), Stage("directions")]
    kept = [best := attrs.evolve(best, stages=tuple(stages))]
    assigned = assign_folds(design, np.random.default_rng(settings.seed))
    seen = np.flatnonzero(assigned != UNSEEN)
    sample, folds = design if len(seen) == len(assigned) else design.subset(seen), assigned[seen]
    # Trees are grown with any overdispersion that the linear fit found, but without its drift.
    family = attrs.evolve(best.settings.family, drift=None, at_mode=False)
    grower = Grower(attrs.evolve(settings, family=family), schema, sample, folds, threads)
    if folds.min() == folds.max() or not can_split(grower.inputs):
        return kept
    baseline = best if sample is design else planning.plan(settings, schema, sample, threads)
    can_differ = len(sample) >= holdout.FOLDS and sample.sizes.max() > 1
    can_differ &= schema.asked is None or schema.asked.any()
    for k in range(min(1 + can_differ, most)):
        if not (grown := grower.directions(best.trees) if k else grower.curve()):
            continue
        trees = grown.trees
        wider = schema.with_trees(sample.n_responses, trees.width - sample.n_responses)
        rows = trees.extended(sample, folds)
        found = planning.plan(settings, wider, rows, threads, baseline.tuning_size)
        if (gain := _gain(baseline, found, grown, sample, best.trees is None)) > 0:
            stages[k] = Stage(stages[k].name, grown.rounds, gain)
            best = baseline = attrs.evolve(found, trees=trees, folds=assigned, stages=tuple(stages))
            kept.append(best)
    return kept


def chosen(
    settings: Settings, schema: Schema, design: Design, threads: Threads, most: int = 2
) -> Plan:
    """Return the last of `plans`, with features split where that is called for."""
    found = plans(settings, schema, design, threads, most)[-1]
    return planning.with_split(found, threads) if settings.trees else found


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
