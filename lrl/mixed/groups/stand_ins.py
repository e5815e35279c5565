"""Rows that stand in for a group's earlier ones, so that `update` can follow a jump in its level.

A quadratic forgets how a likelihood bends when the level moves. So each task also keeps a pooled
score and a pooled weight. Its triangular factor is spread out into rows of that score, which have
the same Gram matrix and the same gradient, and which bend as the family's own likelihood does.
A class of a softmax has its log odds against the rest in place of its score.
"""

import numpy as np

from lrl.core.arrays import Array, Indices
from lrl.core.batch import dots
from lrl.mixed.families import Family
from lrl.mixed.families.base import NO_SETS
from lrl.mixed.gaussian.priors import Prior
from lrl.mixed.gaussian.statistics import SufficientStatistics

SCORE, WEIGHT = range(2)
_WIDTHS = np.array([0.0, 1.0, 3.0, 8.0, 20.0])


def pooled(family: Family, parts: list[tuple[Array, Array, Indices]]) -> Array:
    """Return responses × groups × (SCORE, WEIGHT), given some rows' `logits`, weights and starts.

    The score is their mean by curvature. At that score, the weight has their total curvature.
    """
    total, moment = np.zeros((2, len(parts[0][0]), len(parts[0][2]) - 1))
    for scores, weights, starts in parts:
        own = weights * _curvature(family, scores, 0 * scores)
        total += np.add.reduceat(own, starts[:-1], axis=1)
        moment += np.add.reduceat(own * scores, starts[:-1], axis=1)
    level = moment / total
    return np.dstack([level, total / _curvature(family, level, 0 * level)])


def logits(family: Family, scores: Array) -> Array:
    return family.logits(scores.T, NO_SETS).T


def _curvature(family: Family, scores: Array, variances: Array) -> Array:
    return family.bends(scores, variances, family.typical(scores))[1] + 1e-300


def _lean(family: Family, scores: Array, variances: Array) -> Array:
    """Return how far weighing by curvature moves the mean of normal scores."""
    below, above = np.hsplit(
        _curvature(family, np.hstack([scores - 0.2, scores + 0.2]), np.tile(variances, 2)), 2
    )
    return variances * np.log(above / below) / 0.4


def _unweighted(family: Family, scores: Array, weights: Array, wide: Array) -> tuple[Array, Array]:
    """Return the mean and total weight of normal scores that have this pooled score and weight."""
    level = scores
    for _ in range(3):
        level = scores - _lean(family, level, wide)
    return level, weights * _curvature(family, scores, 0 * wide) / _curvature(family, level, wide)


def _width(family: Family, pool: Array, totals: Array) -> Array:
    """Return the variance of each task's scores at which its rows have their true total weight."""
    count, shape = len(_WIDTHS), pool.shape[:2]
    scores, weights = pool.repeat(count, axis=1).transpose(2, 0, 1)
    found = _unweighted(family, scores, weights, np.tile(_WIDTHS, shape))[1].reshape(*shape, count)
    gaps = np.maximum.accumulate(np.log(found / totals[:, None]), axis=2)
    passed = np.clip(-gaps[:, :, :-1] / np.maximum(np.diff(gaps), 1e-3), 0.0, 1.0)
    return passed @ np.diff(_WIDTHS)


