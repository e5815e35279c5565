"""Whether something in the table explains why some rows lie far out.

Gross errors fall at random. So a far row is none if the rows that are like it are far out too, or
if the far rows crowd together in a group, a level, a time, or one end of a feature.
"""

from collections.abc import Iterator

import numpy as np

from lrl.core.arrays import Array, Indices, Matrix, dense, is_sparse
from lrl.fitted.outliers.departures import RUN, SIDE, ranked
from lrl.mixed.design.rows import Design
from lrl.mixed.time.calendar import Calendar

# Far rows crowd together if chance would, anywhere, less often than this. In a group it takes six.
_CHANCE, _HABIT = 1e-3, 6
MOST_COLUMNS = 64


def alike(distances: Array, codes: Array | Indices) -> Array:
    """Return for each row the upper quartile of those of its code, or 0 if it is the only one."""
    order = np.argsort(codes, kind="stable")
    starts = np.append(np.flatnonzero(np.append(True, np.diff(codes[order]) != 0)), len(order))
    found, sizes = np.empty(len(order)), np.diff(starts)
    found[order] = (ranked(distances[order], starts, 0.75, False) * (sizes > 1)).repeat(sizes)
    return found


def explained(design: Design, distances: Array, rows: Indices, calendar: Calendar | None) -> Array:
    """Return, for each of these far rows, how far out the rows that vouch for it lie."""
    found = [_crowded(design.owners, distances, rows, _HABIT)]
    for codes in (*design.codes.T, *([design.times] if calendar else [])):
        found.append(_crowded(codes, distances, rows, RUN))
    columns = _columns(design.X, rows)
    for column in columns:
        found += _by_feature(design, distances, rows, column, _CHANCE / len(columns))
    if calendar:
        found += _by_season(design, distances, rows, calendar)
    return np.max(found, axis=0)  # type: ignore[no-any-return]


def go_with_a_feature(design: Design, rows: Indices) -> bool:
    """Whether one feature explains most of these rows, which are equally far out."""
    distances, columns = (
        np.bincount(rows, minlength=len(design.Y)).astype(float),
        _columns(design.X, rows),
    )
    found = [
        own
        for column in columns
        for own in _by_feature(design, distances, rows, column, _CHANCE / len(columns))
    ]
    return any(np.mean(own > 0) > 0.75 for own in found)


def _crowded(codes: Array | Indices, distances: Array, rows: Indices, least: int) -> Array:
    from scipy.special import pdtrc

    _, places, sizes = np.unique(codes, return_inverse=True, return_counts=True)
    counts = np.bincount(own := places[rows], minlength=len(sizes))
    expected = sizes * (len(rows) - counts + 1) / np.maximum(len(codes) - sizes, 1)
    is_crowded = (counts >= least) & (pdtrc(counts - 1, expected) < 10 * _CHANCE / len(sizes))
    return is_crowded[own] * alike(distances[rows], own)  # type: ignore[no-any-return]


def _by_feature(
    design: Design, distances: Array, rows: Indices, column: Array, chance: float
) -> Iterator[Array]:
    from scipy.special import chdtrc

    n = len(column)
    # Fisher's test of whether the far rows lie towards one end, as they do under an interaction.
    for values in (column, -column, -np.abs(column)):
        shares = np.searchsorted(np.sort(values), values[rows], side="right") / n
        if chdtrc(2 * len(rows), -2 * np.log(shares).sum()) < chance:
            yield (shares < 0.6) * alike(distances[rows], 1 * (shares < 0.6))
    if np.isin(column, [column.min(), column.max()]).all():
        yield alike(distances, column)[rows] / 2
        # So may a flag in one group alone, if that is the rarer of its two values.
        is_rare = np.abs(column[rows]) == np.abs(column).max()
        yield is_rare * alike(distances, 2 * design.owners + (column > column.min()))[rows] / 2
        return
    order = np.lexsort([np.random.default_rng(0).random(n), column])
    firsts = (np.argsort(order)[rows] - 3).clip(0, n - 7)
    yield np.sort(distances[order[firsts[:, None] + np.arange(7)]], axis=1)[:, 3] / 2
    # A row that holds most of a column's variance has no other that could vouch for it.
    yield np.where(column[rows] ** 2 > column @ column / 2, np.inf, 0.0)


def _by_season(
    design: Design, distances: Array, rows: Indices, calendar: Calendar
) -> Iterator[Array]:
    """Yield the distances of the series' rows that lie a cycle before these, and a cycle after."""
    positions = calendar.positions(design.times)
    for _, length in calendar.cycles:
        places = positions + (np.ptp(positions) + length + 2) * design.owners
        # So short a cycle could be within one run of errors.
        for lag in (-length, length) if length >= SIDE else ():
            others = np.searchsorted(places, places[rows] + lag - 0.75).clip(0, len(places) - 1)
            yield (np.abs(places[others] - places[rows] - lag) < 1) * distances[others]


def _columns(X: Matrix, rows: Indices) -> list[Array]:
    """Return the features that could set these rows apart, or as many of them as is cheap."""
    sizes = dense(abs(X[rows]).sum(axis=0)).ravel()[:-1]
    chosen = np.argsort(-sizes, kind="stable")[: min(np.count_nonzero(sizes), MOST_COLUMNS)]
    return [dense(X[:, [j]])[:, 0] if is_sparse(X) else X[:, j] for j in chosen]
