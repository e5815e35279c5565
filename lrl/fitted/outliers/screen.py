"""Finds the targets that lie past a gap in the tail of the errors, and that nothing explains.

Skewed targets have a long tail with no gap, so they stay.
"""

import attrs
import numpy as np

from lrl.core.arrays import Array, dense
from lrl.fitted.outliers import causes
from lrl.fitted.outliers.departures import FAR, RUN, Departures, Fence, ranked
from lrl.mixed.design.rows import Design
from lrl.mixed.design.schema import Mask
from lrl.mixed.time.calendar import Calendar

# At most this share of the rows have a gross error.
_MOST = 0.03
# A gap is at least this ratio, and one that the tail below it leaves with a chance of e^−6.
_GAP, _RARITY = 2.0, 6.0
# A code for "no value" may be in this share of the rows, if the others take so many values.
_CODED, _VALUES = 0.25, 4
# A row that is within so many usual errors on the log scale is no gross error.
_NEAR = 4.0
_LEAST_ROWS, _PAIRS = 8, 4000


def screened(design: Design, y: Array, calendar: Calendar | None) -> tuple[Array, Fence | None]:
    """Return the sign of each row's gross error or 0, and the fence. Series are in time order."""
    if len(y) < _LEAST_ROWS:
        return np.zeros(len(y)), None
    if (sides := _codes(design, y, calendar)).any():
        rest = np.flatnonzero(sides == 0)
        sides[rest], found = screened(design.subset(rest), y[rest], calendar)
        return sides, found
    fence, departures = _departures(design, y, calendar)
    distances = departures.distances(fence)
    for codes in (*design.codes.T, *([design.times] if calendar else [])):
        distances /= np.maximum(causes.alike(distances, codes) / 2, 1.0)
    is_far, multiple = _past_gap(distances)
    if design.copies[is_far].sum() > _MOST * design.copies.sum():
        is_far &= design.copies == 1
    if len(rows := np.flatnonzero(is_far)):
        rows = rows[distances[rows] > FAR * causes.explained(design, distances, rows, calendar)]
        sides[rows] = np.sign(departures.residuals[rows])
        if y.min() >= 0 and sides.max() > 0:
            # Effects that multiply make large targets, which are near on the log scale.
            usual, logs = _departures(design, np.log(y.clip(y[y > 0].min() / 2)), calendar)
            sides[(sides > 0) & (logs.distances(usual) < _NEAR)] = 0
        if not (design.Y % 1).any():
            # A few events make a large rate where the exposure is short.
            sides[(sides > 0) & (design.Y[:, 0] < FAR)] = 0
    if (alone := design.sizes == 1).any():
        # A group's only row can be set only against the other groups.
        levels = departures.centres[design.starts[:-1]]
        apart = Departures.of(levels, np.array([0, len(levels)]), False)
        is_far = _past_gap(
            apart.distances(
                Fence.of(np.abs(apart.residuals), np.full(len(levels), np.median(levels)))
            )
        )[0]
        sides[design.starts[:-1][alone]] = (is_far * np.sign(apart.residuals))[alone]
    kept, multiple = y[sides == 0], max(multiple, _GAP * float(distances[sides == 0].max()))
    return sides, attrs.evolve(
        fence, multiple=multiple, low=float(kept.min()), high=float(kept.max())
    )


def _codes(design: Design, y: Array, calendar: Calendar | None) -> Array:
    """Return the sides of the rows that hold a code such as −9999: one value, far past all others.

    A group or two that are at that value throughout, or from some time on, have it as their level.
    """
    for side, code in ((-1, y.min()), (1, y.max())):
        if not 1 < np.count_nonzero(is_code := y == code) <= _CODED * len(y):
            continue
        others, firsts, places = y[~is_code], design.starts[:-1], np.arange(len(y))
        if np.abs(code - others).min() < FAR * np.ptp(others) or len(np.unique(others)) < _VALUES:
            continue
        if len(np.unique(design.owners[is_code])) < RUN:
            latest = np.maximum.reduceat(np.where(is_code, -1, places), firsts)
            is_code &= latest[design.owners] > (places if calendar else -1)
        if is_code.any() and not causes.go_with_a_feature(design, np.flatnonzero(is_code)):
            return side * is_code.astype(np.float64)  # type: ignore[no-any-return]
    return np.zeros(len(y))


