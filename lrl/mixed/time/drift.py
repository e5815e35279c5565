"""How the groups of a model that came from a file of format 2 move in time.

All have one mean-reverting level, and its Kalman filter runs on each column of the rows as if that
were the target (de Jong, 1991). No fit makes such a model, and these rules must never change.

A state is a level, its slope and a walk for each filtered column, then their common 3×3 covariance,
and then the time. A row sees the sum of the level and the walk. Variances are over the noise's.
"""

from typing import Self

import attrs
import numpy as np

from lrl.core.arrays import Array, Indices
from lrl.core.batch import dots
from lrl.core.kernels import copy, kernel, tight
from lrl.mixed.time.timeline import Timeline

# Counted from a state's end: the last filtered column's entries, the covariance's first, the time.
LEVEL, SLOPE, WALK, COVARIANCE, TIME = -13, -12, -11, -10, -1
# A drift's variance, timescale and smoothness, and its walk's rate and start.
Process = tuple[float, float, float, float, float]


@attrs.frozen
class Drift:
    """Levels that are u timescales apart have the covariance variance·(1 + smoothness·u)·exp(−u).

    A smoothness of 0 is the Ornstein–Uhlenbeck process, whose steps are independent. At 1 it is the
    Matérn 3/2 process, which has a slope, so that its forecast is a damped trend.

    Attributes:
        rate: The variance, for a unit of time, of a random walk that is added from `start` on.
        unit: The variance, in the score's units, that a `variance` of 1 roughly stands for.
    """

    variance: float = 0.0
    timescale: float = 1.0
    smoothness: float = 0.0
    rate: float = 0.0
    start: float = 0.0
    unit: float = 1.0

    @property
    def process(self) -> Process:
        return self.variance, self.timescale, self.smoothness, self.rate, self.start


@attrs.frozen
class Forecasting:
    """The variance that backtested forecasts had beyond the model's, as from common shocks.

    Attributes:
        end: The last time of the training rows.
        constant: It is added at any horizon.
        rate: It is added for each unit of the horizon.
    """

    end: float
    constant: float = 0.0
    rate: float = 0.0

    def horizons(self, times: Array, latest: Array) -> Array:
        """Return how far each row lies past the fit, and past its own group's `latest` row."""
        return np.maximum(times - np.maximum(latest, self.end), 0.0)

    def variances(self, horizons: Array) -> Array:
        return (horizons > 0) * self.constant + self.rate * horizons


@attrs.frozen(eq=False)
class Track(Timeline):
    """The filter's state at each of a task's distinct times, in order.

    The filtered columns are Z's and then the residuals', whose state is the drift that goes with
    the task's coefficients.
    """

    @staticmethod
    def width(q: int) -> int:
        return 3 * q - LEVEL

    @classmethod
    def empty(cls, tasks: int, q: int) -> Self:
        return cls(np.zeros((0, cls.width(q))), np.zeros(tasks + 1, np.int64))

    def levels(self, drift: Drift, times: Array, starts: Indices) -> Array:
        """Return the smoothed drift at `times`, of which task t has starts[t] to starts[t + 1]."""
        states = _plain(self.rows[:, LEVEL:])
        states = smoothed(states, self.starts, _plain(times), starts, drift.process)
        return states[:, LEVEL] + states[:, WALK]

    def level_variances(self, drift: Drift, times: Array, starts: Indices) -> tuple[Array, Array]:
        """Return minus the derivatives of `levels` in the coefficients, and their variances."""
        states = smoothed(_plain(self.rows), self.starts, _plain(times), starts, drift.process)
        variances = states[:, COVARIANCE + np.array([0, 2, 6, 8])].sum(axis=1)
        return states[:, :LEVEL:3] + states[:, 2:LEVEL:3], np.maximum(variances, 0.0)

    def through(
        self, drift: Drift, M: Array, information: Array, times: Array, starts: Indices
    ) -> tuple[Array, Self]:
        """Filter further rows [Z | residual]. Return them whitened, and the extended track."""
        last, known = _unobserved(len(starts) - 1, self.rows.shape[1]), self.sizes > 0
        last[known] = self.rows[self.starts[1:][known] - 1]
        found = filtered(last, M, information, _plain(times), starts, drift.process)
        states, errors, growth = found
        track = self.followed_by(type(self)(states, starts))[0]
        return np.sqrt(information / growth)[:, None] * errors, track.distinct()

    def moved(self, change: Array) -> Self:
        """Return the track adjusted for this change of the tasks' coefficients."""
        rows = self.rows.copy()
        for column in (LEVEL, SLOPE, WALK):
            rows[:, column] -= dots(rows[:, column - LEVEL : LEVEL : 3], self.starts, change)
        return type(self)(rows, self.starts)


def _unobserved(tasks: int, width: int) -> Array:
    """Return states at the time −∞, which advance to the stationary distribution."""
    states = np.zeros((tasks, width))
    states[:, TIME] = -np.inf
    return states


def _plain(M: Array) -> Array:
    # One memory layout means one compiled version of each kernel.
    return np.ascontiguousarray(M, np.float64)


