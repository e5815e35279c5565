"""Adds rows to tasks' Gaussian posteriors, by Newton's method where the loss is not quadratic.

Earlier rows are only their evidence. That is all there is to know of them for a quadratic loss, and
for any other it is their expansion at the time when they were added.
"""

from collections.abc import Sequence
from typing import Self

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.core.batch import dots
from lrl.mixed.design import Design
from lrl.mixed.families import Classes, Family
from lrl.mixed.posterior import Evidence, beside, scaled_rows
from lrl.mixed.priors import Prior
from lrl.mixed.rivals import Rivals, solve_jointly
from lrl.mixed.time.drift import Track

_MOST_STEPS, _UNSETTLED = 100, 0.05


@attrs.frozen(eq=False)
class Posterior:
    """One head of some tasks. `track` is None unless they drift, and `short` did not settle."""

    coef: Array
    evidence: Evidence
    track: Track | None
    short: int = 0

    @classmethod
    def blank(cls, mean: Array, tasks: int, family: Family, is_dense: bool = True) -> Self:
        """Return tasks that have no rows yet."""
        track = Track.empty(tasks, len(mean)) if family.drift else None
        return cls(np.tile(mean, (tasks, 1)), Evidence.empty(tasks, len(mean), is_dense), track)

    def given(
        self,
        design: Design,
        head: int,
        family: Family,
        prior: Prior | None,
        tol: float = 1e-7,
        stiffness: Array | float = 1.0,
    ) -> tuple["Posterior", Array]:
        """Return the posterior after these rows, which are in time order, and the rows' scores."""
        scores = before = design.offsets[:, head] + dots(design.Z, design.starts, self.coef)
        # Reweighted least squares converges only linearly, and a rounded kink is no more exact.
        tol = tol if family.smooth else max(tol, 3e-3)
        for _ in range(_MOST_STEPS):
            at = family.logits(scores[:, None], design.sets)[:, 0] if family.has_sets else scores
            slopes, curvature = family.expansion(at, design.Y[:, head])
            curvature *= stiffness
            working = scores - slopes / curvature - before
            change, evidence, track, moves = self._least_squares(
                design, family, prior, working, curvature
            )
            step = before + moves - scores
            if family.quadratic or np.abs(step).max() < tol:
                break
            # A likelihood may flatten out, and a whole step from there overshoots.
            scores = scores + (step.clip(-1, 1) if family.likelihood else step)
        residuals = family.quadratic * evidence.residuals_after(change)
        evidence = Evidence.of(evidence.columns, residuals, evidence.starts)
        short = 0 if family.quadratic else len(np.unique(design.owners[np.abs(step) > _UNSETTLED]))
        return Posterior(self.coef + change, evidence, track, short), scores + step

    def _least_squares(
        self, design: Design, family: Family, prior: Prior | None, targets: Array, curvature: Array
    ) -> tuple[Array, Evidence, Track | None, Array]:
        """Return the coefficients' change, all evidence, the track, and how far the scores move."""
        Z, starts, track = design.Z, design.starts, self.track
        rows, information = beside(Z, targets), design.weights * curvature
        if track and family.drift:
            rows, track = track.through(family.drift, rows, information, design.times, starts)
        elif family.has_sets:
            rows = family.whitening(design, information) @ rows
        else:
            rows = scaled_rows(rows, np.sqrt(information))
        # The earlier rows and the prior balance at the old coefficients, so they pull no more.
        evidence, order = self.evidence.followed_by(Evidence(rows, starts))
        residuals = evidence.residuals * (order >= self.evidence.starts[-1])
        change = evidence.fit(residuals, prior) if prior else np.zeros_like(self.coef)
        moves = dots(Z, starts, change)
        if track and family.drift:
            track = track.moved(change)
            moves += track.levels(family.drift, design.times, starts)
        return change, evidence, track, moves


def rivals_by_conditioning(
    heads: Sequence[Posterior],
    design: Design,
    family: Family,
    prior: Prior | None,
    tol: float,
    departures: Array | None = None,
) -> Rivals:
    """Return those of further rows of these posteriors. Without a softmax there are none."""
    if not isinstance(family, Classes):
        return Rivals()
    linear = design.offsets + np.column_stack(
        [dots(design.Z, design.starts, p.coef) for p in heads]
    )
    start = linear.copy()
    for own, before in zip(start.T, heads, strict=True):
        if before.track and family.drift:
            own += before.track.levels(family.drift, design.times, design.starts)

    def solve(scores: Array, rivals: Array) -> Array:
        found = np.empty((2, *scores.shape))
        for head, before in enumerate(heads):
            slopes, curvature = family.expansion((scores + rivals)[:, head], design.Y[:, head])
            # A bounded working residual keeps the first steps from a far start within reach.
            curvature = np.maximum(curvature, np.abs(slopes) / 8)
            targets = (scores - linear)[:, head] - slopes / curvature
            moves = before._least_squares(design, family, prior, targets, curvature)[3]
            found[:, :, head] = moves, design.weights * curvature * (targets - moves)
        found[0] -= start - linear
        return found

    departures = np.zeros_like(start) if departures is None else departures
    return solve_jointly(design, family, start, solve, tol, departures)
