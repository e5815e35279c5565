"""Estimates the random walk that all groups take together, from the errors of forecasts.

Within the fit's own times, the shared effects and the trees follow that walk. After them only a
group's own rows can, so from then on it is a part of each group's drift.
"""

import numpy as np

from lrl.core.arrays import Array
from lrl.mixed.design.rows import Design
from lrl.mixed.families import Family
from lrl.mixed.time.forecasts import equal_bands

# With fewer groups, their own drifts would be mistaken for a common one.
_LEAST_GROUPS, _MOST_PERIODS = 10, 32
# The deviance that a common movement must save. It is about a test at the 1% level.
_SIGNIFICANT = 8.0


def walk_rate(family: Family, late: Design, scores: Array, horizons: Array) -> float:
    """Return the walk's variance for a unit of time, in the score's units. It may be 0."""
    if len(late) < _LEAST_GROUPS or not family.likelihood:
        return 0.0
    ends, periods = equal_bands(horizons, _MOST_PERIODS)
    elapsed = np.bincount(periods, horizons) / np.bincount(periods)
    responses = []
    for own, y in zip(family.logits(scores, late.sets).T, late.Y.T, strict=True):
        slopes, curvature = family.expansion(own.copy(), y)
        information = np.bincount(periods, late.weights * curvature)
        # Each group's part in each period's mean error, from which its sampling covariance follows.
        parts = np.zeros((len(late), len(ends)))
        np.add.at(parts, (late.owners, periods), -late.weights * slopes / information[periods])
        responses.append((parts.sum(axis=0), len(late) * np.atleast_2d(np.cov(parts.T))))

    def deviance(rate: float, shock: float) -> float:
        common = rate * np.minimum.outer(elapsed, elapsed) + (shock + 1e-12) * np.eye(len(ends))
        return sum(
            np.linalg.slogdet(V := common + sampling)[1] + means @ np.linalg.solve(V, means)
            for means, sampling in responses
        )

    sizes = (max(np.mean(means**2) for means, _ in responses) + 1e-30) * np.logspace(-4, 0.5, 28)
    # A few periods hardly tell a walk from passing shocks, so weigh all mixtures of the two.
    step = elapsed[-1] / len(elapsed)
    pairs = [(s * size / step, (1 - s) * size) for size in sizes for s in np.linspace(0, 1, 11)]
    deviances = np.array([deviance(*pair) for pair in pairs])
    if deviances.min() > deviance(0.0, 0.0) - _SIGNIFICANT:
        return 0.0
    # The prior is flat in the deviation, since one that is flat in its logarithm is too low.
    weights = np.exp((deviances.min() - deviances) / 2) * np.sqrt(sizes).repeat(11)
    return float(np.average(np.array(pairs)[:, 0], weights=weights))
