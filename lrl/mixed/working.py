"""Solves the tasks, and returns the working responses of iteratively reweighted least squares."""

from collections.abc import Sequence

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.core.batch import dots
from lrl.core.compiled import vectorized
from lrl.mixed.design.rows import Design
from lrl.mixed.families import Family
from lrl.mixed.gaussian.priors import Prior
from lrl.mixed.groups.solving import Posterior, update_classes
from lrl.mixed.multinomial import solve_classes
from lrl.training.shard import Shard

_GAP = 1e-4


@attrs.frozen(eq=False)
class WorkingModel:
    """The least-squares problem that matches the loss at the tasks' solutions.

    `scores`, `curvature` and the working `targets` are rows × responses.

    Attributes:
        primal: The sum of the tasks' objectives. It is left at 0 for a quadratic loss.
        squared_errors: The weighted sum of (score − target)². It too is 0 for a quadratic loss.
    """

    scores: Array
    curvature: Array
    targets: Array
    primal: float = 0.0
    squared_errors: float = 0.0


@attrs.define(eq=False)
class WarmSolver:
    """Solves the same rows repeatedly, starting each time from the last solution."""

    shards: Sequence[Shard]
    departures: Array

    @classmethod
    def of(cls, tasks: Design, family: Family, before: "WarmSolver | None" = None) -> "WarmSolver":
        """Return a solver for these rows. `before` is an earlier one, whose Z may have differed."""
        shards = [] if family.quadratic or family.drift or family.has_sets else tasks.shards()
        if before is None:
            return cls(shards, np.zeros(tasks.Y.shape))
        for shard, old in zip(shards, before.shards, strict=True):
            shard.slopes = old.slopes
        return cls(shards, before.departures)

    def working(
        self, tasks: Design, family: Family, prior: Prior, smoothing: float
    ) -> WorkingModel:
        """Return the working model at the tasks' solutions. A quadratic loss needs no solve."""
        start, Y = tasks.offsets + tasks.Z @ np.atleast_2d(prior.mean).T, tasks.Y
        if family.quadratic:
            return WorkingModel(start, np.full(Y.shape, family.constant_curvature), Y)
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
        curvature /= family.free_share(tasks.n_responses)
        squared_errors = float(tasks.weights @ ((scores - Y) ** 2).sum(axis=1))
        return WorkingModel(scores, curvature, scores - slopes / curvature, primal, squared_errors)

    def _by_solver(
        self, tasks: Design, family: Family, prior: Prior, start: Array, smoothing: float
    ) -> tuple[Array, Array, float]:
        if family.softmax_over:
            solve_classes(tasks, family, prior, self.shards, _GAP, self.departures)
            return (scores := start + self.departures), *_at_optimum(tasks, family, start, scores)
        objective, B, primal = family.objective(prior.strength), prior.representation, 0.0
        scores, slopes = start.copy(), np.empty_like(start)
        for response, shard in enumerate(self.shards):
            shard.batch = attrs.evolve(shard.batch, offsets=tasks.offsets[:, response])
            duals = shard.solve(objective, B, _GAP, 0.0 if family.smooth else smoothing)
            own = B.times(shard.directions(prior.strength))
            scores[:, response] += dots(tasks.Z, tasks.starts, own)
            slopes[:, response], primal = shard.slopes, primal + float(shard.omega @ duals.primal)
        if family.smooth:
            flat = vectorized(family.working_loss, "derivative", scores.ravel(), tasks.Y.ravel())
            slopes = flat.reshape(scores.shape)
        return scores, slopes, primal

    def _by_conditioning(
        self, tasks: Design, family: Family, prior: Prior, start: Array
    ) -> tuple[Array, Array, float]:
        """Solve tasks whose rows are coupled by a drift or by sets, which no `DualSolver` can."""
        responses = [
            Posterior.blank(mean, len(tasks), family) for mean in np.atleast_2d(prior.mean)
        ]
        if family.softmax_over == "classes":
            update_classes(responses, tasks, family, prior, _GAP, self.departures)
            scores = start + self.departures
        else:
            found = [p.given(tasks, k, family, prior, 1e-2)[1] for k, p in enumerate(responses)]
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
