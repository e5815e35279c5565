"""How a model predicts that came from a file of format 1 or 2.

Such a model was fitted at its groups' modes, and its effects are right only with the calibration
that was stored beside them. No fit makes one, and these rules must never change.
"""

import attrs
import numpy as np

from lrl.core.arrays import Array, Indices, Matrix
from lrl.mixed.design.schema import Mask
from lrl.mixed.families import Classes, Labels, Linked
from lrl.mixed.families.base import NO_SETS
from lrl.mixed.groups.predictor import Predictor
from lrl.mixed.groups.uncertainty import ScoreVariance

_H = 1e-3


@attrs.frozen(eq=False)
class Modal:
    """The stored calibration.

    Attributes:
        known: For a classifier, the slope and the shift of a known group's scores. Under a link,
            the share of the correction that it gets, and 0.
        unknown: Likewise, for a group that has no rows.
        pooled: The responses × features of a classifier's pooled model, if that scores new groups.
        noise: The unit of the variances that a link's corrections come from.
        offset: The offset at which they are computed.
    """

    known: tuple[float, float]
    unknown: tuple[float, float]
    pooled: Array | None = None
    noise: float = 1.0
    offset: float = 0.0

    def decisions(
        self,
        predictor: Predictor,
        scores: Array,
        variances: Array,
        parts: ScoreVariance,
        X: Matrix,
        codes: Indices,
        offsets: Array | float,
        is_unknown: Mask,
    ) -> Array:
        """Return what `Family.decisions` would. `parts` are those of the first response."""
        family, X = predictor.family, predictor.layout.rebased(X)
        slopes, shifts = np.where(is_unknown[:, :, None], self.unknown, self.known).transpose(
            2, 0, 1
        )
        if isinstance(family, Linked):
            typical = (scores - offsets + self.offset)[:, 0]
            stationary = (family.drift and family.drift.variance) or np.inf
            reverted = np.minimum(parts.drifting**2 / stationary, parts.drifting)
            whole = self._correction(
                family, typical, parts.random - parts.own + reverted, parts.own
            )
            unseen = predictor.shared.unknown_levels(predictor.layout, X, codes)
            of_levels = np.minimum(self._correction(family, typical, unseen, 0.0), whole)
            of_levels *= predictor.shared.has_levels
            return scores + slopes * whole[:, None] + (1 - slopes) * of_levels[:, None]  # type: ignore[no-any-return]
        if not isinstance(family, Labels):
            return scores
        if isinstance(family, Classes):
            chances = family.probabilities(scores, NO_SETS)
            variances = (chances * variances).sum(axis=1, keepdims=True)
            scores = scores - scores.mean(axis=1, keepdims=True)
        if family.smooth and not family.has_sets:
            scores = scores / np.sqrt(1 + np.pi / 8 * variances)
        if self.pooled is not None:
            scores = np.where(is_unknown, X @ self.pooled.T, scores)
        return family.decisions(slopes * scores + shifts, 0 * scores, NO_SETS, 1.0)

    def _correction(
        self, family: Linked, scores: Array, unobserved: Array, own: Array | float
    ) -> Array:
        """Return the second-order terms of the link and of the loss's skew."""
        below, at, above = (family.means(scores + h) for h in (-_H, 0.0, _H))
        convexity = (above - 2 * at + below) / np.maximum(_H * (above - below) / 2, 1e-300)
        less, more = (family.expansion(scores + h, at)[1] for h in (-_H, _H))
        terms = convexity * unobserved + (convexity - np.log(more / less) / (2 * _H)) * own
        return np.nan_to_num(self.noise * terms / 2).clip(-2, 2)
