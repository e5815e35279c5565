"""The forms in which text writes a quantity. Each parses what it can, and leaves the rest null."""

from collections.abc import Callable
from functools import partial
from typing import Any

import attrs
import polars as pl

from lrl.tables.dates import ORDERS, parse_date, parse_duration, parse_period
from lrl.tables.spelling import spell

DIGITS = "^[0-9]+$"
# A typed number has no locale. Among text it gets this exponent, with which every form reads its
# point as a decimal point.
TYPED = "e-0"
_GAP = "[ '’\u00a0\u202f\u2009]"  # between thousands, whichever the decimal mark


@attrs.frozen
class Form:
    """One way of writing one kind of cell, under the name that its option gives it.

    Labels often look like a `weak` form, as 1:10 does, so it never overrules one that does not fit.
    """

    kind: str
    name: str
    noun: str
    parse: Callable[[pl.Series], pl.Series]
    weak: bool = False


def text(cells: pl.Series) -> pl.Series:
    """The cells as text, without stray spaces. Null if empty."""
    cells = cells.fill_nan(None) if cells.dtype.is_float() else cells
    cells = cells.cast(pl.String).str.strip_chars()
    return cells.set(cells == "", None)


def as_written(cells: pl.Series) -> pl.Series:
    """The cells without the mark of a typed number."""
    if cells.dtype != pl.String or not cells.str.ends_with(TYPED).any():
        return cells
    return cells.str.replace(rf"^(-?[0-9.]+){TYPED}$", "${1}")


def canonical(cells: pl.Series) -> pl.Series:
    """Ids or levels as a model spells them, whichever format they came in: 7.0 is "7"."""
    cells = as_written(text(cells))
    return cells if cells.str.contains(DIGITS).all() else each(cells, spell, pl.String())


def each(cells: pl.Series, parse: Callable[[str], Any], dtype: pl.DataType) -> pl.Series:
    """The cells, with each distinct one parsed once."""
    cells = cells.cast(pl.String)
    distinct = cells.drop_nulls().unique()
    values = pl.Series(list(map(parse, distinct.to_list())), dtype=dtype)
    return cells.replace_strict(distinct, values, default=None, return_dtype=dtype)


def _numbers(cells: pl.Series, decimal: str, thousands: str) -> pl.Series:
    plain = cells.cast(pl.Float64, strict=False).fill_nan(None)
    if cells.dtype != pl.String:
        return plain
    if decimal != "." and plain.count():
        plain = plain.set(cells.str.contains(r"\.[0-9]*$"), None)
    if plain.null_count() == cells.null_count():
        return plain
    gap = f"(?:[{thousands}]|{_GAP})"
    whole = rf"(?:[0-9]*|[1-9][0-9]{{0,2}}(?:{gap}[0-9]{{2,3}})*{gap}[0-9]{{3}})"
    number = rf"(?i)^[-+]?(?:{whole}(?:[{decimal}][0-9]*)?(?:e[-+]?[0-9]+)?|inf|infinity)$"
    cells = cells.str.replace("[−–]", "-")
    cells = cells.set(~cells.str.contains(number), None).str.replace_all(gap, "")
    rest = cells.str.replace(decimal, ".", literal=True).cast(pl.Float64, strict=False)
    return plain.zip_with(plain.is_not_null(), rest) if plain.count() else rest


def _booleans(cells: pl.Series) -> pl.Series:
    lowered = text(cells).str.to_lowercase()
    return lowered.replace_strict({"true": True, "false": False}, default=None)


def _dates(cells: pl.Series, order: str) -> pl.Series:
    return each(cells, partial(parse_date, order=order), pl.Datetime("us"))


def _periods(cells: pl.Series) -> pl.Series:
    return each(cells, parse_period, pl.Datetime("us"))


def _durations(cells: pl.Series, seconds: bool) -> pl.Series:
    return each(cells, partial(parse_duration, seconds=seconds), pl.Duration("us"))


_DATE, _DURATION = "a date, written like the others", "a duration, written like the others"
FORMS = (
    Form("number", "point", "a number", partial(_numbers, decimal=".", thousands=",")),
    Form(
        "number",
        "comma",
        "a number with a decimal comma",
        partial(_numbers, decimal=",", thousands="."),
    ),
    Form("number", "boolean", "true or false", _booleans),
    *(Form("date", order, _DATE, partial(_dates, order=order)) for order in ORDERS),
    Form("date", "period", _DATE, _periods, weak=True),
    Form("duration", "clock", _DURATION, partial(_durations, seconds=True)),
    Form("duration", "minutes", _DURATION, partial(_durations, seconds=False), weak=True),
)


def forms(kind: str | None, *settled: str | None) -> list[Form]:
    """The forms of a kind (None: of any), without the rivals of those that are `settled`."""
    rivals = [names for names in ({"point", "comma"}, set(ORDERS)) if names.intersection(settled)]
    ruled_out = set().union(*rivals).difference(settled)
    return [form for form in FORMS if kind in (None, form.kind) and form.name not in ruled_out]
