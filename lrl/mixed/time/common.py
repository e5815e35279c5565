"""What all series do together: a level with a damped slope, a season that wanders, and shocks.

It is a Gaussian process at a few hundred knots, whose variances maximise the likelihood.
"""

import functools
from collections.abc import Iterable
from typing import Self

import attrs
import numpy as np
import scipy.linalg
from scipy import sparse

from lrl.core.arrays import Array, Indices, Matrix
from lrl.mixed.gaussian.system import System
from lrl.mixed.time.calendar import Calendar

_KNOTS, _LEAST_SERIES = 400, 3
_SHARE = 0.25
# The horizons, in steps, at which forecasts are kept. Between them they are interpolated.
_AHEAD = np.unique(np.geomspace(1, 1e6, 160).round())
_SHOCK, _SEASON, _STEP, _SLOPE = range(4)
_ORDERS = (
    (_STEP, _SHOCK, _SLOPE, _STEP, _SEASON),
    (_SHOCK, _STEP, _SLOPE, _SHOCK, _SEASON),
    (_SLOPE, _SEASON, _STEP, _SEASON, _SLOPE),
)
# The log likelihood that each part must add. The slope is only shrunk, since the series'
# own slopes are measured from it, and would lose with it all that they have in common.
_PRICES = np.array([2.0, 2.0, 2.0, 0.0])
# A jump or a spike stands out by so many standard errors, and by so many times the median of its
# kind, which is five standard deviations. The second holds even where it has inflated the first.
_CLEAR, _APART = 3.0, 7.5
# The slope's timescale, in spans of the rows.
_LASTING = 2.0
_VARIANCES = np.append(0.0, np.geomspace(1e-10, 10, 34))


@attrs.frozen(eq=False)
class Common:
    """The posterior of the common level.

    Attributes:
        knots: Positions, up to the `end` of the rows and then beyond it.
        means: knots × responses.
        variances: How uncertain its change is over each of the horizons `_AHEAD`.
        noise: The variance of a shock that passes within a step.
    """

    knots: Array
    means: Array
    variances: Array
    noise: float = 0.0

    @classmethod
    def none(cls, end: float = 0.0) -> Self:
        knots = end + np.append(0, _AHEAD)
        return cls(knots, np.zeros((len(knots), 1)), 0 * _AHEAD)

    @property
    def end(self) -> float:
        return float(self.knots[-1 - len(self.variances)])

    @property
    def step(self) -> float:
        """The variance of its change in one step."""
        return float(self.variances[0])

    @property
    def walk(self) -> float:
        """The part of that which each further step adds again."""
        return float(np.min(self.variances / (self.knots[-len(self.variances) :] - self.end)))

    def levels(self, positions: Array) -> Array:
        """Return rows × responses."""
        return np.column_stack([np.interp(positions, self.knots, own) for own in self.means.T])

    def forecast_variances(self, horizons: Array) -> Array:
        """Return what it adds to forecasts that lie so far past all that a series has shown."""
        ahead = self.knots[-1 - len(self.variances) :] - self.end
        change = np.interp(horizons, ahead, np.append(0.0, self.variances))
        return change + self.noise * (horizons > 0)  # type: ignore[no-any-return]

    def refitted(
        self, system: System, positions: Array, calendar: Calendar, penalty: Array, noise: float
    ) -> tuple[Self, Array, Array]:
        """Return the level that suits a system whose scores hold this one.

        Also return the changes that go with it: of the exact coefficients, whose prior has the
        gradient and the precision in `penalty`, and of the season's, which has wandered so far.
        A coefficient of infinite precision is held.
        """
        knots, exact = np.unique(positions), system.A.block
        is_whole = len(knots) <= _KNOTS
        knots = knots[np.unique(np.linspace(0, len(knots) - 1, _KNOTS).round().astype(np.int64))]
        size, count, waves = len(knots), len(system.scores), calendar.waves(knots)
        A = sparse.hstack([_hats(knots, positions), sparse.csr_array(exact)], format="csc")
        H, g = _equations(system, A, system.targets - system.scores + self.levels(positions).T)
        H[:, size:, size:] += np.nan_to_num(penalty[1], posinf=1.0)[:, :, None] * np.eye(
            exact.shape[1]
        )
        g[:, size:] -= penalty[0]
        is_free = np.append(np.ones(size, bool), np.isfinite(penalty[1, 0]))
        H, g = H * is_free * is_free[:, None], g * is_free
        both = np.concatenate([H[:, size:, :size], g[:, size:, None]], axis=2)
        given = np.linalg.pinv(H[:, size:, size:], 1e-13, hermitian=True) @ both
        left = (np.dstack([H[:, :size, :size], g[:, :size]]) - H[:, :size, size:] @ given) / noise
        # Where knots are further apart than rows, they can show no season and no single shock.
        process = _Process(knots, is_whole, waves, left[:, :, :-1], left[:, :, -1])
        means, season, variances, shock = process.posterior()
        change = np.einsum("hjk,kh->hj", given, np.vstack([-means[:size], np.ones(count)]))
        means[:size] -= waves @ season
        return (
            type(self)(np.append(knots, knots[-1] + _AHEAD), means, variances, shock),
            change,
            season.T,
        )


