"""Tasks at their modes, as the `DualSolver` finds them.

It serves a loss that is no likelihood, a Z too wide to factor, and `refine=False`. Series, choice
sets and further rows of a known group are solved through their sites instead.
"""

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.core.batch import dots
from lrl.mixed.design.rows import Design
from lrl.mixed.families.base import NO_SETS, Family
from lrl.mixed.gaussian.priors import Prior
from lrl.training.shard import Shard

_MOST_SWEEPS = 60


@attrs.frozen(eq=False)
class Modes:
    """The tasks' solutions.

    Attributes:
        departures: responses × groups × columns of Z, from the prior's mean.
        scores: responses × rows.
        slopes: Those of the loss, which at a kink are the duals'.
        shards: They hold the duals, from which a later solve may start.
        unconverged: The number of tasks on which the solver did not reach its tolerance.
    """

    departures: Array
    scores: Array
    slopes: Array
    shards: list[Shard]
    unconverged: int

    @classmethod
    def of(
        cls,
        tasks: Design,
        family: Family,
        prior: Prior,
        gap: float,
        smoothing: float = 0.0,
        near: "Modes | None" = None,
    ) -> "Modes":
        """Solve each task, perhaps from a solution for the same rows.

        Given the others' scores, a softmax's class is a logistic regression against the rest. So
        its classes are solved again and again.
        """
        objective, B = family.objective(prior.strength), prior.representation
        shards, start = tasks.shards(), tasks.offsets.T + (tasks.Z @ np.atleast_2d(prior.mean).T).T
        for shard, old in zip(shards, near.shards if near else (), strict=False):
            shard.slopes = old.slopes
        others = near.scores if near else start
        for _ in range(_MOST_SWEEPS):
            offsets, unconverged = tasks.offsets + family.logits(others.T, NO_SETS) - others.T, 0
            for shard, own in zip(shards, offsets.T, strict=True):
                shard.batch = attrs.evolve(shard.batch, offsets=own)
                duals = shard.solve(objective, B, gap, smoothing)
                # Targets have unit scale. Near an exact fit, a relative gap is only rounding.
                unconverged += int(np.sum(~duals.converged & ~(duals.primal - duals.dual < 1e-9)))
            departures = np.array([B.times(shard.directions(prior.strength)) for shard in shards])
            departures -= departures.mean(axis=0) if family.is_tied else 0.0
            scores = start + [dots(tasks.Z, tasks.starts, own) for own in departures]
            if not family.is_tied or np.abs(scores - others).max() < 10 * np.sqrt(gap):
                break
            others = others + 0.6 * (scores - others)
        slopes = np.array([shard.slopes for shard in shards])
        return cls(departures, scores, slopes, shards, unconverged)
