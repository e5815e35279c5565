"""The Kalman filter and smoother of one series under one regime, and their loops over many.

A state has q + 2 entries: Z's coefficients, of which the last is the level, then the slope, then
the swing. A row sees z·coefficients + swing. Times are positions, and count steps.

A record is a state as it is kept: the sums below, the state's mean, the part of that mean which
comes from the RAW targets, and the lower triangle of its covariance. Those are the targets before
they are divided by a size, or else all 1, so that a size or a prior mean can be changed afterwards.
"""

import numpy as np

from lrl.core.arrays import Array, Indices
from lrl.core.kernels import copy, dot, kernel, tight

# A regime. Two timescales, the multiple of the coefficients' prior covariance, and variances.
NOISE, STEP, SLOPE, SLOPE_TIME, SWING, SWING_TIME, WANDER, SPREAD = range(8)
# A record's sums over its rows: of 1, of the log variances of the prediction errors, and of the
# products of the standardised errors of the targets and of the RAW ones.
COUNT, LOG_DETERMINANT, SQUARES, PRODUCTS, RAW_SQUARES, SUMS = range(6)
# A row. It is seen at its TIME, though it may be LATE by so many steps.
TIME, TARGET, RAW, INFORMATION, LATE = range(5)
# A row of `smoothed`: its score's mean and variance, and then the path at its time.
SCORE, SCORE_VARIANCE, PATH = range(3)
# A row of a path. The variance is that of the level and the swing together.
PATH_LEVEL, PATH_SLOPE, PATH_SWING, PATH_VARIANCE, PATH_TIME = range(5)

# The coefficients' prior covariance; the first of the season's among them; a time after which the
# next two are added to each regime's STEP and NOISE; and what each new time keeps of the sums.
Setting = tuple[Array, int, float, float, float, float]
# Over a gap: how much of the slope the level gains, and what is left of the slope and the swing.
# Then the new variance of the level, its covariance with the slope, and that of the other two.
Transition = tuple[float, float, float, float, float, float, float]


def record_width(q: int) -> int:
    return SUMS + (q + 2) * (q + 7) // 2


@tight
def transition(regime: Array, gap: float) -> Transition:
    tau, size = regime[SLOPE_TIME], regime[SLOPE]
    lost, kept = -np.expm1(-gap / tau), np.exp(-gap / regime[SWING_TIME])
    level = regime[STEP] * gap + size * tau**2 * max(2 * (gap / tau - lost) - lost**2, 0.0)
    slope, swing = size * lost * (2 - lost), regime[SWING] * (1 - kept**2)
    return tau * lost, 1 - lost, kept, level, size * tau * lost**2, slope, swing


@tight
def advance(m: Array, P: Array, move: Transition) -> None:
    """Apply a transition to the rows of means m, and to their covariance."""
    carry, damping, kept, of_level, of_both, of_slope, of_swing = move
    level, slope, swing = len(P) - 3, len(P) - 2, len(P) - 1
    for A in (m, P):
        for i in range(len(A)):
            A[i, level] += carry * A[i, slope]
            A[i, slope] *= damping
            A[i, swing] *= kept
    for j in range(len(P)):
        P[level, j] += carry * P[slope, j]
        P[slope, j] *= damping
        P[swing, j] *= kept
    P[level, level] += of_level
    P[level, slope] += of_both
    P[slope, level] += of_both
    P[slope, slope] += of_slope
    P[swing, swing] += of_swing


@tight
def opened(record: Array, regime: Array, C: Array, m: Array, P: Array) -> None:
    """Fill m and P from a record. One that has seen no row is the prior."""
    d, place = len(P), SUMS + 2 * len(P)
    for i in range(d):
        m[0, i], m[1, i] = record[SUMS + i], record[SUMS + d + i]
        for j in range(i + 1):
            P[i, j] = P[j, i] = record[place + j]
        place += i + 1
    if record[COUNT]:
        return
    root = np.sqrt(regime[SPREAD])
    for i in range(d - 2):
        for j in range(d - 2):
            P[i, j] = C[i, j] * (root if i < d - 3 else 1.0) * (root if j < d - 3 else 1.0)
    P[d - 2, d - 2], P[d - 1, d - 1] = regime[SLOPE], regime[SWING]