def _departures(design: Design, y: Array, calendar: Calendar | None) -> tuple[Fence, Departures]:
    """Return the usual errors and the rows' own, without the features' linear effects."""
    fence = (found := Departures.of(y, design.starts, bool(calendar))).fence()
    if (effects := _effects(design, y, fence.usual(found.centres), calendar)) is None:
        return fence, found
    found = attrs.evolve(
        Departures.of(y - effects, design.starts, bool(calendar)), centres=found.centres
    )
    # Where features explain nearly all, a slight bend in their effect would pass for an error.
    least, middle = attrs.evolve(fence, unit=fence.unit / 20), np.median(y, keepdims=True)
    return max(least, found.fence(), key=lambda own: own.usual(middle)[0]), found


def _past_gap(distances: Array) -> tuple[Mask, float]:
    """Return which lie past a gap, and where one would lie that left a gap above all the others.

    In a tail of index ξ, k times the log ratio of the kth largest to the next is exponential with
    the mean ξ. So the mean of those below a gap sizes it (Bhattacharya, Kallitsis and Stoev, 2019).
    """
    count = int(2 * _MOST * len(distances)) + 7
    if len(distances) < _LEAST_ROWS:
        return np.zeros(len(distances), bool), np.inf
    top = np.sort(np.partition(distances, -count)[-count:])[::-1].clip(1.0)
    spacings = np.arange(1, count) * -np.diff(np.log(top))
    indices = np.maximum(spacings[::-1].cumsum() / np.arange(1, count), 0.1)[::-1]
    k = np.arange(max(int(_MOST * len(distances)), 2))
    is_gap = (spacings[k] > _RARITY * indices[k + 1]) & (
        top[k] > np.maximum(_GAP * top[k + 1], FAR)
    )
    past = int(np.max(is_gap * (k + 1)))
    multiple = float(np.clip(top[past] * np.exp(min(_RARITY * indices[past], 50)), FAR, 1e30))
    return distances > (top[past] if past else np.inf), multiple


def _effects(design: Design, y: Array, units: Array, calendar: Calendar | None) -> Array | None:
    """Return each row's linear effects, from a robust regression of differences within groups."""
    is_pair = np.diff(design.owners) == 0
    width = design.X.shape[1] - 1 + (len(calendar.names) if calendar else 0)
    if not 0 < width <= min(causes.MOST_COLUMNS, is_pair.sum() / 10):
        return None
    rng, X = np.random.default_rng(0), design.X
    X = np.hstack([calendar.columns(design.times), dense(X)]) if calendar else X
    pairs = np.flatnonzero(is_pair)
    pairs = rng.choice(pairs, _PAIRS, replace=False) if len(pairs) > _PAIRS else pairs
    # Without time, a group's rows are sorted by their targets, and neighbours would differ little.
    order = np.arange(len(y)) if calendar else np.argsort(design.owners + rng.random(len(y)) / 2)
    firsts, seconds = order[pairs], order[pairs + 1]
    A, changes = dense(X[seconds] - X[firsts]), (y[seconds] - y[firsts]) / units[firsts]
    coef = np.zeros(A.shape[1])
    for _ in range(6):
        errors = np.abs(changes - A @ coef)
        weighted = A.T / np.maximum(errors / (np.median(errors) + 0.01), 1.0) ** 2
        coef = np.linalg.solve(weighted @ A + 1e-4 * np.eye(len(coef)), weighted @ changes)
    typical = ranked(units, design.starts, 0.5, False).repeat(design.sizes) if calendar else units
    return typical * (X @ coef)  # type: ignore[no-any-return]
