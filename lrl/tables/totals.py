"""Rows of totals, which pass for data unless their targets give them away."""

import attrs
import numpy as np
from numpy.typing import NDArray

from lrl.tables.cells import Floats

PROBLEM = "is the sum of the rows beside it, so its row looks like a total. Delete such rows."
_MOST_SUSPECTS = 100_000


@attrs.define
class Totals:
    """Compares each suspect row's target with the sum of the rows up to the next suspect."""

    # For each suspect: its row, its target, and the sum and the number of the nonzero targets of
    # all the other rows before it.
    _suspects: list[Floats] = attrs.Factory(list)
    _running: Floats = attrs.Factory(lambda: np.zeros(2))

    def see(self, rows: NDArray[np.integer], y: Floats, suspect: NDArray[np.bool_]) -> None:
        """Take in the next rows."""
        if sum(map(len, self._suspects)) > _MOST_SUSPECTS:
            return
        y = np.nan_to_num(y, posinf=0, neginf=0)
        with np.errstate(over="ignore", invalid="ignore"):
            running = self._running + np.cumsum(np.c_[y, y != 0] * ~suspect[:, None], axis=0)
        self._suspects.append(np.c_[rows[suspect], y[suspect], running[suspect]])
        self._running = running[-1]

    def first(self) -> int | None:
        """The first row of totals, if the suspects match their sums too well for chance."""
        suspects = np.vstack([np.empty((0, 4)), *self._suspects])
        rows, y = suspects[:, :2].T
        with np.errstate(over="ignore", invalid="ignore"):
            between = np.diff(np.vstack([[0, 0], suspects[:, 2:], self._running]), axis=0)
            for sums, terms in (between[:-1].T, between[1:].T):  # totals below, and above
                tried, error = (terms >= 2) & (y != 0), np.abs(sums - y)
                # A total that was rounded is only close to the sum of what was rounded too.
                close = tried & (error <= 0.01 * np.abs(y))
                # Small whole numbers, such as counts and ratings, often add up by chance.
                telling = close & (error <= 1e-6 * np.abs(y)) & ((np.abs(y) >= 50) | (y % 1 != 0))
                if 2 * close.sum() > tried.sum() and (close.sum() >= 3 or telling.any()):
                    return int(rows[close.argmax()])
        return None


def mostly_empty(gaps: NDArray[np.integer], n_features: int) -> NDArray[np.bool_]:
    """Which rows lack at least half of their features, given how many each lacks."""
    return (gaps > 0) & (2 * gaps >= n_features)
