"""Solves the tasks, and returns the least squares that agree with the loss at their solutions."""

from collections.abc import Sequence

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.core.batch import dots
from lrl.core.compiled import vectorized
from lrl.mixed.conditioning import Posterior, rivals_by_conditioning
from lrl.mixed.design import Design
from lrl.mixed.families import Family
from lrl.mixed.priors import Prior
from lrl.mixed.rivals import rivals_by_solver
from lrl.training.shard import Shard

_GAP = 1e-4


@attrs.frozen(eq=False)
class Working:
    """Rows × heads scores at the tasks' solutions, and the curvatures and working targets there.

    Attributes:
        primal: The sum of the tasks' objectives. It is left at 0 for a quadratic loss.
        misses: The sum of the squared distances from score to target, likewise.
    """

    scores: Array
    curvature: Array
    targets: Array
    primal: float = 0.0
    misses: float = 0.0


@attrs.define(eq=False)
class Solves:
    """Solves the same rows again and again, each time from where it last ended."""

    shards: Sequence[Shard]
    departures: Array

    @classmethod
    def of(cls, tasks: Design, family: Family, before: "Solves | None" = None) -> "Solves":
        """Return one for these rows, which may have another Z than they had `before`."""
        shards = [] if family.quadratic or family.drift or family.has_sets else tasks.shards()
        if before is None:
            return cls(shards, np.zeros(tasks.Y.shape))
        for shard, old in zip(shards, before.shards, strict=True):
            shard.slopes = old.slopes
        return cls(shards, before.departures)

    def working(self, tasks: Design, family: Family, prior: Prior, smoothing: float) -> Working:
        """Return it for the rows with these offsets. A quadratic loss needs no solve."""
        start, Y = tasks.offsets + tasks.Z @ np.atleast_2d(prior.mean).T, tasks.Y
        if family.quadratic:
            return Working(start, np.full(Y.shape, family.bend), Y)
        if self.shards:
            scores, slopes, primal = self._by_solver(tasks, family, prior, start, smoothing)
        else:
            scores, slopes, primal = self._by_conditioning(tasks, family, prior, start)
        logits = family.logits(scores, tasks.sets)
        curvature = np.column_stack(
            [
                family.curvature(own, y, smoothing)
                if family.likelihood or self.shards
                else family.expansion(own, y)[1]
                for own, y in zip(logits.T, Y.T, strict=True)
            ]
        )
        curvature /= family.free_share(tasks.heads)
        misses = float(tasks.weights @ ((scores - Y) ** 2).sum(axis=1))
        return Working(scores, curvature, scores - slopes / curvature, primal, misses)

    def _by_solver(
        self, tasks: Design, family: Family, prior: Prior, start: Array, smoothing: float
    ) -> tuple[Array, Array, float]:
        if family.rivals:
            rivals_by_solver(tasks, family, prior, self.shards, _GAP, self.departures)
            return (scores := start + self.departures), *_at_optimum(tasks, family, start, scores)
        objective, B, primal = family.objective(prior.strength), prior.representation, 0.0
        scores, slopes = start.copy(), np.empty_like(start)
        for head, shard in enumerate(self.shards):
            shard.batch = attrs.evolve(shard.batch, offsets=tasks.offsets[:, head])
            duals = shard.solve(objective, B, _GAP, 0.0 if family.smooth else smoothing)
            own = B.times(shard.directions(prior.strength))
            scores[:, head] += dots(tasks.Z, tasks.starts, own)
            slopes[:, head], primal = shard.slopes, primal + float(shard.omega @ duals.primal)
        if family.smooth:
            flat = vectorized(family.working_loss, "derivative", scores.ravel(), tasks.Y.ravel())
            slopes = flat.reshape(scores.shape)
        return scores, slopes, primal

    def _by_conditioning(
        self, tasks: Design, family: Family, prior: Prior, start: Array
    ) -> tuple[Array, Array, float]:
        """Solve tasks whose rows are tied by a drift or in sets, of which no `DualSolver` knows."""
        heads = [Posterior.blank(mean, len(tasks), family) for mean in np.atleast_2d(prior.mean)]
        if family.rivals == "classes":
            rivals_by_conditioning(heads, tasks, family, prior, _GAP, self.departures)
            scores = start + self.departures
        else:
            found = [p.given(tasks, k, family, prior, 1e-2)[1] for k, p in enumerate(heads)]
            scores = np.column_stack(found)
        return scores, *_at_optimum(tasks, family, start, scores)


def _at_optimum(tasks: Design, family: Family, start: Array, scores: Array) -> tuple[Array, float]:
    """Return the slopes at the tasks' solutions, and the sum of their objectives."""
    pairs = zip(family.logits(scores, tasks.sets).T, tasks.Y.T, strict=True)
    slopes = np.column_stack([family.expansion(own, y)[0] for own, y in pairs])
    # There the prior's penalty is half the dual residuals times the fitted departures.
    penalties = -(slopes * (scores - start)).sum(axis=1) / 2
    losses = family.losses(scores, tasks.Y, tasks.sets, working=True)
    return slopes, float(tasks.weights @ (losses + penalties))