@tight
def _advance(state: Array, time: float, process: Process) -> tuple[float, float]:
    """Move a state on to `time`, and return a and b of the level's step [[a, b], [0, a]]."""
    variance, timescale, smoothness, rate, start = process
    gap, link = min((time - state[TIME]) / timescale, 300.0), np.sqrt(smoothness)
    a = np.exp(-gap)
    b, P = a * link * gap, state[COVARIANCE:TIME]
    for j in range(0, len(state) + COVARIANCE, 3):
        state[j], state[j + 1] = a * state[j] + b * state[j + 1], a * state[j + 1]
    # The covariance decays towards the stationary one.
    p, c, s = P[0] - variance, P[1] - link * variance, P[4] - 2 * variance
    P[0] = max(variance + a * a * p + 2 * a * b * c + b * b * s, 0.0)
    P[1] = P[3] = link * variance + a * (a * c + b * s)
    P[4] = 2 * variance + a * a * s
    P[2] = P[6] = a * P[2] + b * P[5]
    P[5] = P[7] = a * P[5]
    P[8] += rate * max(time - max(state[TIME], start), 0.0)
    state[TIME] = time
    return a, b


@kernel
def filtered(
    before: Array, M: Array, information: Array, times: Array, starts: Indices, process: Process
) -> tuple[Array, Array, Array]:
    """Filter the columns of M from each task's state `before`.

    Return the state after each row, the row's prediction errors, and the factor by which the drift
    widens the row's variance.
    """
    states, errors = np.empty((len(M), before.shape[1])), np.empty_like(M)
    growth, gains, seen = np.empty(len(M)), np.empty(3), np.empty(3)
    for t in range(len(starts) - 1):
        for i in range(starts[t], starts[t + 1]):
            copy(states[i - 1] if i > starts[t] else before[t], states[i])
            _advance(states[i], times[i], process)
            growth[i] = _observe(states[i], M[i], information[i], errors[i], gains, seen)
    return states, errors, growth


@tight
def _observe(
    state: Array, row: Array, information: float, errors: Array, gains: Array, seen: Array
) -> float:
    """Update a state by a row, fill in `errors` and `gains`, and return the variance's factor."""
    P = state[COVARIANCE:TIME]
    for k in range(3):
        seen[k] = P[k] + P[6 + k]
    growth = 1 + information * max(seen[0] + seen[2], 0.0)
    for j in range(len(row)):
        errors[j] = row[j] - state[3 * j] - state[3 * j + 2]
    for k in range(3):
        gains[k] = information * seen[k] / growth
        for j in range(len(row)):
            state[3 * j + k] += gains[k] * errors[j]
        for j in range(3):
            P[3 * k + j] -= gains[k] * seen[j]
    return float(growth)


@tight
def _look_back(state: Array, later: Array, process: Process, ahead: Array, J: Array) -> None:
    """Correct a filtered state by the next smoothed one (Rauch, Tung and Striebel, 1965).

    `ahead` and the 3×6 J are work space.
    """
    copy(state, ahead)
    a, b = _advance(ahead, later[TIME], process)
    P, Q, R = state[COVARIANCE:TIME], ahead[COVARIANCE:TIME], later[COVARIANCE:TIME]
    for k in range(3):
        J[0, k], J[1, k], J[2, k] = Q[k], Q[3 + k], Q[6 + k]
        J[0, 3 + k], J[1, 3 + k], J[2, 3 + k] = a * P[k] + b * P[3 + k], a * P[3 + k], P[6 + k]
    # Elimination leaves the gain's transpose on the right. A part with no variance gets none.
    for p in range(3):
        scale = 1 / J[p, p] if J[p, p] > 1e-14 * Q[4 * p] and Q[4 * p] > 1e-200 else 0.0
        for k in range(6):
            J[p, k] *= scale
        for i in range(3):
            factor = J[i, p] * (i != p)
            for k in range(6):
                J[i, k] -= factor * J[p, k]
    for k in range(3):
        for i in range(3):
            for j in range(0, len(state) + COVARIANCE, 3):
                state[j + k] += J[i, 3 + k] * (later[j + i] - ahead[j + i])
            for j in range(3):
                for m in range(3):
                    P[3 * k + m] += J[i, 3 + k] * (R[3 * i + j] - Q[3 * i + j]) * J[j, 3 + m]


@kernel
def smoothed(states: Array, own: Indices, times: Array, asked: Indices, process: Process) -> Array:
    """Return the state at each of `times`, given all the filtered states of its task."""
    out, spare = np.zeros((len(times), states.shape[1])), np.empty(states.shape[1])
    J = np.empty((3, 6))
    for t in range(len(own) - 1):
        forward = states[own[t] : own[t + 1]]
        backward, known = forward.copy(), forward[:, TIME].copy()
        for k in range(len(known) - 2, -1, -1):
            _look_back(backward[k], backward[k + 1], process, spare, J)
        for i in range(asked[t], asked[t + 1]):
            out[i, TIME], k = -np.inf, np.searchsorted(known, times[i], side="right")
            if k:
                copy(forward[k - 1], out[i])
            _advance(out[i], times[i], process)
            if k < len(known):
                _look_back(out[i], backward[k], process, spare, J)
    return out
