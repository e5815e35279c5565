"""A noise variance for each group. It sizes the intervals, and does not change predictions.

The distribution of the groups' variances is estimated nonparametrically on a grid (Kiefer and
Wolfowitz, 1956). A group's residuals then give its posterior, and so its 90% interval.
"""

from statistics import NormalDist
from typing import Self

import attrs
import numpy as np

from lrl.core.arrays import Array, Indices
from lrl.mixed.calibration import Z_90
from lrl.mixed.groups.uncertainty import ScoreVariance

# Variances, as multiples of the pooled one.
GRID = 2 ** np.arange(-14, 10, 0.25)
# The share of normal errors of each variance that the 90% interval for each variance covers.
_COVERED = 2 * np.vectorize(NormalDist().cdf)(Z_90 * np.sqrt(GRID / GRID[:, None])) - 1
# EM stops early, which keeps the distribution smooth.
_ROUNDS = 30


@attrs.frozen(eq=False)
class GroupNoise:
    """The prior on a group's noise variance.

    Attributes:
        pooled: The variance of all groups' residuals together.
        shares: The probability of each multiple of it in GRID.
    """

    pooled: float
    shares: Array

    @classmethod
    def fit(cls, groups: ScoreVariance) -> Self:
        """Estimate the prior by EM. `groups` has one row for each group."""
        pooled = float(groups.squares.sum() / groups.freedom.sum())
        start = np.exp(-np.abs(np.log(GRID)) / 2)
        likelihoods, shares = _likelihoods(groups, pooled), start / start.sum()
        for _ in range(_ROUNDS):
            # Adding one pseudo-group from the starting distribution keeps every share above 0.
            counts = shares * ((1 / (likelihoods @ shares)) @ likelihoods) + start / start.sum()
            shares = counts / counts.sum()
        return cls(pooled, shares)

    def ratios(self, parts: ScoreVariance) -> Array:
        """Return each row's multiple of the pooled variance whose 90% interval covers 90%."""
        groups, owners = _by_group(parts)
        posterior = self.shares * _likelihoods(groups, self.pooled)
        covered = posterior @ _COVERED / posterior.sum(axis=1, keepdims=True)
        below = np.clip((covered < 0.9).sum(axis=1) - 1, 0, len(GRID) - 2)
        low, high = (covered[np.arange(len(below)), below + k] for k in (0, 1))
        ratios: Array = GRID[below] * (GRID[1] / GRID[0]) ** ((0.9 - low) / (high - low))
        return ratios[owners]


def _likelihoods(groups: ScoreVariance, pooled: float) -> Array:
    """Return the groups × GRID χ² likelihoods, scaled so that each group's largest is 1."""
    expected = GRID + groups.shrinkage[:, None] * (1 - GRID)
    logs = (
        -(groups.freedom[:, None] * np.log(expected) + groups.squares[:, None] / pooled / expected)
        / 2
    )
    return np.exp(logs - logs.max(axis=1, keepdims=True))  # type: ignore[no-any-return]


def _by_group(parts: ScoreVariance) -> tuple[ScoreVariance, Indices]:
    """Return the first row of each group's run of rows, and each row's run."""
    is_first = np.ones(len(parts.squares), bool)
    is_first[1:] = (np.diff(parts.squares) != 0) | (np.diff(parts.freedom) != 0)
    return ScoreVariance(
        *(v[is_first] for v in attrs.astuple(parts, recurse=False))
    ), is_first.cumsum() - 1


def variances(parts: ScoreVariance, noise: GroupNoise | None, *, of_target: bool = True) -> Array:
    """Return the variance of a target about its score, or of the score, in the noise's units."""
    return (noise.ratios(parts) if noise else 1.0) * (of_target + parts.own) + parts.borrowed


def choose(parts: ScoreVariance, errors: Array, weights: Array, rows: float) -> GroupNoise | None:
    """Return a prior on the groups' noise, or None if one variance fits held-out errors as well.

    The two are compared by the pinball loss of the 90th percentile. It is taken on the errors'
    logarithms, so that groups with little noise count as much as those with a lot.
    """
    groups = _by_group(parts)[0]
    if groups.freedom.sum() < 10 or groups.squares.sum() < 1e-12 * groups.freedom.sum():
        return None

    def cost(noise: GroupNoise | None) -> float:
        logs = np.log(np.maximum(errors**2, 1e-300) / variances(parts, noise)) / 2
        logs -= np.quantile(logs, 0.9, weights=weights, method="inverted_cdf")
        return float(np.average(np.maximum(0.9 * logs, -0.1 * logs), weights=weights))

    found = GroupNoise.fit(groups)
    return found if cost(found) < cost(None) - 2e-4 - 0.5 / rows else None