class StandIns:
    """Two rows for each row of some tasks' factors. Their values are responses × rows.

    The earlier rows had different scores, and so bent less sharply than rows of one score would.
    Each stand-in therefore has normal scores about its `level`, which are as `wide` as theirs were.

    Attributes:
        moves: How far their scores have moved from that level.
    """

    def __init__(
        self,
        earlier: SufficientStatistics,
        totals: Array,
        pool: Array,
        family: Family,
        prior: Prior,
        noise: float,
    ) -> None:
        self.family, self.noise, self.starts = family, noise, 2 * earlier.starts
        constant, sizes, owners = earlier.columns[:, -1:], earlier.sizes, earlier.owners
        total = np.maximum(earlier.sums(constant**2), 1e-300)
        means = earlier.sums(constant * earlier.rows) / total
        apart = (earlier.rows - constant * means[owners]) * np.sqrt(sizes[:, None] / total)[owners]
        points = means[owners, None] + np.stack([apart, -apart], axis=1)
        points, self.owners = points.reshape(2 * len(owners), -1), owners.repeat(2)
        self.Z, self.shape = np.ascontiguousarray(points[:, :-1]), (len(pool), -1)
        self.carried = self._each(total[:, 0] / (2 * sizes)) * points[:, -1].reshape(self.shape)
        self.spread = np.square(prior.features(means[:, :-1])).sum(axis=1)

        centre, wide = pool[:, :, SCORE], _width(family, pool, totals)
        level, weights = _unweighted(family, centre, pool[:, :, WEIGHT], wide)
        weights = weights.ravel() / (2 * sizes)
        rest = centre - level - _lean(family, level, wide)
        self.level, self.wide, self.weights, self.rest = map(
            self._each, (level, wide, weights, rest)
        )
        self.moves, self.typical = 0 * self.level, family.typical(self.level)
        self.rivals = self._each(-np.logaddexp(0.0, -centre)) * family.is_tied
        # With no new row nothing may move, so they start at the variance that they give themselves.
        self.variances = self._variances(total[:, 0])
        for _ in range(4):
            self._bend(0.0, 0.5)
        self.first_slopes = self._bend(0.0, 0.0)

    def _each(self, by_task: Array) -> Array:
        return by_task.ravel()[self.owners].reshape(self.shape)

    def _variances(self, information: Array) -> Array:
        """Return those of the tasks' mean scores, where they have this much information in all."""
        return self.noise * self.family.propagates * self.spread / (1 + self.spread * information)  # type: ignore[no-any-return]

    def _scores(self) -> Array:
        moved = logits(self.family, self.rivals + self.moves) - logits(self.family, self.rivals)
        return self.level + moved

    def _bend(self, others: Array | float, step: float) -> Array:
        """Find their information and return their slopes. Then move the variances a `step`.

        The tasks' new rows have the information `others`.
        """
        # A class's log odds are less certain than its score, by what its rivals' add.
        free = 1 - self.family.is_tied / len(self.level)
        variances = self.wide + self._each(self.variances) / free
        slopes, curvature = self.family.bends(self._scores(), variances, self.typical)
        self.information = self.weights * curvature + 1e-12
        wanted = self._variances(
            np.add.reduceat(self.information.ravel(), self.starts[:-1]) + others
        )
        self.variances = self.variances ** (1 - step) * wanted**step
        return self.weights * slopes

    def rows(
        self, change: Array, shift: Array, others: Array, step: float
    ) -> tuple[SufficientStatistics, Array]:
        """Return them whitened, as `Conditioning.earlier` has them, near this `change`.

        `shift` has been added to each task's intercept before, and its new rows have the
        information `others`. They go only a `step` of the way.
        """
        shift = self._each(shift)
        wanted = shift + dots(self.Z, self.starts, change).reshape(self.shape)
        reach = self._each(np.sqrt(np.maximum(self.variances / 4, 1.0)))
        self.moves += step * np.clip(wanted - self.moves, -reach, reach)
        slopes = self._bend(others, 0.7 * step)
        roots = np.sqrt(self.information)
        residuals = roots * (self.moves - shift) - (slopes - self.first_slopes) / roots
        rows = np.column_stack([roots.reshape(-1, 1) * self.Z, residuals.ravel()])
        return SufficientStatistics(rows, self.starts), (self.carried / roots).ravel()

    def as_rows(self) -> tuple[Array, Array, Indices]:
        """Return their scores, weights and groups' starts, as `pooled` takes them."""
        groups = (len(self.starts) - 1) // len(self.level)
        family, means = self.family, self._scores()
        scores = means + self.rest + _lean(family, means, self.wide)
        shares = _curvature(family, means, self.wide) / _curvature(family, scores, 0 * scores)
        return scores, self.weights * shares, self.starts[: groups + 1]
