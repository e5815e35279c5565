"""Writing rows as CSV in which no text becomes a formula, or as JSON."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import polars as pl

_FORMULA = r"^[\t\r]|^\s*[-=+@]"
_SIGNED_NUMBER = r"^\s*[-+][0-9.,]*[0-9][0-9.,]*(?:[eE][-+]?[0-9]+)?\s*$"


def _inert(cells: pl.Series) -> pl.Series:
    """Put an apostrophe before text that a spreadsheet would run."""
    if cells.dtype != pl.String:
        return cells
    risky = cells.str.contains(_FORMULA)
    if not cells.filter(risky).str.contains(_SIGNED_NUMBER).all():
        risky &= ~cells.str.contains(_SIGNED_NUMBER)
        cells = ("'" + cells).zip_with(risky, cells).alias(cells.name)
    return cells.set(cells == "", None)  # or it would be written as ""


def as_csv(names: Sequence[str], frames: Iterable[pl.DataFrame], separator: str) -> Iterator[str]:
    """The header, then each frame's lines. The frames' own column names are not used."""
    header = pl.DataFrame([list(names)], orient="row")
    for frame in chain([header], frames):
        safe = pl.DataFrame(list(map(_inert, frame.iter_columns())))
        yield safe.write_csv(include_header=False, separator=separator)


def as_json(names: Sequence[str], frames: Iterable[pl.DataFrame]) -> Iterator[str]:
    """One array with an object for each row. Empty names are left out, and repeats numbered."""
    opening, seen, keys = "[", Counter[str](), []
    for name in names:
        seen[name] += 1
        keys.append(f"{name} ({seen[name]})" if name and seen[name] > 1 else name)
    for frame in frames:
        frame = frame.fill_nan(None)  # JSON has no NaN
        rows = ({k: v for k, v in zip(keys, row, strict=True) if k} for row in frame.iter_rows())
        yield opening + ",\n".join(map(json.dumps, rows))
        opening = ",\n"
    yield "]\n"
