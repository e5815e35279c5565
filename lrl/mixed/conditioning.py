"""Adds rows to tasks' Gaussian posteriors, by Newton's method where the loss is not quadratic.

Earlier rows are only their evidence. That is all there is to know of them for a quadratic loss, and
for any other it is their expansion at the time when they were added.
"""

from typing import Self

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.core.batch import dots
from lrl.mixed.design import Design
from lrl.mixed.family import Family
from lrl.mixed.posterior import Evidence, beside, scaled_rows
from lrl.mixed.priors import Prior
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
        self, design: Design, head: int, family: Family, prior: Prior, tol: float = 1e-7
    ) -> tuple["Posterior", Array]:
        """Return the posterior after these rows, which are in time order, and the rows' scores."""
        Z, starts, y = design.Z, design.starts, design.Y[:, head]
        scores = before = design.offsets[:, head] + dots(Z, starts, self.coef)
        # Reweighted least squares converges only linearly, and a rounded kink is no more exact.
        tol = tol if family.smooth else max(tol, 3e-3)
        for _ in range(_MOST_STEPS):
            slopes, curvature = family.expansion(scores, y)
            rows = beside(Z, scores - slopes / curvature - before)
            information, track = design.weights * curvature, self.track
            if track and family.drift:
                rows, track = track.through(family.drift, rows, information, design.times, starts)
            else:
                rows = scaled_rows(rows, np.sqrt(information))
            # The earlier rows and the prior balance at the old coefficients, so they pull no more.
            evidence, order = self.evidence.followed_by(Evidence(rows, starts))
            change = evidence.fit(evidence.residuals * (order >= self.evidence.starts[-1]), prior)
            step = before + dots(Z, starts, change) - scores
            if track and family.drift:
                track = track.moved(change)
                step += track.levels(family.drift, design.times, starts)
            if family.quadratic or np.abs(step).max() < tol:
                break
            # A likelihood may flatten out, and a whole step from there overshoots.
            scores = scores + (step.clip(-1, 1) if family.likelihood else step)
        residuals = family.quadratic * evidence.residuals_after(change)
        evidence = Evidence.of(evidence.columns, residuals, evidence.starts)
        short = 0 if family.quadratic else len(np.unique(design.owners[np.abs(step) > _UNSETTLED]))
        return Posterior(self.coef + change, evidence, track, short), scores + step
