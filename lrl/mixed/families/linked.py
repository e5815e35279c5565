"""A generalised linear model: a link from the score to the mean, and a variance for each mean."""

from functools import cached_property
from typing import cast

import attrs
import numpy as np

from lrl.core.arrays import Array, Indices
from lrl.core.protocols import LinkedLoss
from lrl.mixed.design.rows import Design
from lrl.mixed.families.base import NO_SETS, Family

# The largest size of a score. Under a log link it allows means from 10⁻⁴³ to 10⁴³.
_LARGEST_SCORE = 100.0
# A posterior is followed at least this far above its mean, whatever targets have been seen.
_REACH = 3.0
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(15)


@attrs.frozen
class Linked(Family):
    """The family of a `LinkedLoss`. Its targets are never rescaled."""

    @property
    def averages(self) -> bool:
        return True

    @cached_property
    def has_log_link(self) -> bool:
        scores = np.array([-1.0, 0.5, 2.0])
        return np.allclose(self.means(scores), np.exp(scores))

    def means(self, scores: Array) -> Array:
        return cast(LinkedLoss, self.loss).inverse_link(scores)

    def link(self, means: Array | float) -> Array:
        """Return the scores that have these means, by bisection."""
        if self.has_log_link:
            return np.log(np.clip(means, np.exp(-_LARGEST_SCORE), np.exp(_LARGEST_SCORE)))  # type: ignore[no-any-return]
        scores = np.zeros(np.shape(means))
        for step in _LARGEST_SCORE / 2.0 ** np.arange(1, 54):
            scores += np.where(self.means(scores) < means, step, -step)
        return scores

    def typical(self, scores: Array) -> Array:
        return self.means(scores)

    def squares(self, rows: Design, scores: Array) -> float:
        """Return Pearson's statistic."""
        means = self.means(scores[0])
        return float(rows.weights @ ((rows.Y[:, 0] - means) ** 2 / self._variance(means)))

    def saturated(self, rows: Design) -> float:
        """Return that of the extended quasi-likelihood (Nelder and Pregibon, 1987)."""
        y = rows.Y[:, 0]
        variances = self._variance(y)
        counted = rows.copies * (variances > 0)
        precision = rows.weights / rows.copies / np.where(variances > 0, variances, 1.0)
        return float(counted @ np.log(precision / (2 * np.pi))) / 2

    def _variance(self, means: Array) -> Array:
        return cast(LinkedLoss, self.working_loss).variance(means)

    def decisions(
        self,
        scores: Array,
        variances: Array,
        sets: Indices,
        noise: float,
        ceilings: Array | float = -np.inf,
    ) -> Array:
        """Return the link of the target's mean."""
        deviations = np.sqrt(noise * variances) + 1e-12
        if not self.has_log_link:
            spread = self.means(scores[..., None] + deviations[..., None] * _NODES)
            return self.link(spread @ _WEIGHTS / _WEIGHTS.sum())
        return log_mean(scores, deviations, ceilings)

    def tamed(self, scores: Array, variances: Array, moves: Array, noise: float) -> Array:
        """Return the variances that count in series' means, if they may move by these.

        A series' present level is known at least as well as one row shows it.
        """
        if not self.has_log_link:
            return variances
        means = self.means(scores.clip(-_LARGEST_SCORE, _LARGEST_SCORE))
        return np.minimum(variances, self._variance(means) / means**2 + moves / noise)

    def variances(self, means: Array, score_variances: Array, noise: float) -> Array:
        """Return the targets' variances: the noise, plus what the scores' variances add."""
        scores, h = self.link(means), 1e-3
        slopes = (self.means(scores + h) - self.means(scores - h)) / (2 * h)
        relative = np.expm1(np.minimum(score_variances, 30.0))
        return noise * self._variance(means) + slopes**2 * relative

    def interval(
        self, means: Array, variances: Array, level: float, noise: float
    ) -> tuple[Array, Array]:
        """Return the ends of central intervals. They include the mean, and are valid means."""
        least, most = self.means(np.array([-_LARGEST_SCORE, _LARGEST_SCORE]))
        tail = (1 - level) / 2
        if self.has_log_link:
            # With more variance, a gamma distribution piles up at 0, and its upper end falls again.
            variances = np.minimum(variances, noise * self._variance(means) + means**2 / tail / 2)
        lower, upper = (self._quantiles(means, variances, p, noise) for p in (tail, 1 - tail))
        least = 0.0 if abs(least) < 1e-30 else least
        return np.clip(lower, least, means), np.clip(upper, means, most)

    def _quantiles(self, means: Array, variances: Array, share: float, noise: float) -> Array:
        """Return a gamma distribution's, or a normal one's where a mean may be negative."""
        from scipy.special import gammaincinv, ndtri

        if self.means(np.array([-_LARGEST_SCORE]))[0] < 0:
            return means + ndtri(share) * np.sqrt(variances)
        zeros = np.zeros((len(means), 1))
        if cast(LinkedLoss, self.loss).accepts(zeros[:1, 0]).all():
            # As in Tweedie's family, a target is 0 with the probability exp(−ℓ/φ), which is
            # averaged here over a gamma distribution of the mean.
            unexplained = np.maximum(variances - noise * self._variance(means), 0.0)
            score_variances = unexplained / means**2 / 4 + 1e-9
            rates = self.losses(self.link(means)[:, None], zeros, NO_SETS) / noise
            zeros[:, 0] = np.minimum(
                np.exp(-np.log1p(rates * score_variances) / score_variances), 1 - 1e-9
            )
        present = 1 - zeros[:, 0]
        centres = means / present
        scales = np.maximum((variances + means**2) / means - centres, 1e-9 * centres)
        shares = np.maximum(1 - (1 - share) / present, 0.0)
        return scales * gammaincinv(centres / scales, shares)  # type: ignore[no-any-return]


def log_mean(
    scores: Array, deviations: Array | float, ceilings: Array | float, power: int = 1
) -> Array:
    """Return the log of the mean of exp(power × score), for normal scores.

    Their far tail would decide it, though no row has shown that tail. So a score counts as at most
    its ceiling, which is that of the largest target seen.
    """
    from scipy.special import log_ndtr

    room = power * np.clip(ceilings - scores, _REACH, _LARGEST_SCORE)
    deviations = np.maximum(power * deviations, 1e-12)
    below = deviations**2 / 2 + log_ndtr(room / deviations - deviations)
    return power * scores + np.logaddexp(below, room + log_ndtr(-room / deviations))
