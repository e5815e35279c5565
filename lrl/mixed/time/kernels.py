"""The Kalman filter's and the smoother's loops. Task t has rows starts[t] to starts[t + 1].

A state is a level, its slope and a walk for each filtered column, then their common 3×3 covariance,
and then the time. A row sees the sum of the level and the walk.
"""

import numpy as np

from lrl.core.arrays import Array, Indices
from lrl.core.kernels import copy, kernel, tight

# Counted from a state's end: the last filtered column's entries, the covariance's first, the time.
LEVEL, SLOPE, WALK, COVARIANCE, TIME = -13, -12, -11, -10, -1
# A drift's variance, timescale and smoothness, and its walk's rate and start.
Process = tuple[float, float, float, float, float]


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
    """Filter the columns of M, which may be none, from each task's state `before`.

    Return the state after each row, the row's prediction errors, and its steps: the transition's a
    and b, the three Kalman gains, and the factor by which the drift widens the row's variance.
    """
    states, errors = np.empty((len(M), before.shape[1])), np.empty_like(M)
    steps, seen = np.empty((len(M), 6)), np.empty(3)
    for t in range(len(starts) - 1):
        for i in range(starts[t], starts[t + 1]):
            copy(states[i - 1] if i > starts[t] else before[t], states[i])
            steps[i, 0], steps[i, 1] = _advance(states[i], times[i], process)
            steps[i, 5] = _observe(states[i], M[i], information[i], errors[i], steps[i, 2:5], seen)
    return states, errors, steps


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


@kernel
def innovations(steps: Array, M: Array) -> Array:
    """Return `filtered`'s prediction errors from its steps, given no earlier rows and no walk."""
    out, level, slope = np.empty_like(M), np.zeros(M.shape[1]), np.zeros(M.shape[1])
    for i in range(len(M)):
        a, b, gain, slope_gain = steps[i, 0], steps[i, 1], steps[i, 2], steps[i, 3]
        for j in range(len(level)):
            predicted = a * level[j] + b * slope[j]
            out[i, j] = M[i, j] - predicted
            level[j], slope[j] = predicted + gain * out[i, j], a * slope[j] + slope_gain * out[i, j]
    return out


@kernel
def innovations_transposed(steps: Array, U: Array) -> Array:
    """Apply the transpose of `innovations`."""
    out, level, slope = np.empty_like(U), np.zeros(U.shape[1]), np.zeros(U.shape[1])
    for i in range(len(U) - 1, -1, -1):
        a, b, gain, slope_gain = steps[i, 0], steps[i, 1], steps[i, 2], steps[i, 3]
        for j in range(len(level)):
            out[i, j] = U[i, j] + gain * level[j] + slope_gain * slope[j]
            predicted = level[j] - out[i, j]
            level[j], slope[j] = a * predicted, b * predicted + a * slope[j]
    return out


@kernel
def precisions(steps: Array, weights: Array) -> Array:
    """Return the diagonal of Jᵀ·diag(weights)·J, where J is the matrix of `innovations`."""
    out, p, c, s = np.empty(len(weights)), 0.0, 0.0, 0.0
    for i in range(len(weights) - 1, -1, -1):
        # [[p, c], [c, s]] is the curvature of the later rows' squares in the level and the slope.
        a, b, gain, slope_gain = steps[i, 0], steps[i, 1], steps[i, 2], steps[i, 3]
        first, second = gain * p + slope_gain * c, gain * c + slope_gain * s
        out[i] = weights[i] + gain * first + slope_gain * second
        p, c = p - 2 * first + out[i], c - second
        p, c, s = a * a * p, a * (b * p + a * c), b * b * p + 2 * a * b * c + a * a * s
    return out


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


@kernel
def first_later(states: Array, firsts: Indices, ends: Indices, time: float) -> Indices:
    """Return, in each run of states, the place of the first that is later than `time`."""
    out = firsts.copy()
    for t in range(len(out)):
        out[t] += np.searchsorted(states[firsts[t] : ends[t], TIME], time, side="right")
    return out
