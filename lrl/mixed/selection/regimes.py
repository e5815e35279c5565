"""Fits the regimes, their shares and the prior on a series' scale, by expectation maximisation.

Each regime stays near where it started unless many series ask for more. So a few series are
averaged over a broad range of behaviour, and many get the range that they show.
"""

import attrs
import numpy as np

from lrl.core.arrays import Array, Indices
from lrl.mixed.time import kalman
from lrl.mixed.time.dynamics import VARIANCES, Dynamics
from lrl.mixed.time.kalman import COUNT, NOISE, SLOPE_TIME, SPREAD, SWING_TIME, WANDER
from lrl.mixed.time.series import Series

# Each has the noise, the level's step, the slope and its timescale, and the swing and its.
_STILL = [(1.0, 0.003, 1e-5, 20, 0.1, 2)]
_REVERTING = [
    (1.0, 0.003, 1e-5, 20, 1, 4),
    (0.5, 0.01, 1e-4, 20, 2.5, 10),
    (0.1, 0.01, 1e-4, 20, 5, 10),
]
_WALKING = [(1 - step, step, 1e-4, 20, 0.1, 2) for step in (0.1, 0.5, 0.9)]
_STEADY = [
    (1 - step, step, slope, 50, 0.1, 2) for step, slope in ((0.02, 0.003), (0.5, 0.02), (0.9, 0.05))
]
_TURNING = [(0.7, 0.3, 0.1, 8, 0.1, 2), (0.1, 0.9, 0.5, 8, 0.1, 2)]
STARTS = np.array(
    [(*own, 1e-3, 1.0) for own in _STILL + _REVERTING + _WALKING + _STEADY + _TURNING]
)
# The standard deviation of the prior on the logarithm of each of a regime's entries.
_DOUBT = np.array([1.5, 1.5, 1.5, 0.7, 1.5, 0.7, 1.5, 1.0])
_LONGEST, _CREDIT = 2.5, 0.5
_FREEDOMS = np.geomspace(1, 128, 15)
# The variance of a standardised target is known no better than this.
LEAST_VARIANCE = 1e-12