@tight
def _close(m: Array, P: Array, record: Array) -> None:
    d, place = len(P), SUMS + 2 * len(P)
    for i in range(d):
        record[SUMS + i], record[SUMS + d + i] = m[0, i], m[1, i]
        for j in range(i + 1):
            record[place + j] = P[i, j]
        place += i + 1


@tight
def _run(
    record: Array, regime: Array, now: float, Z: Array, rows: Array, setting: Setting, work: Array
) -> None:
    """Filter rows into a record whose time is `now`.

    `work` has rows as long as a state: m, h, the gain, P, and then any trace for `_look_back`.
    """
    C, season, end, more_step, more_noise, kept = setting
    q, d = len(C), len(C) + 2
    m, h, gain, P, trace = work[:2], work[2], work[3], work[4 : 4 + d], work[4 + d :]
    opened(record, regime, C, m, P)
    usual, h[q], h[q + 1] = transition(regime, 1.0), 0.0, 1.0
    for i in range(len(rows)):
        time = rows[i, TIME]
        if record[COUNT] and time > now:
            advance(m, P, usual if time - now == 1 else transition(regime, time - now))
            P[q - 1, q - 1] += more_step * max(time - max(now, end), 0.0)
            for j in range(SUMS):
                record[j] *= kept
            for j in range(season, q - 1):
                P[j, j] += regime[WANDER] * (time - now)
        now, noise = time, regime[NOISE] / rows[i, INFORMATION]
        unknown = more_noise * (time > end)
        if rows[i, LATE]:
            since = transition(regime, rows[i, LATE])
            unknown += since[3] + 2 * regime[SWING] * (1 - since[2])
        copy(Z[i], h)
        for j in range(d):
            gain[j] = dot(P[j], h)
        unknown += max(dot(gain, h), 0.0)
        total, expected = unknown + noise, dot(m[0], h)
        error, raw = rows[i, TARGET] - expected, rows[i, RAW] - dot(m[1], h)
        for j in range(d):
            share = gain[j] / total
            m[0, j] += share * error
            m[1, j] += share * raw
            for k in range(d):
                P[j, k] -= share * gain[k]
        record[COUNT] += 1
        record[LOG_DETERMINANT] += np.log(total)
        record[SQUARES] += error**2 / total
        record[PRODUCTS] += error * raw / total
        record[RAW_SQUARES] += raw**2 / total
        if len(trace):
            own = trace[6 * i : 6 * i + 6]
            for k in range(3):
                copy(P[q - 1 + k], own[k])
                own[4, k] = m[0, q - 1 + k]
            copy(gain, own[3])
            own[5, 0], own[5, 1], own[5, 2] = expected, unknown, noise
    _close(m, P, record)


@kernel
def filtered(
    records: Array,
    regimes: Array,
    tasks: Indices,
    latest: Array,
    Z: Array,
    rows: Array,
    starts: Indices,
    setting: Setting,
) -> None:
    """Add the rows of tasks[k] to records[k], under regimes[k]."""
    work = np.empty((Z.shape[1] + 6, Z.shape[1] + 2))
    for k in range(len(records)):
        own = slice(starts[tasks[k]], starts[tasks[k] + 1])
        _run(records[k], regimes[k], latest[tasks[k]], Z[own], rows[own], setting, work)


