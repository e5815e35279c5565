"""Rows of text with more or fewer cells than the header: which of them can be trusted."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from lrl.core.errors import InputError
from lrl.files.header import quote
from lrl.files.sources import ROW

_RUN = 16  # Excel writes each run of so many rows only as wide as the widest of them


def refuse_shifted(
    rows: pl.DataFrame, counts: NDArray[np.intp], ended: bool, needed: int, label: str
) -> None:
    """Refuse a row that is too long, and a short one unless only empty last cells are left out.

    `counts` are the rows' cells before padding, and `ended` says that the last has its line end.
    The columns that were asked for are among the first `needed`.
    """
    cells = rows.drop(ROW)
    bad = counts > cells.width
    if (is_short := counts < cells.width).any():
        n_filled = cells.select(pl.sum_horizontal(pl.all().str.strip_chars() != "")).to_series()
        # A note or a heading fills one cell.
        is_data = n_filled.to_numpy() > 1
        for count in np.unique(counts[is_short & is_data]).tolist():
            own = is_data & (counts == count)
            bad |= own & ~_trimmed(rows, np.where(is_data, counts, 0), count, needed)
            bad[-1] |= own[-1] and own.sum() == 1 and not ended
    if bad.any():
        at = int(bad.argmax())
        raise InputError(
            f"Row {rows[ROW][at]} of {label} has {'fewer' if is_short[at] else 'more'} cells than "
            f"the header's {cells.width}, so it may be shifted or cut off. It starts with "
            f"{quote(cells[at, 0])}. Delete the row if it is a note; otherwise give it one cell a "
            "column, with quotes around any that holds the separator."
        )


def _trimmed(
    rows: pl.DataFrame, counts: NDArray[np.intp], count: int, needed: int
) -> NDArray[np.bool_]:
    """Which rows of `count` cells lack only their last ones, as far as the other rows show."""
    own, numbers = counts == count, rows[ROW].to_numpy()
    last, following = _looks(rows[str(count - 1)]), _looks(rows[str(count)])
    # Had a cell been lost, the row would end in one that belongs in the following column.
    wider = (counts > count) & (numbers > numbers[0])
    unshifted = ~np.isin(last, following[wider]) & (wider.any() or count >= needed)
    # A last row that would be a run by itself counts with those above.
    runs = np.minimum(numbers - 1, numbers[-1] - 2) // _RUN
    is_widest = ~np.isin(runs, runs[counts > count])
    # Other programs end every row at its last value, so that short ones turn up all over.
    is_habit = last[own].all() and following[counts == count + 1].all()
    is_habit &= np.count_nonzero(own[1:] & ~own[:-1]) >= max(3, len(own) / 50)
    return np.asarray(unshifted | is_widest | is_habit)


def _looks(cells: pl.Series) -> NDArray[np.int8]:
    """0 for an empty cell, 1 for one with no letter, such as a number, and 2 for any other."""
    looks = cells.str.contains(r"\S").cast(pl.Int8) + cells.str.contains(r"\p{L}").cast(pl.Int8)
    return looks.to_numpy()
