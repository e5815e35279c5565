"""Updates tasks' Gaussian posteriors with further rows, by Newton's method.

Earlier rows enter only through their sufficient statistics. For a quadratic loss that is exact. For
any other, the statistics are the loss's quadratic expansion when those rows were added.
"""

from collections.abc import Sequence
from typing import Self

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.core.batch import dots
from lrl.mixed.design.rows import Design
from lrl.mixed.families import Classes, Family
from lrl.mixed.gaussian.priors import Prior
from lrl.mixed.gaussian.statistics import SufficientStatistics, beside, scaled_rows
from lrl.mixed.multinomial import OtherClasses, solve_jointly
from lrl.mixed.time.drift import Track

_MOST_STEPS, _UNSETTLED = 100, 0.05


@attrs.frozen(eq=False)
class Posterior:
    """The posterior of one response of some groups.

    `track` is None unless they drift. `unconverged` counts those on which Newton's method failed.
    """

    coef: Array
    statistics: SufficientStatistics
    track: Track | None
    unconverged: int = 0

    @classmethod
    def blank(cls, mean: Array, tasks: int, family: Family, is_dense: bool = True) -> Self:
        """Return tasks that have no rows yet."""
        track = Track.empty(tasks, len(mean)) if family.drift else None
        return cls(
            np.tile(mean, (tasks, 1)), SufficientStatistics.empty(tasks, len(mean), is_dense), track
        )

    def given(
        self,
        design: Design,
        response: int,
        family: Family,
        prior: Prior | None,
        tol: float = 1e-7,
        curvature_scale: Array | float = 1.0,
    ) -> tuple["Posterior", Array]:
        """Return the posterior after these rows, which are in time order, and the rows' scores."""
        scores = before = design.offsets[:, response] + dots(design.Z, design.starts, self.coef)
        # Reweighted least squares converges only linearly, and a rounded kink is no more exact.
        tol = tol if family.smooth else max(tol, 3e-3)
        for _ in range(_MOST_STEPS):
            at = family.logits(scores[:, None], design.sets)[:, 0] if family.has_sets else scores
            slopes, curvature = family.expansion(at, design.Y[:, response])
            curvature *= curvature_scale
            working = scores - slopes / curvature - before
            change, statistics, track, moves = self._least_squares(
                design, family, prior, working, curvature
            )
            step = before + moves - scores
            if family.quadratic or np.abs(step).max() < tol:
                break
            # Where a likelihood is nearly flat a full Newton step overshoots, so it is clipped.
            scores = scores + (step.clip(-1, 1) if family.likelihood else step)
        residuals = family.quadratic * statistics.residuals_after(change)
        statistics = SufficientStatistics.of(statistics.columns, residuals, statistics.starts)
        unconverged = (
            0 if family.quadratic else len(np.unique(design.owners[np.abs(step) > _UNSETTLED]))
        )
        return Posterior(self.coef + change, statistics, track, unconverged), scores + step

    def _least_squares(
        self, design: Design, family: Family, prior: Prior | None, targets: Array, curvature: Array
    ) -> tuple[Array, SufficientStatistics, Track | None, Array]:
        """Take one weighted least-squares step. With no `prior` the coefficients do not move.

        Return their change, the statistics of all rows, the track, and the change of the scores.
        """
        Z, starts, track = design.Z, design.starts, self.track
        rows, information = beside(Z, targets), design.weights * curvature
        if track and family.drift:
            rows, track = track.through(family.drift, rows, information, design.times, starts)
        elif family.has_sets:
            rows = family.whitening(design, information) @ rows
        else:
            rows = scaled_rows(rows, np.sqrt(information))
        # At the old coefficients the gradients of the earlier rows and of the prior cancel, so only
        # the new rows' residuals count.
        statistics, order = self.statistics.followed_by(SufficientStatistics(rows, starts))
        residuals = statistics.residuals * (order >= self.statistics.starts[-1])
        change = statistics.fit(residuals, prior) if prior else np.zeros_like(self.coef)
        moves = dots(Z, starts, change)
        if track and family.drift:
            track = track.moved(change)
            moves += track.levels(family.drift, design.times, starts)
        return change, statistics, track, moves


def update_classes(
    responses: Sequence[Posterior],
    design: Design,
    family: Family,
    prior: Prior | None,
    tol: float,
    departures: Array | None = None,
) -> OtherClasses:
    """Solve a softmax's classes jointly on further rows of these posteriors.

    For any other family there is nothing to solve, and the result changes no response.
    """
    if not isinstance(family, Classes):
        return OtherClasses()
    linear = design.offsets + np.column_stack(
        [dots(design.Z, design.starts, p.coef) for p in responses]
    )
    start = linear.copy()
    for own, before in zip(start.T, responses, strict=True):
        if before.track and family.drift:
            own += before.track.levels(family.drift, design.times, design.starts)

    def solve(scores: Array, logit_offsets: Array) -> Array:
        found = np.empty((2, *scores.shape))
        for response, before in enumerate(responses):
            slopes, curvature = family.expansion(
                (scores + logit_offsets)[:, response], design.Y[:, response]
            )
            # Bound the working residual, or the first steps from a poor start would overshoot.
            curvature = np.maximum(curvature, np.abs(slopes) / 8)
            targets = (scores - linear)[:, response] - slopes / curvature
            moves = before._least_squares(design, family, prior, targets, curvature)[3]
            found[:, :, response] = moves, design.weights * curvature * (targets - moves)
        found[0] -= start - linear
        return found

    departures = np.zeros_like(start) if departures is None else departures
    return solve_jointly(design, family, start, solve, tol, departures)