class Mixture:
    """The likelihood of some tasks' rows, which are as `kalman` reads them, under any regimes."""

    def __init__(self, C: Array, Z: Array, rows: Array, starts: Indices) -> None:
        self.C, self.given, self.tasks = C, (Z, rows, starts), len(starts) - 1

    def records(self, time: Dynamics) -> Array:
        blank = Series.empty(self.tasks, len(time.regimes), len(self.C))
        return blank.filtered(time, self.C, *self.given)

    def fitted(self, time: Dynamics, steps: int, rng: np.random.Generator) -> Dynamics:
        """Return the dynamics after so many steps, or once a step gains little."""
        before = -np.inf
        for _ in range(steps):
            records = self.records(time)
            if (found := _evidence(time, records)) < before + 1 + 2e-3 * records[:, 0, COUNT].sum():
                break
            time, before = self._improved(time, records, rng), found
        return time

    def _improved(self, time: Dynamics, records: Array, rng: np.random.Generator) -> Dynamics:
        if time.freedom < np.inf:
            time = min(
                (attrs.evolve(time, freedom=float(nu)) for nu in _FREEDOMS),
                key=lambda own: 2 * np.log(own.freedom / 6) ** 2 - _evidence(own, records),
            )
        time = attrs.evolve(time, shares=_shares(time, records))
        found, regimes = time.posterior(records), time.regimes.copy()
        # A regime that no series is under follows the scale of all.
        counted = found.weights + 0.1 / self.tasks
        regimes[:, VARIANCES] *= (counted.sum(axis=0) / (counted / found.scales).sum(axis=0))[
            :, None
        ]
        time = attrs.evolve(time, regimes=regimes)
        # Each series stands for itself under about one regime, or under all where there are few.
        chances = np.minimum(found.weights * max(1.0, 200 / self.tasks), 1.0)
        tasks, places = np.nonzero(rng.random(chances.shape) < chances)
        weights = found.weights[tasks, places] / chances[tasks, places]
        return attrs.evolve(time, regimes=self._climbed(time, tasks, places, weights))

    def _climbed(self, time: Dynamics, tasks: Indices, places: Indices, weights: Array) -> Array:
        """Return each regime after Newton's step in each of its entries' logarithms."""
        x, count, setting = np.log(time.regimes), len(time.regimes), time.setting(self.C)
        is_free, unseen = np.ones(x.shape[1], bool), np.full(self.tasks, -np.inf)
        is_free[NOISE], is_free[SPREAD] = time.freedom < np.inf, len(self.C) > 1
        is_free[WANDER] = time.calendar.varies.any()

        def likelihoods(x: Array) -> Array:
            records = np.zeros((len(tasks), kalman.record_width(len(self.C))))
            kalman.filtered(records, np.exp(x)[places], tasks, unseen, *self.given, setting)
            return np.bincount(places, weights * time.log_likelihoods(records), count)  # type: ignore[return-value]

        # The prior is on the variances' ratios, and leaves their common scale to the rows.
        away, scaled = x - np.log(STARTS), np.isin(np.arange(x.shape[1]), VARIANCES) & is_free
        away -= scaled * away[:, scaled].mean(axis=1 if is_free[NOISE] else None, keepdims=True)
        centre, step, tried = np.zeros(x.shape[1]), np.zeros_like(x), [(likelihoods(x), x)]
        for j in np.flatnonzero(is_free):
            tried += [(likelihoods(y), y) for y in x + np.eye(x.shape[1])[j] * [[[1]], [[-1]]]]
            middle, above, below = (tried[k][0] for k in (0, -2, -1))
            slope, own = (above - below) / 2, _DOUBT[j] ** -2
            bend = np.maximum(2 * middle - above - below, np.abs(slope) / _LONGEST)
            # All regimes share a departure from their starts, which all series tell of.
            pulled = own * (bend * away[:, j] + slope) / (bend + own)
            centre[j] = pulled.sum() / (np.sum(own * bend / (bend + own)) + own / 4)
            step[:, j] = (slope + own * (centre[j] - away[:, j])) / (bend + own)
        tried += [(likelihoods(y), y) for y in (x + step, x + step / 2)]
        values, points = map(np.array, zip(*tried, strict=True))
        values -= np.square((points - x + away - centre) / _DOUBT)[:, :, is_free].sum(axis=2) / 2
        best: Array = np.exp(
            points[np.nan_to_num(values, nan=-np.inf).argmax(axis=0), range(count)]
        )
        best[:, [SLOPE_TIME, SWING_TIME]] = best[:, [SLOPE_TIME, SWING_TIME]].clip(0.3, 1e3)
        return np.maximum(best, LEAST_VARIANCE)


def fewer(time: Dynamics, records: Array, count: int) -> Dynamics:
    """Return at most so many regimes. Each that goes is the one which these tasks miss least."""
    while len(time.regimes) > count:
        others = [np.delete(np.arange(len(time.regimes)), k) for k in range(len(time.regimes))]
        tried = [
            attrs.evolve(time, regimes=time.regimes[own], shares=time.shares[own]) for own in others
        ]
        best = np.argmax(
            [
                _evidence(t, records[:, own]) - len(records) * np.log(t.shares.sum())
                for t, own in zip(tried, others, strict=True)
            ]
        )
        records = records[:, others[best]]
        time = attrs.evolve(tried[best], shares=_shares(tried[best], records))
    return time


def _shares(time: Dynamics, records: Array) -> Array:
    """Return the likeliest, where each regime is credited with a little of a series beforehand."""
    logs, shares = time.log_likelihoods(records), time.shares
    odds = np.exp(logs - logs.max(axis=1, keepdims=True))
    for _ in range(10):
        totals = shares * (odds / (odds @ shares)[:, None]).sum(axis=0) + _CREDIT
        shares = totals / totals.sum()
    return shares


def _evidence(time: Dynamics, records: Array) -> float:
    return float(np.logaddexp.reduce(np.log(time.shares) + time.log_likelihoods(records), 1).sum())
