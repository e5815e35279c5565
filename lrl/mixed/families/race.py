"""The integrals of a softmax whose scores are independent and normal.

A softmax is a race: each score gets Gumbel noise, and the highest wins. So its mean is an integral
over the winning value t alone, of the winner's density at t times the chance that all others fall
short. Both come from a table, as Poisson's likelihoods of 1 and of 0 at the score less t.

Set r has the entries starts[r] to starts[r + 1].
"""

import functools

import numpy as np

from lrl.core.arrays import Array, Indices
from lrl.core.compiled import address
from lrl.core.kernels import kernel, tight
from lrl.losses.poisson import Poisson
from lrl.mixed.families.quadrature import MOST_NODES, newton_step, tilted

# The table has a line for each share of the variance that is the score's, and not the noise's.
# Along it run the scores less t, in standard deviations of both.
_NOISE, _LINES, _FIRST, _STEP, _POINTS = np.pi**2 / 6, 48, -14.0, 0.05, 380
_DEPTH = 9.0


@functools.cache
def table() -> Array:
    """Return (loses, wins) × lines × points × (minus the log chance, its slope, its curvature)."""
    shares, z = np.arange(_LINES)[:, None] / _LINES, _FIRST + _STEP * np.arange(_POINTS)
    scales = np.sqrt(_NOISE / (1 - shares)) + 0 * z
    x, v, parts = (z * scales).ravel(), (shares * scales**2).ravel(), []
    for y in (0.0, 1.0):
        _, slopes, bends, costs = tilted(address(Poisson()), x, v, y + 0 * x, 1 + 0 * x, 0 * x)
        if not y:
            # Far from its bend a chance is too near 1 for its logarithm to be integrated.
            costs = np.where(slopes < 1e-3, _cumulative(slopes * scales.ravel()), costs)
        parts.append([costs + y, slopes * scales.ravel(), scales.ravel() ** 2 / (1 / bends + v)])
    return np.ascontiguousarray(np.reshape(parts, (2, 3, _LINES, _POINTS)).transpose(0, 2, 3, 1))


def _cumulative(slopes: Array) -> Array:
    slopes = slopes.reshape(_LINES, _POINTS)
    return (_STEP * (slopes.cumsum(axis=1) - slopes / 2)).ravel()  # type: ignore[no-any-return]


@tight
def _place(variances: Array, places: Array) -> float:
    """Fill in each entry's line and the inverse of its scale, and return the least variance."""
    least = np.inf
    for k in range(len(variances)):
        total, least = _NOISE + variances[k], min(least, variances[k])
        places[k, 0] = min(_LINES * variances[k] / total, _LINES - 1.000001)
        places[k, 1] = 1 / np.sqrt(total)
    return least


@tight
def _look_up(table: Array, means: Array, places: Array, winner: int, t: float, out: Array) -> None:
    """Fill in each entry's cost at the winning value t, and its two derivatives in the mean."""
    for k in range(len(means)):
        own, line, unit = table[1 if k == winner else 0], places[k, 0], places[k, 1]
        point = ((means[k] - t) * unit - _FIRST) / _STEP
        inside = min(point, _POINTS - 1.000001) if point > 0 else 0.0
        i, j = int(line), int(inside)
        a, b, beyond = line - i, inside - j, (point - inside) * _STEP
        for c in range(3):
            low = own[i, j, c] + b * (own[i, j + 1, c] - own[i, j, c])
            high = own[i + 1, j, c] + b * (own[i + 1, j + 1, c] - own[i + 1, j, c])
            out[k, c] = low + a * (high - low)
        if beyond < 0 and k != winner:
            fading = np.exp(max(beyond / unit, -600.0))
            for c in range(3):
                out[k, c] *= fading
        elif beyond:
            bend = out[k, 2] * (beyond > 0)
            out[k, 0] += beyond * (out[k, 1] + beyond * bend / 2)
            out[k, 1] += beyond * bend
        out[k, 1] *= unit
        out[k, 2] *= unit * unit


@tight
def _sum(found: Array, column: int) -> float:
    total = 0.0
    for k in range(len(found)):
        total += found[k, column]
    return total


@kernel
def matched(table: Array, means: Array, variances: Array, won: Array, starts: Indices) -> Array:
    """Return three rows that describe minus the log chance of each set's winner, in the means.

    They are its slope, the λ for which its curvature is about diag(λ) − λλᵀ/Σλ, and at the winner
    its value.
    """
    out, state, most = np.zeros((3, len(means))), np.empty(3), np.diff(starts).max()
    all_places, all_found, all_squares = np.empty((most, 2)), np.empty((most, 3)), np.empty(most)
    for r in range(len(starts) - 1):
        own = slice(starts[r], starts[r + 1])
        m, slopes, bends, winner = means[own], out[0, own], out[1, own], int(won[own].argmax())
        places, found, squares = all_places[: len(m)], all_found[: len(m)], all_squares[: len(m)]
        narrowest = _place(variances[own], places)
        t, state[0], state[1], state[2] = m.max() + 0.5, -np.inf, np.inf, 2.0
        for _ in range(100):
            _look_up(table, m, places, winner, t, found)
            slope, bend = -_sum(found, 1), _sum(found, 2) + 1e-12
            if slope * slope < 0.2 * bend:
                break
            t = newton_step(t, slope, bend, state)
        width, least, total, squares[:] = 1 / np.sqrt(bend), _sum(found, 0), 0.0, 0.0
        step = min(width, max(0.9 * np.sqrt(1 + narrowest), width / 6))
        for side in (-1, 1):
            for node in range((side + 1) // 2, MOST_NODES):
                if node:
                    _look_up(table, m, places, winner, t + side * node * step, found)
                fall = _sum(found, 0) - least
                if not fall < _DEPTH:
                    break
                mass = np.exp(-fall)
                total += mass
                for k in range(len(m)):
                    slopes[k] += mass * found[k, 1]
                    squares[k] += mass * found[k, 1] ** 2
                    bends[k] += mass * found[k, 2]
        # The bends are those at a known t. Scale them to the trace that is left as t varies.
        slopes[winner], whole, trace, expected = 0.0, bends.sum() + 1e-300, 0.0, 1e-300
        for k in range(len(m)):
            slopes[k] /= total
            if k != winner:
                trace += (bends[k] - squares[k]) / total + slopes[k] ** 2
                expected += bends[k] * (1 - bends[k] / whole)
        bends *= min(max(trace / expected, 0.3 / total), 1.5 / total)
        slopes[winner] = -slopes.sum()
        out[2, starts[r] + winner] = least - np.log(total * step)
    return out


@kernel
def chances(table: Array, means: Array, variances: Array, starts: Indices) -> Array:
    """Return each entry's chance of winning its set."""
    out, most = np.zeros(len(means)), np.diff(starts).max()
    all_places, all_found = np.empty((most, 2)), np.empty((most, 3))
    for r in range(len(starts) - 1):
        own = slice(starts[r], starts[r + 1])
        m, v, won = means[own], variances[own], out[own]
        places, found = all_places[: len(m)], all_found[: len(m)]
        step = max(0.6 * np.sqrt(1 + _place(v, places)), np.sqrt(v.max()) / 16)
        for side in (-1, 1):
            for node in range((side + 1) // 2, MOST_NODES):
                _look_up(table, m, places, -1, m.max() + side * node * step, found)
                cost = _sum(found, 0)
                mass = np.exp(-cost)
                for k in range(len(m)):
                    won[k] += mass * found[k, 1]
                if not 1e-5 < cost < 1.5 * _DEPTH and (cost < 1) == (side > 0):
                    break
        won /= won.sum()
    return out