@tight
def _look_back(trace: Array, regime: Array, Z: Array, rows: Array, work: Array, out: Array) -> None:
    """Fill `out` with a series' smoothed rows (Durbin and Koopman, 2012, section 4.4)."""
    q, d = Z.shape[1], Z.shape[1] + 2
    r, b, h, through, N = work[0], work[1], work[2], work[3], work[4 : 4 + d]
    for j in range(d):
        r[j] = 0.0
        for k in range(d):
            N[j, k] = 0.0
    usual = transition(regime, 1.0)
    for i in range(len(rows) - 1, -1, -1):
        own = trace[6 * i : 6 * i + 6]
        gain, expected, unknown, noise = own[3], own[5, 0], own[5, 1], own[5, 2]
        total, error, variance = unknown + noise, rows[i, TARGET] - expected, 0.0
        for j in range(d):
            b[j], through[j] = own[0, j] + own[2, j], dot(N[j], gain) / total
        for j in range(d):
            variance += b[j] * dot(N[j], b)
        for k in range(3):
            out[i, PATH + k] = own[4, k] + dot(own[k], r)
        out[i, PATH + PATH_VARIANCE] = max(b[q - 1] + b[q + 1] - variance, 0.0)
        pulled, held = dot(gain, r) / total, dot(gain, through) / total
        out[i, SCORE] = expected + unknown * error / total + noise * pulled
        out[i, SCORE_VARIANCE] = max(unknown * noise / total - noise**2 * held, 0.0)
        copy(Z[i], h)
        for j in range(d):
            r[j] += h[j] * (error / total - pulled)
            first = (1 / total + held) * h[j] - through[j]
            for k in range(d):
                N[j, k] += first * h[k] - h[j] * through[k]
        gap = rows[i, TIME] - rows[max(i - 1, 0), TIME]
        carry, damping, kept = (usual if gap == 1 else transition(regime, gap))[:3]
        for A in (work[:1], N):
            for j in range(len(A)):
                A[j, q] = carry * A[j, q - 1] + damping * A[j, q]
                A[j, q + 1] *= kept
        for j in range(d):
            N[q, j] = carry * N[q - 1, j] + damping * N[q, j]
            N[q + 1, j] *= kept


@kernel
def smoothed(
    records: Array,
    regimes: Array,
    weights: Array,
    scales: Array,
    latest: Array,
    Z: Array,
    rows: Array,
    starts: Indices,
    setting: Setting,
) -> Array:
    """Return the rows' posteriors, averaged over the regimes by each task's `weights`.

    The records, tasks × regimes, are those before these rows. `scales` are for the path.
    """
    out, d = np.zeros((len(rows), PATH + PATH_TIME)), Z.shape[1] + 2
    for t in range(len(records)):
        own, count = slice(starts[t], starts[t + 1]), starts[t + 1] - starts[t]
        work, found = np.empty((4 + d + 6 * count, d)), np.empty((count, out.shape[1]))
        for k in range(len(regimes)):
            if not weights[t, k]:
                continue
            _run(records[t, k].copy(), regimes[k], latest[t], Z[own], rows[own], setting, work)
            _look_back(work[4 + d :], regimes[k], Z[own], rows[own], work, found)
            for i in range(count):
                found[i, PATH + PATH_VARIANCE] *= scales[t, k]
                for j in range(out.shape[1]):
                    out[starts[t] + i, j] += weights[t, k] * found[i, j]
    return out


@tight
def _between(path: Array, time: float, regime: Array) -> tuple[float, float, float]:
    """Return the level plus the swing before a path's end, the path's variance there, and more.

    That is the variance of the way from the known times to this one.
    """
    after = int(np.searchsorted(path[:, PATH_TIME], time, side="right"))
    a, b = path[max(after - 1, 0)], path[after]
    first, second = transition(regime, abs(time - a[-1])), transition(regime, b[-1] - time)
    if not after:
        mean = b[PATH_LEVEL] - first[0] * b[PATH_SLOPE] + first[2] * b[PATH_SWING]
        return mean, b[PATH_VARIANCE], first[3] + first[6]
    carry, damping, kept, p, c, s, of_swing = transition(regime, b[-1] - a[-1])
    # The covariances of the level at this time with the next known level and slope.
    u, v = first[3] + second[0] * first[4], second[1] * first[4]
    s = s * (1 + 1e-9) + 1e-300
    of_level = (u - v * c / s) / (p - c * c / s + 1e-300)
    of_slope, share = (v - of_level * c) / s, first[6] * second[2] / (of_swing + 1e-300)
    mean = a[PATH_LEVEL] + first[0] * a[PATH_SLOPE] + first[2] * a[PATH_SWING]
    mean += of_level * (b[PATH_LEVEL] - a[PATH_LEVEL] - carry * a[PATH_SLOPE])
    mean += of_slope * (b[PATH_SLOPE] - damping * a[PATH_SLOPE])
    mean += share * (b[PATH_SWING] - kept * a[PATH_SWING])
    more = first[3] - of_level * u - of_slope * v + first[6] * (1 - share * second[2])
    along = (time - a[-1]) / (b[-1] - a[-1])
    return mean, (1 - along) * a[PATH_VARIANCE] + along * b[PATH_VARIANCE], max(more, 0.0)