def spanned(positions: Array, starts: Indices) -> tuple[float, float]:
    """Return the first and the last time at which enough series run to show what all do.

    A few that run on after most have ended, or that have a mistyped date, do not speak for all.
    """
    firsts, lasts = np.sort(positions[starts[:-1]]), np.sort(positions[starts[1:] - 1])

    def running(times: Array) -> Indices:
        return np.searchsorted(firsts, times, "right") - np.searchsorted(lasts, times)

    if (most := running(firsts).max()) < _LEAST_SERIES:
        # Series of one row each may still share a level.
        return (firsts[0], lasts[-1]) if len(firsts) >= 10 * _LEAST_SERIES else (lasts[-1],) * 2
    begun, going_on = (
        running(firsts) >= _LEAST_SERIES,
        running(lasts) >= max(most * _SHARE, _LEAST_SERIES),
    )
    return firsts[begun][0], lasts[going_on][-1]


def _hats(knots: Array, positions: Array) -> Matrix:
    """Return the rows × knots matrix that interpolates."""
    places = np.interp(positions, knots, np.arange(len(knots)))
    below = np.minimum(places.astype(np.int64), len(knots) - 2)
    entries, columns = np.c_[1 - places + below, places - below], np.c_[below, below + 1]
    parts = entries.ravel(), columns.ravel(), 2 * np.arange(len(places) + 1)
    return sparse.csr_array(parts, (len(places), len(knots)))


def _equations(system: System, A: Matrix, residuals: Array) -> tuple[Array, Array]:
    """Return each response's AᵀSA and AᵀSr."""
    count, rows = len(residuals), A.T.tocsr()

    def pulled(M: Array) -> Array:
        return np.array([rows @ own for own in system.pulls(M).reshape(count, A.shape[0], -1)])

    parts = (A[:, first : first + 32].toarray(order="C") for first in range(0, A.shape[1], 32))
    H = np.concatenate([pulled(np.tile(part, (count, 1))) for part in parts], axis=2)
    return H, pulled(residuals.reshape(-1, 1))[:, :, 0]


