"""A chunk's cells as text, and as the values that `lrl.tables` reads in each distinct text."""

from collections.abc import Callable
from typing import Any

import polars as pl

from lrl.tables.forms import TYPED, Form
from lrl.tables.spelling import spell

# Text that `spell` leaves as it is: ASCII that starts with a letter, or has only digits.
_SPELLED = r"^(?:[0-9]+|[A-EG-SU-Za-z][ -~]*)$"


def text(cells: pl.Series) -> pl.Series:
    """The cells as text, without stray spaces. Null if empty."""
    cells = cells.fill_nan(None) if cells.dtype.is_float() else cells
    cells = cells.cast(pl.String).str.strip_chars()
    return cells.set(empty, None) if (empty := cells == "").any() else cells


def as_written(cells: pl.Series) -> pl.Series:
    """The cells without the mark of a typed number."""
    if cells.dtype != pl.String or not cells.str.ends_with(TYPED).any():
        return cells
    return cells.str.replace(rf"^(-?[0-9.]+){TYPED}$", "${1}")


def canonical(cells: pl.Series) -> pl.Series:
    """Ids or levels as a model spells them, whichever format they came in: 7.0 is "7"."""
    distinct = (cells := text(cells)).drop_nulls().unique()
    odd = distinct.filter(~distinct.str.contains(_SPELLED))
    spelled = zip(odd.to_list(), map(spell, as_written(odd).to_list()), strict=True)
    changed = {written: own for written, own in spelled if written != own}
    return cells.replace(changed) if changed else cells


def each(cells: pl.Series, parse: Callable[[str], Any], dtype: pl.DataType) -> pl.Series:
    """The cells, with each distinct one parsed once."""
    distinct = (cells := cells.cast(pl.String)).drop_nulls().unique()
    values = pl.Series(list(map(parse, distinct.to_list())), dtype=dtype)
    return cells.replace_strict(distinct, values, default=None, return_dtype=dtype)


def plain_numbers(cells: pl.Series, form: str) -> pl.Series | None:
    """The cells as floats, if all are typed numbers, or have only digits and this decimal mark."""
    if cells.dtype == pl.String and form == "comma":
        if cells.str.contains(".", literal=True).any():
            return None
        cells = cells.str.replace(",", ".", literal=True)
    numbers = cells.cast(pl.Float64, strict=False)
    is_plain = numbers.null_count() == cells.null_count() and numbers.is_finite().all()
    return numbers if is_plain else None


def parsed(cells: pl.Series, form: Form) -> pl.Series:
    """The values of cells that are written in a form. Null where one does not fit."""
    if form.name in ("point", "comma") and (found := plain_numbers(cells, form.name)) is not None:
        return found
    dtypes = {"date": pl.Datetime("us"), "duration": pl.Duration("us"), "number": pl.Float64()}
    dtype = pl.Boolean() if form.name == "boolean" else dtypes[form.kind]
    return each(canonical(cells) if form.name == "compact" else text(cells), form.read, dtype)
