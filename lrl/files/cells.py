"""The ways in which cells can be written. Each parses what it can, and gives null for the rest."""

import re
from collections.abc import Callable, Iterable
from datetime import timedelta
from functools import partial
from typing import Any

import attrs
import numpy as np
import polars as pl

from lrl.tables.spelling import READERS, spell

DIGITS = "^[0-9]+$"
_GAP = "[ '’\u00a0\u202f\u2009]"  # between thousands, whichever the decimal mark
_DATE = (
    r"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]? +)?"
    r"(?<a>\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?[-/. ]+(?<b>\d{1,2}|[a-z]{3,9})(?:st|nd|rd|th)?"
    r"[-/., ]+(?<c>\d{1,4})(?:[T, ]+(?<time>\d{1,2}:\d\d.*))?$"
)
_DATE_ORDERS = {
    "dmy": ["%d %m %y", "%d %m %Y"],
    "mdy": ["%m %d %y", "%m %d %Y"],
    "ymd": ["%y %m %d"],
}
_CLEAR_DATES = ["%Y %m %d", "%d %b %y", "%d %b %Y", "%b %d %y", "%b %d %Y", "%Y %b %d"]
_TIMES = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S%p", "%I:%M%p", "%H:%M:%S%.f%#z", "%H:%M%#z"]
_LONG_MONTH = (
    r"(?i)\b(?<month>jan|feb|mar|apr|jun|jul|aug|sep|oct|nov|dec)"
    r"(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)\b"
)


@attrs.frozen
class Form:
    """One way of writing one kind of cell, under the name that its option gives it."""

    kind: str
    name: str
    parse: Callable[[pl.Series], pl.Series]


def _each(cells: pl.Series, read: Callable[[Any], Any], dtype: pl.DataType) -> pl.Series:
    distinct = cells.drop_nulls().unique()
    values = pl.Series(list(map(read, distinct.to_list())), dtype=dtype)
    return cells.replace_strict(distinct, values, default=None, return_dtype=dtype)


def text(cells: pl.Series) -> pl.Series:
    """The cells as text, without stray spaces. Null if empty."""
    cells = cells.fill_nan(None) if cells.dtype.is_float() else cells
    cells = cells.cast(pl.String).str.strip_chars()
    return cells.set(cells == "", None)


def canonical(cells: pl.Series) -> pl.Series:
    """Ids or levels as a model spells them, whichever format they came in: 7.0 is "7"."""
    cells = text(cells)
    return cells if cells.str.contains(DIGITS).all() else _each(cells, spell, pl.String())


def present(cells: pl.Series, missing: Iterable[str], *, point: bool = False) -> pl.Series:
    """The cells with nulls for the missing ones.

    `point` says that they are numbers with a decimal point. If all are plain they then come as
    floats, which saves parsing them again.
    """
    spellings = [spelling.strip().lower() for spelling in missing]

    def cleaned(cells: pl.Series) -> pl.Series:
        cells = text(cells)
        return cells.set(cells.str.to_lowercase().is_in(spellings), None) if spellings else cells

    if cells.dtype == pl.String:
        numbers = cells.cast(pl.Float64, strict=False)
        odd = ~np.isfinite(numbers.to_numpy())
        plain = numbers if point else cells
        if not odd.any():
            cells = plain
        elif odd.all() or cleaned(cells.filter(odd)).count():
            cells = cleaned(cells)
        else:
            cells = plain.set(pl.Series(odd), None)
    elif cells.dtype.is_float():
        cells = cells.fill_nan(None)
    # A code such as -999 is missing however the number is written or stored.
    if codes := [float(s) for s in spellings if re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", s)]:
        cells = cells.set(cells.cast(pl.Float64, strict=False).is_in(codes), None)
    return cells


def _numbers(cells: pl.Series, decimal: str, thousands: str) -> pl.Series:
    if cells.dtype != pl.String:
        return cells.cast(pl.Float64, strict=False)
    plain = cells.cast(pl.Float64, strict=False).fill_nan(None)
    if plain.null_count() == cells.null_count() and (
        decimal == "." or not cells.str.contains(".", literal=True).any()
    ):
        return plain
    gap = f"(?:[{thousands}]|{_GAP})"
    whole = rf"(?:[0-9]*|[1-9][0-9]{{0,2}}(?:{gap}[0-9]{{2,3}})*{gap}[0-9]{{3}})"
    number = rf"(?i)^[-+]?(?:{whole}(?:[{decimal}][0-9]*)?(?:e[-+]?[0-9]+)?|inf|infinity)$"
    cells = cells.str.replace("[−–]", "-")
    cells = cells.set(~cells.str.contains(number), None).str.replace_all(gap, "")
    return cells.str.replace(decimal, ".", literal=True).cast(pl.Float64, strict=False)


def _dates(cells: pl.Series, order: str) -> pl.Series:
    cells = cells.cast(pl.String)
    distinct = cells.filter(cells.str.contains(_DATE)).unique()
    if distinct.is_empty():
        return pl.Series(dtype=pl.Datetime("us")).clear(len(cells))
    parts = distinct.str.extract_groups(_DATE).struct.unnest()
    # Months go by three letters, since older versions of Polars panic on some cells under %B.
    date = pl.concat_str("a", "b", "c", separator=" ").str.replace(_LONG_MONTH, "${month}")
    # %Y would also take the 24 of 24/01/15 for the year 24.
    days = [date.str.to_date(form, strict=False) for form in _DATE_ORDERS[order] + _CLEAR_DATES]
    day = pl.coalesce(pl.when(d.dt.year() >= 1000).then(d) for d in days)
    # Two digits are a year from 1950 to 2049, as on Windows; %y would read 65 as 2065.
    short = ~date.str.contains(r"\d{4}") & (day.dt.year() >= 2050)
    day = pl.when(short).then(day.dt.offset_by("-100y")).otherwise(day)
    clock = pl.col("time").fill_null("0:00").str.replace_all(r"\s", "").str.replace("UTC$", "Z")
    stamp = pl.concat_str(pl.col("day").cast(pl.String), clock, separator=" ")
    moment = pl.coalesce(
        stamp.str.to_datetime(f"%F {form}", time_unit="us", strict=False).dt.replace_time_zone(None)
        for form in _TIMES
    )
    moments = parts.with_columns(day=day).select(moment).to_series()
    return cells.replace_strict(distinct, moments, default=None, return_dtype=pl.Datetime("us"))


def _booleans(cells: pl.Series) -> pl.Series:
    lowered = text(cells).str.to_lowercase()
    return lowered.replace_strict({"true": True, "false": False}, default=None)


def _duration(cell: object) -> timedelta | None:
    days = READERS["duration"](spell(re.sub(r"^(?=\d:)", "0", str(cell))))
    return None if days is None or abs(days) > 10**7 else timedelta(days=days)


def forms(kind: str | None, decimal: str | None, date_order: str | None) -> list[Form]:
    """The forms that a column of this kind (None: of any) may have, as far as options allow."""
    numbers = [
        Form("number", "point", partial(_numbers, decimal=".", thousands=",")),
        Form("number", "comma", partial(_numbers, decimal=",", thousands=".")),
    ]
    every = [
        *(form for form in numbers if decimal in (None, form.name)),
        Form("number", "boolean", _booleans),
        *(
            Form("date", o, partial(_dates, order=o))
            for o in _DATE_ORDERS
            if date_order in (None, o)
        ),
        Form("duration", "clock", partial(_each, read=_duration, dtype=pl.Duration("us"))),
    ]
    return [form for form in every if kind in (None, form.kind)]
