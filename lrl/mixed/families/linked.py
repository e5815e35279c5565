"""A generalised linear model: a link from the score to the mean, and a variance for each mean."""

from functools import cached_property
from typing import ClassVar, cast

import attrs
import numpy as np

from lrl.core.arrays import Array, Indices
from lrl.core.protocols import LinkedLoss
from lrl.mixed.design.rows import Design
from lrl.mixed.families import shapes
from lrl.mixed.families.base import NO_SETS, Family

# The largest size of a score. Under a log link it allows means from 10⁻⁴³ to 10⁴³.
LARGEST_SCORE = 100.0
# A posterior is followed at least this far above its mean, whatever targets have been seen.
_REACH = 3.0
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(15)
WEIGHTS /= WEIGHTS.sum()


@attrs.frozen
class Linked(Family):
    """The family of a `LinkedLoss`. Its targets are never rescaled.

    Given its score, a target has the distribution of `spread`, `cdf` and `draw`. Those take each
    row's `trials`, which are 1 unless the mean is a share.

    Attributes:
        scatter: The variance of a further noise that each row has on its score.
        is_whole: Whether targets are whole numbers.
    """

    scatter = 0.0
    is_whole: ClassVar[bool] = False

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
            return np.log(np.clip(means, np.exp(-LARGEST_SCORE), np.exp(LARGEST_SCORE)))  # type: ignore[no-any-return]
        scores = np.zeros(np.shape(means))
        for step in LARGEST_SCORE / 2.0 ** np.arange(1, 54):
            scores += np.where(self.means(scores) < means, step, -step)
        return scores

    def typical(self, scores: Array) -> Array:
        return self.means(scores)

    def squares(self, rows: Design, scores: Array) -> float:
        """Return Pearson's statistic."""
        means = self.means(scores[0])
        variances = np.maximum(self._variance(means), 1e-300)
        return float(rows.weights @ ((rows.Y[:, 0] - means) ** 2 / variances))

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
        return self.averaged(scores, noise * variances, ceilings)

    def averaged(self, scores: Array, variances: Array, ceilings: Array | float = -np.inf) -> Array:
        """Return the link of the mean over normal scores."""
        deviations = np.sqrt(variances) + 1e-12
        if not self.has_log_link:
            return self.link(
                self.means(scores[..., None] + deviations[..., None] * NODES) @ WEIGHTS
            )
        return log_mean(scores, deviations, ceilings)

    def centres(self, wanted: Array, variances: Array, ceilings: Array | float = -np.inf) -> Array:
        """Undo `averaged`."""
        scores = wanted.copy()
        for _ in range(20):
            scores += (step := wanted - self.averaged(scores, variances, ceilings)).clip(-5, 5)
            if np.abs(step).max(initial=0) < 1e-4:
                break
        return scores

    def tamed(self, scores: Array, variances: Array, moves: Array, noise: float) -> Array:
        """Return the variances that count in series' means, if they may move by these.

        A series' present level is known at least as well as one row shows it.
        """
        if not self.has_log_link:
            return variances
        means = self.means(scores.clip(-LARGEST_SCORE, LARGEST_SCORE))
        return np.minimum(variances, self._variance(means) / means**2 + moves / noise)

    def moments(
        self, decisions: Array, variances: Array, noise: float, trials: Array
    ) -> tuple[Array, Array]:
        """Return the targets' means and variances, given the variances of their scores."""
        means = trials * self.means(decisions)
        if self.has_log_link:
            variances = np.minimum(variances, 30.0)
            scores = _nodes(decisions - variances / 2, variances)
            between = means**2 * np.expm1(variances)
        else:
            scores = _nodes(self.centres(decisions, variances), variances)
            between = (trials[:, None] * self.means(scores) - means[:, None]) ** 2 @ WEIGHTS
        return means, between + self.spread(scores, noise, trials[:, None]) @ WEIGHTS

    def spread(self, scores: Array, noise: float, trials: Array) -> Array:
        """Return the variance of a target that has each score."""
        return noise * self._variance(self.means(scores))

    def cdf(self, y: Array, scores: Array, noise: float, trials: Array) -> Array:
        zeros, *others = self._parts(scores, noise, trials)
        return zeros + (1 - zeros) * self._shape.cdf(y, *others)

    def draw(self, rng: np.random.Generator, scores: Array, noise: float, trials: Array) -> Array:
        zeros, *others = self._parts(scores, noise, trials)
        return self._shape.draw(rng, *others) * (rng.random(scores.shape) >= zeros)

    @cached_property
    def ends(self) -> Array:
        """The least and the largest mean."""
        ends = self.means(np.array([-LARGEST_SCORE, LARGEST_SCORE]))
        return ends * (np.abs(ends) > 1e-30)

    @cached_property
    def may_be_zero(self) -> bool:
        """Whether targets are amounts that may be exactly 0, as in Tweedie's family."""
        is_amount = self.ends[0] == 0 and self.ends[1] > 1
        return is_amount and bool(np.all(cast(LinkedLoss, self.loss).accepts(np.zeros(1))))

    @cached_property
    def _shape(self) -> shapes.Shape:
        """The standard distribution whose range and variance function are most like the loss's."""
        if self.ends[0] < 0:
            return shapes.Normal()
        if self.ends[1] <= 1:
            return shapes.Beta()
        small, large = self._variance(np.array([1.0, 2.0]))
        return shapes.InverseGaussian() if large > 2**2.5 * small else shapes.Gamma()

    def _parts(self, scores: Array, noise: float, trials: Array) -> tuple[Array, Array, Array]:
        """Return the chance of exactly 0, and the mean and the variance of any other target."""
        means, zeros = self.means(scores), np.zeros(scores.shape)
        variances = np.maximum(self.spread(scores, noise, trials), 1e-24 * means**2 + 1e-300)
        if not self.may_be_zero:
            return zeros, means, variances
        rates = self.losses(scores.reshape(-1, 1), zeros.reshape(-1, 1), NO_SETS) / noise
        present = np.maximum(-np.expm1(-rates), 1e-12).reshape(scores.shape)
        sizes = means / present
        return (
            1 - present,
            sizes,
            np.maximum((variances + means**2) / present - sizes**2, 1e-9 * sizes**2),
        )


def _nodes(scores: Array, variances: Array) -> Array:
    return scores[:, None] + np.sqrt(variances)[:, None] * NODES


def reach(scores: Array, ceilings: Array | float) -> Array:
    """Return how far above these means a score is followed, under a logarithm."""
    return np.clip(ceilings - scores, _REACH, LARGEST_SCORE)


def log_mean(
    scores: Array, deviations: Array | float, ceilings: Array | float, power: int = 1
) -> Array:
    """Return the log of the mean of exp(power × score), for normal scores.

    Their far tail would decide it, though no row has shown that tail. So a score counts as at most
    its ceiling, which is that of the largest target seen.
    """
    from scipy.special import log_ndtr

    room = power * reach(scores, ceilings)
    deviations = np.maximum(power * deviations, 1e-12)
    below = deviations**2 / 2 + log_ndtr(room / deviations - deviations)
    return power * scores + np.logaddexp(below, room + log_ndtr(-room / deviations))
