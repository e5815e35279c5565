"""A generalised linear model: a link from the score to the mean, and a variance for each mean."""

from typing import cast

import attrs
import numpy as np

from lrl.core.arrays import Array
from lrl.core.protocols import LinkedLoss
from lrl.mixed.families.base import NO_SETS, Family

# The largest size of a score. Under a log link it allows means from 10⁻⁴³ to 10⁴³.
_LARGEST_SCORE = 100.0
# The largest correction of a score. A larger one would depend on the normal's far tail.
_MOST_CORRECTION = 2.0
_H = 1e-3


@attrs.frozen
class LinkCalibration:
    """The calibration of a linked family's predictions.

    Attributes:
        known: The multiple of `Linked.corrections` that a known group gets. It is below 1 where
            groups are so sparse that the fitted intercept already includes part of the correction.
        unknown: Likewise, for a group that has no rows.
        dispersion: The multiple of the variance function that is a target's variance.
        excess: The variance of a further shock to each row's score.
        offset: The offset of a typical row. Corrections are computed there, so that they do not
            depend on the exposure.
    """

    known: float = 0.0
    unknown: float = 0.0
    dispersion: float = 1.0
    excess: float = 0.0
    offset: float = 0.0


@attrs.frozen
class Linked(Family):
    """The family of a `LinkedLoss`. Its targets are never rescaled."""

    @property
    def has_log_link(self) -> bool:
        scores = np.array([-1.0, 0.5, 2.0])
        return np.allclose(self.means(scores), np.exp(scores))

    def means(self, scores: Array) -> Array:
        return cast(LinkedLoss, self.loss).inverse_link(scores)

    def link(self, means: Array | float) -> Array:
        """Return the scores that have these means, by bisection."""
        scores = np.zeros(np.shape(means))
        for step in _LARGEST_SCORE / 2.0 ** np.arange(1, 54):
            scores += np.where(self.means(scores) < means, step, -step)
        return scores

    def curvature(self, scores: Array, y: Array, smoothing: float) -> Array:
        """Return Fisher's information, which makes the working residuals Pearson residuals."""
        return super().curvature(scores, self.means(scores), smoothing)

    def expansion(self, scores: Array, y: Array) -> tuple[Array, Array]:
        # Newton's method needs the observed curvature, or it may oscillate about an outlier.
        return self._slopes(scores, y), super().curvature(scores, y, 0.0)

    def corrections(self, scores: Array, unobserved: Array, own: Array) -> Array:
        """Return what to add to a modal score so that its inverse link is the posterior mean.

        This is a second-order approximation, from two parts of a `ScoreVariance`. The `unobserved`
        part is normal. The `own` part is skewed like the likelihood, and for Poisson's that skew
        cancels its contribution.
        """
        below, at, above = (self.means(scores + h) for h in (-_H, 0.0, _H))
        convexity = (above - 2 * at + below) / np.maximum(_H * (above - below) / 2, 1e-300)
        less, more = (self.expansion(scores + h, at)[1] for h in (-_H, _H))
        skew = np.log(more / less) / (2 * _H)
        corrections = np.nan_to_num(convexity * unobserved + (convexity - skew) * own) / 2
        return corrections.clip(-_MOST_CORRECTION, _MOST_CORRECTION)

    def variances(
        self, scores: Array, score_variances: Array, calibration: LinkCalibration
    ) -> Array:
        """Return the targets' variances: the noise, plus what the scores' variances add."""
        slopes = (self.means(scores + _H) - self.means(scores - _H)) / (2 * _H)
        noise = calibration.dispersion * cast(LinkedLoss, self.loss).variance(self.means(scores))
        relative = calibration.excess + (1 + calibration.excess) * np.expm1(
            np.minimum(score_variances, 30.0)
        )
        return noise + slopes**2 * relative

    def negative_log_likelihoods(self, y: Array, means: Array, variances: Array) -> Array:
        """Return minus the log density of each target, up to a constant."""
        return (np.log(variances) + (y - means) ** 2 / variances) / 2

    def interval(
        self, means: Array, variances: Array, level: float, calibration: LinkCalibration
    ) -> tuple[Array, Array]:
        """Return the ends of central intervals. They include the mean, and are valid means."""
        least, most = self.means(np.array([-_LARGEST_SCORE, _LARGEST_SCORE]))
        tail = (1 - level) / 2
        lower, upper = (self._quantiles(means, variances, p, calibration) for p in (tail, 1 - tail))
        least = 0.0 if abs(least) < 1e-30 else least
        return np.clip(lower, least, means), np.clip(upper, means, most)

    def _quantiles(
        self, means: Array, variances: Array, share: float, calibration: LinkCalibration
    ) -> Array:
        """Return a gamma distribution's, or a normal one's where a mean may be negative."""
        from scipy.special import gammaincinv, ndtri

        if self.means(np.array([-_LARGEST_SCORE]))[0] < 0:
            return means + ndtri(share) * np.sqrt(variances)
        zeros = np.zeros((len(means), 1))
        if cast(LinkedLoss, self.loss).accepts(zeros[:1, 0]).all():
            # As in Tweedie's family, a target is 0 with the probability exp(−ℓ/φ), which is
            # averaged here over a gamma distribution of the mean.
            noise = calibration.dispersion * cast(LinkedLoss, self.loss).variance(means)
            score_variances = np.maximum(variances - noise, 0.0) / means**2 / 4 + 1e-9
            rates = self.losses(self.link(means)[:, None], zeros, NO_SETS) / calibration.dispersion
            zeros[:, 0] = np.minimum(
                np.exp(-np.log1p(rates * score_variances) / score_variances), 1 - 1e-9
            )
        present = 1 - zeros[:, 0]
        centres = means / present
        scales = np.maximum((variances + means**2) / means - centres, 1e-9 * centres)
        shares = np.maximum(1 - (1 - share) / present, 0.0)
        return scales * gammaincinv(centres / scales, shares)  # type: ignore[no-any-return]