@kernel
def predicted(
    records: Array,
    regimes: Array,
    weights: Array,
    scales: Array,
    path: Array,
    own: Indices,
    Z: Array,
    times: Array,
    starts: Indices,
    setting: Setting,
    with_variances: bool,
) -> tuple[Array, Array]:
    """Return the mean and the variance of each row's score, over the mixture of the regimes.

    The regimes' standard deviations are averaged. With their variances, an unlikely regime would
    decide a far forecast's interval, and under a log link its mean.
    Task t has the rows own[t] to own[t + 1] of the path, and starts[t] to starts[t + 1] of Z.
    """
    C, season, q, d = setting[0], setting[1], Z.shape[1], Z.shape[1] + 2
    means, squares, deviations = np.zeros(len(Z)), np.zeros(len(Z)), np.zeros(len(Z))
    m, P, h = np.empty((2, d)), np.empty((d, d)), np.empty(d)
    for t in range(len(records)):
        known = path[own[t] : own[t + 1]]
        for k in range(len(regimes)):
            if not weights[t, k]:
                continue
            opened(records[t, k], regimes[k], C, m, P)
            for i in range(starts[t], starts[t + 1]):
                gap = times[i] - known[-1, PATH_TIME] if len(known) else 0.0
                copy(Z[i], h)
                if gap < 0:
                    mean, variance, more = _between(known, times[i], regimes[k])
                    h[q - 1] = h[q] = h[q + 1] = 0.0
                else:
                    move, mean, variance = transition(regimes[k], gap), 0.0, 0.0
                    h[q], h[q + 1], more = move[0], move[2], move[3] + move[6]
                    more += gap * regimes[k, WANDER] * dot(h[season : q - 1], h[season : q - 1])
                for j in range(d * with_variances):
                    more += h[j] * dot(P[j], h)
                mean += dot(m[0], h)
                means[i] += weights[t, k] * mean
                squares[i] += weights[t, k] * mean**2
                deviations[i] += weights[t, k] * np.sqrt(max(variance + scales[t, k] * more, 0.0))
    for i in range(len(Z)):
        squares[i] = max(squares[i] - means[i] ** 2, 0.0) + deviations[i] ** 2
    return means, squares


@kernel
def gains(dynamics: Array, information: Array, starts: Indices) -> Array:
    """Filter a level, a slope and a swing alone. Each row has its regime, with its time first.

    Return each row's transition, its three gains, and the factor by which they widen its variance.
    A task's first row has −1 first. Its level is the intercept, and so is left out.
    """
    steps, m, P, seen = (
        np.zeros((len(information), 7)),
        np.zeros((0, 3)),
        np.zeros((3, 3)),
        np.zeros(3),
    )
    for t in range(len(starts) - 1):
        for i in range(starts[t], starts[t + 1]):
            regime = dynamics[i % len(dynamics)]
            if i > starts[t]:
                move = transition(regime, regime[0] - dynamics[(i - 1) % len(dynamics), 0])
                advance(m, P, move)
                steps[i, 0], steps[i, 1], steps[i, 2] = move[:3]
            else:
                P[:] = 0.0
                P[1, 1], P[2, 2], steps[i, 0] = regime[SLOPE], regime[SWING], -1.0
            for k in range(3):
                seen[k] = P[k, 0] + P[k, 2]
            steps[i, 6] = 1 + information[i] * max(seen[0] + seen[2], 0.0)
            for k in range(3):
                steps[i, 3 + k] = information[i] * seen[k] / steps[i, 6]
                for j in range(3):
                    P[k, j] -= steps[i, 3 + k] * seen[j]
    return steps
