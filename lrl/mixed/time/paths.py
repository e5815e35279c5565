"""Draws of where series go after their latest rows, each by itself and all together.

A series' regimes are averaged into one, under which the Kalman filter runs over the rows that are
to be drawn. Each row then takes one standard normal: its surprise, given the rows before it.
"""

from typing import Self

import attrs
import numpy as np

from lrl.core.arrays import Array, Indices
from lrl.core.kernels import copy, dot, kernel, tight
from lrl.mixed.time.common import Common
from lrl.mixed.time.dynamics import VARIANCES, Dynamics
from lrl.mixed.time.kalman import WANDER, advance, opened, transition
from lrl.mixed.time.series import Series


@attrs.frozen(eq=False)
class Paths:
    """The errors of some series' rows, which are in time order.

    Attributes:
        regimes: One for each series.
        gaps: How many steps each row lies after its series' latest.
        gains: How each row's surprise moves the state. Then how it moves the row, and a last
            factor, which gives the row the variance that its interval has.
    """

    regimes: Array
    Z: Array
    gaps: Array
    starts: Indices
    gains: Array

    @classmethod
    def of(
        cls,
        series: Series,
        time: Dynamics,
        C: Array,
        Z: Array,
        positions: Array,
        starts: Indices,
        totals: Array,
    ) -> Self:
        """Return those that have these `totals` of variance. What a score leaves of it is noise."""
        found, Z = time.posterior(series.records), np.ascontiguousarray(Z)
        regimes = time.typical(found)
        deviations = found.weights * np.sqrt(found.scales) @ np.sqrt(time.regimes[:, VARIANCES])
        regimes[:, VARIANCES] = deviations**2
        latest = np.where(series.path.sizes > 0, series.path.latest, positions[starts[:-1]])
        gaps = positions - latest.repeat(np.diff(starts))
        states = _covariances(series.records, time.regimes, found.weights, found.scales, C)
        variances = series.scores(time, C, Z, positions, starts)[1], totals
        return cls(
            regimes,
            Z,
            gaps,
            starts,
            _gains(states, regimes, Z, gaps, starts, *variances, time.setting(C)[1]),
        )

    def draw(self, surprises: Array) -> Array:
        return _walked(self.regimes, self.Z, self.gaps, self.starts, self.gains, surprises)


@attrs.frozen(eq=False)
class CommonSteps:
    """The common level's future: a random walk, an error in its slope, and passing shocks.

    Attributes:
        deviations: Those of the walk from each of some times to the next.
        ends: For each row, the time from which its series has not seen the level, and its own.
        slopes: Each row's loading on the slope's error.
        shocks: Likewise, on the shock at its time.
    """

    deviations: Array
    ends: Indices
    slopes: Array
    shocks: Array

    @classmethod
    def of(cls, common: Common, latest: Array, positions: Array) -> Self:
        since = np.minimum(np.maximum(latest, common.end), positions)
        times, ends = np.unique([since, positions], return_inverse=True)
        horizons, shocks = positions - since, common.noise * (positions > since)
        rest = common.forecast_variances(horizons) - shocks - common.walk * horizons
        deviations = np.sqrt(common.walk * np.diff(times, prepend=times[0]))
        return cls(deviations, ends.reshape(2, -1), np.sqrt(rest.clip(0)), np.sqrt(shocks))

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        steps, shocks = rng.standard_normal((2, len(self.deviations), count))
        walk, (since, at) = np.cumsum(self.deviations[:, None] * steps, axis=0), self.ends
        sloping = np.outer(self.slopes, rng.standard_normal(count))
        return walk[at] - walk[since] + sloping + self.shocks[:, None] * shocks[at]  # type: ignore[no-any-return]


@kernel
def _covariances(records: Array, regimes: Array, weights: Array, scales: Array, C: Array) -> Array:
    """Return that of each task's state, over the mixture of the regimes."""
    d = len(C) + 2
    out, m, P = np.zeros((len(records), d, d)), np.empty((2, d)), np.empty((d, d))
    for t in range(len(records)):
        mean = np.zeros(d)
        for k in range(len(regimes)):
            opened(records[t, k], regimes[k], C, m, P)
            for i in range(d):
                mean[i] += weights[t, k] * m[0, i]
                for j in range(d):
                    out[t, i, j] += weights[t, k] * (scales[t, k] * P[i, j] + m[0, i] * m[0, j])
        for i in range(d):
            for j in range(d):
                out[t, i, j] -= mean[i] * mean[j]
    return out


@tight
def _seen(z: Array, gap: float, h: Array) -> None:
    """Fill h with how a row sees the state. The error of a past level counts as its noise."""
    copy(z, h)
    h[len(z) - 1], h[len(z)], h[len(z) + 1] = z[-1] * (gap >= 0), 0.0, 1.0 * (gap >= 0)


@kernel
def _gains(
    states: Array,
    regimes: Array,
    Z: Array,
    gaps: Array,
    starts: Indices,
    scores: Array,
    totals: Array,
    season: int,
) -> Array:
    """Filter each series from its state's covariance. P is that given the rows so far."""
    d = Z.shape[1] + 2
    out, h, no_means = np.empty((len(Z), d + 2)), np.empty(d), np.empty((0, d))
    for t in range(len(states)):
        P, unseen, now = states[t].copy(), states[t].copy(), 0.0
        for i in range(starts[t], starts[t + 1]):
            gap, now = max(gaps[i] - now, 0.0), max(gaps[i], now)
            for A in (P, unseen):
                advance(no_means, A, transition(regimes[t], gap))
                for j in range(season, d - 3):
                    A[j, j] += regimes[t, WANDER] * gap
            _seen(Z[i], gaps[i], h)
            gain, whole = out[i, :d], 1e-100
            for j in range(d):
                gain[j], whole = dot(P[j], h), whole + h[j] * dot(unseen[j], h)
            wanted = max(scores[i] if gaps[i] >= 0 else min(scores[i], whole), 1e-100)
            noise = max(totals[i] / wanted - 1, 1e-6) * whole
            out[i, d], out[i, d + 1] = (
                np.sqrt(max(dot(gain, h), 0.0) + noise),
                np.sqrt(wanted / whole),
            )
            gain /= out[i, d]
            for j in range(d):
                for k in range(d):
                    P[j, k] -= gain[j] * gain[k]
    return out


@kernel
def _walked(
    regimes: Array, Z: Array, gaps: Array, starts: Indices, gains: Array, surprises: Array
) -> Array:
    d, count = Z.shape[1] + 2, surprises.shape[1]
    out, states, h = np.empty_like(surprises), np.empty((d, count)), np.empty(d)
    for t in range(len(regimes)):
        now, states[:] = 0.0, 0.0
        for i in range(starts[t], starts[t + 1]):
            gap, now = max(gaps[i] - now, 0.0), max(gaps[i], now)
            carry, damping, kept = transition(regimes[t], gap)[:3]
            _seen(Z[i], gaps[i], h)
            for k in range(count):
                states[d - 3, k] += carry * states[d - 2, k]
                states[d - 2, k] *= damping
                states[d - 1, k] *= kept
                out[i, k] = gains[i, d + 1] * gains[i, d] * surprises[i, k]
            for j in range(d):
                for k in range(count):
                    out[i, k] += gains[i, d + 1] * h[j] * states[j, k]
                    states[j, k] += gains[i, j] * surprises[i, k]
    return out
