"""Rows of totals, which pass for data unless their targets give them away."""

import attrs
import numpy as np
from numpy.typing import NDArray

from lrl.tables.cells import Floats

PROBLEM = "is the sum of other rows, so its row looks like a total. Delete such rows"
_MOST_SUSPECTS = 100_000


def suspicion(gaps: NDArray[np.integer], n_features: int) -> NDArray[np.int64]:
    """1 for a row that lacks half of its features, 2 if it lacks all, and otherwise 0."""
    return np.select([gaps == 0, gaps == n_features, 2 * gaps >= n_features], [0, 2, 1])


@attrs.define
class Totals:
    """Compares each suspect row's target with the sum of the rows up to the next suspect."""

    # For each suspect: its row, how suspect it is, its target, and up to and including it the sum
    # and the number of the nonzero targets.
    _suspects: list[Floats] = attrs.Factory(list)
    _running: Floats = attrs.Factory(lambda: np.zeros(2))
    _size: float = 0.0  # the sum of the targets' absolute values
    _last: tuple[int, float] = (0, 0.0)  # the last row that has a target, and that

    def see(self, rows: NDArray[np.integer], y: Floats, grades: NDArray[np.integer]) -> None:
        """Take in the next rows. Those whose grade of suspicion is above 0 are suspects."""
        if sum(map(len, self._suspects)) <= _MOST_SUSPECTS:
            y = np.nan_to_num(y).clip(-1e100, 1e100)
            running = self._running + np.cumsum(np.c_[y, y != 0], axis=0)
            kept = grades > 0
            self._suspects.append(np.c_[rows[kept], grades[kept], y[kept], running[kept]])
            self._running, self._size = running[-1], self._size + np.abs(y).sum()
            for last in np.flatnonzero(y)[-1:]:
                self._last = int(rows[last]), float(y[last])

    def first(self) -> int | None:
        """The first row of totals, if the suspects match their sums too well for chance."""
        every = np.vstack([np.empty((0, 5)), *self._suspects])
        # The likeliest are tried alone first, since true rows with holes would break their sums.
        for grade in np.unique(every[:, 1])[::-1]:
            suspects = every[every[:, 1] >= grade]
            if (row := self._beside_their_rows(suspects)) is not None:
                return row
            if self._repeat_the_rest(suspects[:, 2]):
                return int(suspects[0, 0])
        return self._last[0] if self._repeat_the_rest(np.array(self._last[1:])) else None

    def _beside_their_rows(self, suspects: Floats) -> int | None:
        rows, y, after = suspects[:, 0], suspects[:, 2], suspects[:, 3:]
        before = after - np.c_[y, y != 0]
        between = np.vstack([before, self._running]) - np.vstack([[0, 0], after])
        for sums, terms in (between[:-1].T, between[1:].T):  # totals below, and above
            tried, error = (terms >= 2) & (y != 0), np.abs(sums - y)
            # A total that was rounded is only close to the sum of what was rounded too.
            close = tried & (error <= 0.01 * np.abs(y))
            # Numbers of one or two digits, such as counts and ratings, often add up by chance.
            exact = y[close & (error <= 1e-6 * np.abs(y))].tolist()
            telling = any(float(f"{total:.2g}") != total for total in exact)
            if 2 * close.sum() > tried.sum() and (close.sum() >= 3 or telling):
                return int(rows[close.argmax()])
        return None

    def _repeat_the_rest(self, y: Floats) -> bool:
        """Whether these targets, wherever they stand, add up to all the others once or twice."""
        total, terms = self._running - [y.sum(), np.count_nonzero(y)]
        # Sums match by chance where signs cancel, or where the suspects are about as many.
        if terms < max(8, 3 * len(y)) or 4 * abs(y.sum()) < self._size:
            return False
        return bool(np.isclose(y.sum(), [total, 2 * total], rtol=1e-6, atol=0).any())
