"""Rows given as dicts, which is how a service gets them.

One record of plain values is read without NumPy, whose cost for each call would be most of the
time. The `plain_` functions give None for all else, errors included, which is then read as usual.
"""

import datetime
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, Self

import attrs
import numpy as np

from lrl.core.errors import InputError
from lrl.tables.dates import ISO, parse_date
from lrl.tables.spelling import spell

_EPOCH = datetime.datetime(1970, 1, 1)


@attrs.frozen(eq=False)
class Records:
    """A list of cells for each key that any record has. A record that lacks the key has None.

    Those of a Polars frame say so. They keep its floats as arrays, and its `categories` with any
    levels that these declare.
    """

    columns: dict[str | int, Any]
    shape: tuple[int, int]
    categories: dict[str | int, list[str]] = attrs.Factory(dict)
    is_polars: bool = False

    @classmethod
    def of(cls, records: Sequence[Any], title: str) -> Self:
        columns: dict[Any, list[Any]] = {}
        for row, record in enumerate(records):
            if not isinstance(record, Mapping):
                raise InputError(
                    f"Row {row} of {title} (counting from 0) is a {type(record).__name__}, but "
                    "the first has names. Give every row as a dict."
                )
            for key, value in record.items():
                if key not in columns:
                    columns[key] = [None] * len(records)
                columns[key][row] = value
        named = {key if type(key) is str else as_name(key): v for key, v in columns.items()}
        return cls(named, (len(records), len(named)))

    def only(self, name: str | int) -> Any:
        """The cell of the one record, or None if there are several or it has no such key."""
        return self.columns[name][0] if self.shape[0] == 1 and name in self.columns else None


def as_name(label: object) -> str | int:
    """Labels such as tuples and dates become text, which a model file can hold."""
    return int(label) if isinstance(label, Integral) else str(label)


def plain_number(cell: Any, kind: str = "number") -> float | None:
    """A number of moderate size, or in days a date that is typed or written as ISO 8601."""
    if kind == "number":
        is_plain = type(cell) in (float, int, np.float64, np.int64)
        return float(cell) if is_plain and -(2**53) < cell < 2**53 else None
    if kind == "date" and isinstance(cell, str | datetime.date) and ISO.fullmatch(str(cell)):
        moment = parse_date(str(cell), "ymd")
        return None if moment is None else (moment - _EPOCH) / datetime.timedelta(days=1)
    return None


def plain_text(cell: Any) -> str | None:
    """The canonical text of an id or a level."""
    return (spell(cell) or None) if type(cell) in (str, int, np.int64) else None
