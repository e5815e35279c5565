"""The plan of a whole fit: the linear one, and then each stage of trees that predicts better.

The first stage is a curve that all groups share. The second is the directions in which they differ.
"""

import attrs
import numpy as np

from lrl.core.arrays import Indices
from lrl.mixed import holdout, planning
from lrl.mixed.design import Design
from lrl.mixed.layout import LEVELS
from lrl.mixed.plan import Plan
from lrl.mixed.schema import Schema
from lrl.mixed.settings import Settings
from lrl.mixed.trees.booster import can_split
from lrl.mixed.trees.columns import Trees
from lrl.mixed.trees.folds import UNSEEN, deal, rows_of
from lrl.mixed.trees.growing import Grower, Grown
from lrl.training.passes import Threads

# As shares of the held-out loss: what a stage must save, and what counts as no change.
_LEAST_GAIN, _HARMLESS = 0.002, 0.005


@attrs.frozen
class Stage:
    """What one stage of trees came to.

    Attributes:
        name: "curve" or "directions".
        rounds: The rounds of boosting that were kept, which is 0 if the stage was left out.
        gain: The share of the held-out loss that it saved, after the stages before it.
    """

    name: str
    rounds: int = 0
    gain: float = 0.0

    def __str__(self) -> str:
        if not self.rounds:
            return f"Trees for the {self.name}: left out, as no held-out rows showed a gain."
        gain = f"which cut the held-out loss by {self.gain:.1%}"
        return f"Trees for the {self.name}: {self.rounds} rounds, {gain}."


@attrs.frozen(eq=False)
class Planned:
    """A plan, with the settings, schema and rows that go with it.

    Attributes:
        design: With trees it holds the rows that they were grown on, and their out-of-fold columns.
        folds: The fold of each row of the design that was given.
    """

    settings: Settings
    plan: Plan
    schema: Schema
    design: Design
    trees: Trees | None = None
    folds: Indices | None = None
    stages: tuple[Stage, ...] = ()


def plan(settings: Settings, schema: Schema, design: Design, threads: Threads) -> Planned:
    """Return the plan that predicts best, with trees if the settings allow them."""
    best = Planned(*planning.plan(settings, schema, design, threads), schema, design)
    if not settings.trees:
        return best
    stages = [Stage("curve"), Stage("directions")]
    dealt = deal(design, np.random.default_rng(settings.seed))
    seen = np.flatnonzero(dealt != UNSEEN)
    sample, folds = design if len(seen) == len(dealt) else rows_of(design, seen), dealt[seen]
    grower = Grower(settings, schema, sample, folds, threads)
    if folds.min() == folds.max() or not can_split(grower.inputs):
        return attrs.evolve(best, stages=tuple(stages))
    rival = best.plan if sample is design else planning.plan(settings, schema, sample, threads)[1]
    can_differ = len(sample) >= holdout.FOLDS and sample.sizes.max() > 1
    can_differ &= schema.asked is None or schema.asked.any()
    for k in range(1 + can_differ):
        if not (grown := grower.directions(best.trees) if k else grower.curve()):
            continue
        trees = grown.trees
        wider = schema.with_trees(sample.heads, trees.width - sample.heads)
        rows = trees.extended(sample, folds)
        found = planning.plan(settings, wider, rows, threads, rival.effort)
        if (gain := _gain(rival, found[1], grown, sample, best.trees is None)) > 0:
            best, rival = Planned(*found, wider, rows, trees, dealt), found[1]
            stages[k] = Stage(stages[k].name, grown.rounds, gain)
    return attrs.evolve(best, stages=tuple(stages))


def _gain(before: Plan, after: Plan, grown: Grown, design: Design, is_first: bool) -> float:
    """Return the share of the held-out groups' loss that a stage saves, or 0 if it is too small.

    A group that happens to suit the trees can save some of its own share of the loss, so fewer
    groups must show more. And a curve's linear part was fitted on those groups too, which flatters
    the first stage by about twice its coefficients over the number of rows (Akaike, 1974).
    """
    if before.effort is None:
        return grown.gain
    flattery = is_first * 2 * np.sum(before.layout.blocks < LEVELS) / design.copies.sum()
    saved = (before.cost - after.cost) / max(abs(before.cost), 1e-300)
    if saved > _LEAST_GAIN + 0.5 / len(design) + flattery:
        return saved
    # A description helps a group that has no rows, and every held-out group is given some.
    return grown.gain if grown.describes and saved > -_HARMLESS else 0.0
