"""Rows of totals, which pass for data unless a label or their targets give them away."""

import re
from collections.abc import Sequence

import attrs
import numpy as np
from numpy.typing import NDArray

from lrl.tables.cells import Cells, Floats, as_numbers

_REMEDY = "Delete such rows, or if they are data, pass keep_totals=True (--keep-totals)."
LABELLED = f"looks like the label of a row of totals. {_REMEDY}"
SUMMED = f"is the sum of other rows, so its row looks like a total. {_REMEDY}"
_LABEL = re.compile(r"(?:grand |sub-?|overall )?(?:totals?|sum|(average|mean)):?", re.IGNORECASE)
_IN_LABEL = re.compile(r"\b(?:sub)?totals?\b|^sum:?$", re.IGNORECASE)
_MOST_SUSPECTS = 100_000
LAST_ROWS = 100  # how far up from the end a total, or a note, is looked for


def is_label(text: str, is_id: bool) -> bool:
    """Whether a cell calls its row a total. In a feature, "Average" is a rating."""
    found = _LABEL.fullmatch(text)
    return found is not None and (is_id or not found[1])


def labelled(cells: Cells, are_ids: bool) -> list[int]:
    """The late rows whose cell calls them a total, and would pass for a level of one row."""
    if cells.quantity or len(cells) < 3:
        return []
    texts, codes = cells.texts
    late = range(max(len(codes) - LAST_ROWS, 0), len(codes))
    found = (row for row in late if is_label(texts[codes[row]], are_ids))
    return [row for row in found if np.count_nonzero(codes == codes[row]) == 1]


def suspicion(ids: Sequence[Cells], features: Sequence[Cells]) -> NDArray[np.int64]:
    """How much each row looks like a total by its other cells. 0 is not at all.

    Lacking half of the features counts 1 and lacking all 2. It counts 3 to have a label, or to
    hold the sum of the first number over the rows of one id above.
    """
    gaps = sum((~cells.present() for cells in features), np.int64(0))
    grades = np.select([gaps == 0, gaps == len(features), 2 * gaps >= len(features)], [0, 2, 1])
    marks = [_says_total(cells, True) for cells in ids if not cells.quantity]
    marks += [_says_total(cells, False) for cells in features if not cells.quantity]
    numbers = [cells for cells in features if cells.quantity == "number"]
    marks += [_sums_its_run(ids[0], numbers[0])] if ids and numbers else []
    is_marked = np.any([np.zeros(len([*ids, *features][0]), bool), *marks], axis=0)
    return np.asarray(grades + 3 * is_marked)


def _says_total(cells: Cells, are_ids: bool) -> NDArray[np.bool_]:
    """Which labels have the word, or add one to the id above, as "S3 Ergebnis" does to "S3"."""
    texts, codes = cells.texts
    says = np.array([bool(_IN_LABEL.search(text)) for text in texts])[codes]
    if are_ids and (spaced := np.array([" " in text for text in texts])).any():
        for row in np.flatnonzero(spaced[codes[1:]] & (codes[1:] != codes[:-1])) + 1:
            text, above = texts[codes[row]], texts[codes[row - 1]]
            says[row] |= text.startswith(f"{above} ") or text.endswith(f" {above}")
    return says


def _sums_its_run(ids: Cells, numbers: Cells) -> NDArray[np.bool_]:
    """Which rows hold the sum of a feature over the run of two or more rows of one id above."""
    x = np.nan_to_num(numbers.spread(as_numbers(numbers.values).astype(np.float64), 0))
    rows, starts = np.arange(len(x)), np.diff(ids.texts[1], prepend=-1) != 0
    # The run that the row above is in began here.
    firsts = np.r_[0, np.maximum.accumulate(rows * starts)[:-1]]
    with np.errstate(all="ignore"):
        before = np.cumsum(x) - x
        is_sum = np.isclose(x, before - before[firsts], rtol=1e-3, atol=0)
        # A sum of 0s and 1s, or of small counts, says nothing.
        is_sum &= (np.abs(x) > 10) | (x % 1 != 0)
    # Nor does one of two terms under their own id, as in the doses 10, 20 and 30.
    terms = np.cumsum(x != 0) - (x != 0)
    return np.asarray(is_sum & (terms - terms[firsts] >= 3 - starts))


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