class _Process:
    """The level at some knots, given each response's information on it and its gradient.

    Its parts are shocks, the season's steps, the level's, and a slope.
    """

    def __init__(
        self, knots: Array, is_whole: bool, waves: Array, information: Array, gradient: Array
    ) -> None:
        values, vectors = np.linalg.eigh(information)
        roots = np.sqrt(np.maximum(values, 1e-12 * values.max(initial=1e-200)))
        # The rows are as good as observations of B times the level, with errors of variance 1.
        self.B, self.seen = (
            (vectors * roots[:, None]).mT,
            (gradient[:, None] @ vectors)[:, 0] / roots,
        )
        t = self.times = knots - knots[0]
        self.waves, walk = is_whole * waves, np.minimum.outer(t, t)
        season = walk * (self.waves @ self.waves.T)
        self.parts = np.array(
            [is_whole * np.eye(len(t)), season, walk, _sloping(t / t[-1]) * t[-1] ** 2]
        )

    def likeliest(self, upsets: Array) -> Array:
        """Return each part's variance, given the covariance of the jumps and the spikes."""
        parts, B = self.B @ self.parts[:, None] @ self.B.mT, self.B
        least = np.eye(len(upsets)) + B @ upsets @ B.mT

        @functools.cache
        def cost(x: tuple[int, ...]) -> float:
            V = least + np.tensordot(_VARIANCES[list(x)], parts, 1)
            return float(_PRICES @ np.sign(x) + sum(map(_cost, V, self.seen)))

        def along(x: tuple[int, ...], j: int, values: Iterable[int]) -> tuple[int, ...]:
            found = ((*x[:j], k, *x[j + 1 :]) for k in values if 0 <= k < len(_VARIANCES))
            return min([x, *found], key=cost) if parts[j].any() else x

        def coarse(order: Iterable[int]) -> tuple[int, ...]:
            x: tuple[int, ...] = (0,) * len(parts)
            for j in order:
                x = along(x, j, (0, *range(2, len(_VARIANCES), 3)))
            return x

        # Whichever part comes first takes up much of the others.
        x = min(map(coarse, _ORDERS), key=cost)
        for j in (_STEP, _SHOCK, _SLOPE, _SEASON) * 2:
            while x[j] and x != (x := along(x, j, (0, x[j] - 1, x[j] + 1))):
                pass
        return _VARIANCES[list(x)]

    def _solved(self, sizes: Array, upsets: Array) -> tuple[Array, Array, Array]:
        """Return the prior covariance K, the responses' mean (K + noise)⁻¹, and K⁻¹·means."""
        K, B = np.tensordot(sizes, self.parts, 1) + upsets, self.B
        found = B.mT @ np.linalg.solve(np.eye(len(K)) + B @ K @ B.mT, np.dstack([B, self.seen]))
        return K, found[:, :, :-1].mean(axis=0), found[:, :, -1].T

    def posterior(self) -> tuple[Array, Array, Array, float]:
        """Return the means at the knots and `_AHEAD`, the season's change, and the variances."""
        t = self.times
        jumps, spikes = upsets = np.zeros((2, len(t)))
        for rounds in range(3, -1, -1):
            covariance = np.minimum.outer(*[jumps.cumsum()] * 2) + np.diag(spikes)
            K, precision, pulls = self._solved(sizes := self.likeliest(covariance), covariance)
            if not (rounds and (found := _upsets(precision, pulls, upsets)).any()):
                break
            upsets += found

        # A slope is trusted for about as long as it has been seen.
        carried = -t[-1] * np.expm1(-_AHEAD / t[-1])
        # These are the covariances of the last level and of the last slope with each knot's level.
        last = sizes[_STEP] * t + sizes[_SLOPE] * self.parts[_SLOPE, -1] + jumps.cumsum()
        slope = (
            sizes[_SLOPE]
            * _LASTING
            * t[-1]
            * np.exp(-1 / _LASTING)
            * np.expm1(t / t[-1] / _LASTING)
        )
        doubt = max(sizes[_SLOPE] - slope @ precision @ slope, 0.0)
        variances = sizes[_STEP] * _AHEAD + doubt * carried**2 + (jumps[-1] + spikes[-1]) / 2
        variances += sizes[_SEASON] * _AHEAD * np.square(self.waves).sum(axis=1).mean()
        season = sizes[_SEASON] * (t * self.waves.T) @ pulls
        return (
            np.vstack([K, last + carried[:, None] * slope]) @ pulls,
            season,
            variances,
            float(sizes[_SHOCK]),
        )


def _upsets(precision: Array, pulls: Array, known: Array) -> Array:
    """Return the variances of further lasting jumps, and of passing spikes, at each knot.

    A jump would pass for a slope, and a spike for a season. Each in turn is the one whose effect
    is clearest (de Jong and Penzer, 1998). At the last knot they look alike, so the earlier ones
    decide.
    """
    n, found = len(pulls), np.zeros_like(known)
    shapes = np.hstack([np.tri(n), np.eye(n)])
    information, scores = shapes.T @ precision @ shapes, shapes.T @ pulls
    least = 1e-9 * np.abs(information).max() + 1e-200
    while np.count_nonzero(known + found) < n // 6:
        own = np.maximum(np.diag(information), least)
        clear = (np.abs(scores).max(axis=1) / np.sqrt(own)).reshape(2, n)
        is_upset = clear > np.maximum(_APART * np.median(clear, axis=1, keepdims=True), _CLEAR)
        is_upset[0, 0] = False
        if not (is_upset := is_upset & (known + found == 0)).any():
            break
        k = np.argmax(clear * is_upset)
        found.flat[k], taken = np.square(scores[k] / own[k]).max(), information[k] / own[k]
        scores, information = (
            scores - np.outer(taken, scores[k]),
            information - np.outer(taken, information[k]),
        )
    counts = np.count_nonzero((known + found)[:, :-1], axis=1) + np.array([1, 0])
    found[:, -1] = found[:, -1].sum() * counts / counts.sum()
    return found


def _sloping(t: Array) -> Array:
    """Return the covariance of how far a slope of variance 1 carries a level, at times up to 1."""
    s, t = t[:, None] / _LASTING, t / _LASTING
    bends = np.expm1(-s) + np.expm1(-t) - np.expm1(-np.abs(s - t))
    return _LASTING**2 * (2 * np.minimum(s, t) + bends)  # type: ignore[no-any-return]


def _cost(V: Array, seen: Array) -> float:
    """Return minus the log density of `seen` under the covariance V."""
    L, failed = scipy.linalg.lapack.dpotrf(V, lower=True)
    if failed:
        return np.inf
    whitened = scipy.linalg.solve_triangular(L, seen, lower=True, check_finite=False)
    return float(np.log(np.diag(L)).sum() + whitened @ whitened / 2)
