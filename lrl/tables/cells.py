"""One column of any library and dtype, read as canonical text or as floats."""

from collections import defaultdict
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from functools import cached_property
from itertools import count
from types import NoneType
from typing import Any, NoReturn

import attrs
import numpy as np
from numpy.typing import NDArray

from lrl.core.errors import InputError, RowError
from lrl.tables.spelling import Quantity, spell

Floats = NDArray[np.float64]
Codes = NDArray[np.int64]

_QUANTITIES: dict[str, Quantity] = {
    "b": "number",
    "i": "number",
    "u": "number",
    "f": "number",
    "M": "date",
    "m": "duration",
}
_PLAIN_NUMBERS = {bool, int, float, np.int64, np.float64, NoneType}
# Values of these types that compare equal are spelled alike, unlike True and 1.
_SPELLED_BY_VALUE = {str, int, float, date, datetime, NoneType}
_INFINITE = "is infinite. Correct it, or make it a missing value."
# In standard deviations. Beside a value further out, rounding would erase all the others.
FURTHEST = 1e15
TOO_FAR = (
    "is infinite, or too far from the training values to be encoded. "
    "Correct it, or make it a missing value."
)


class CellTypeError(RowError, TypeError):
    """A cell holds a container. scikit-learn expects a TypeError for that."""


@attrs.frozen(eq=False)
class Cells:
    """A column. Row i holds `values[i]`, or with `codes`, `values[codes[i]]` (-1: missing).

    Dates whose type has a `zone`, which is a name or a tzinfo, are held in UTC. `decimal` is the
    mark with which a model knows text to write numbers.
    """

    title: str
    values: NDArray[Any]
    codes: Codes | None = None
    categorical: bool = False
    zone: Any = None
    decimal: str | None = None
    name: str | None = None

    def __attrs_post_init__(self) -> None:
        if self.values.dtype.kind == "c":
            raise InputError(
                f"Complex data not supported, and {self.title} is complex. "
                "Give the real and imaginary parts as separate columns."
            )

    @classmethod
    def from_pandas(cls, title: str, series: Any) -> "Cells":
        dtype = series.dtype
        if isinstance(dtype, np.dtype):
            return cls(title, series.to_numpy())
        if dtype.kind in _QUANTITIES:
            # Left in, missing cells would turn integers to floats and the rest to objects.
            plain = dtype.base if hasattr(dtype, "tz") else getattr(dtype, "numpy_dtype", None)
            present = series.notna().to_numpy(dtype=bool)
            values = series.array[present].to_numpy(dtype=plain)
            zone = getattr(getattr(dtype, "pyarrow_dtype", dtype), "tz", None)
            return cls(title, values, _positions(present), zone=zone)
        categorical = dtype.name.startswith(("category", "dictionary"))
        if categorical or dtype.type is str or dtype.name.startswith("period"):
            codes, values = series.array.factorize()
            return cls(title, np.asarray(values), codes, categorical)
        return cls(title, np.fromiter(series, dtype=object))

    @classmethod
    def from_polars(cls, title: str, series: Any) -> "Cells":
        import polars as pl

        dtype = series.dtype
        categorical = isinstance(dtype, pl.Categorical | pl.Enum)
        if categorical or dtype == pl.String:
            # Grouping in Polars would need its threads, for which a forked process waits for ever.
            distinct, codes = _factorise(series.to_list())
            return cls(title, np.array(distinct, object), codes, categorical)
        if dtype.is_nested() or isinstance(dtype, pl.Int128 | pl.UInt128):
            return cls(title, np.fromiter(series.to_list(), dtype=object))
        if series.has_nulls() and (dtype.is_integer() or dtype == pl.Boolean):
            present = series.is_not_null().to_numpy()
            return cls(title, series.drop_nulls().to_numpy(), _positions(present))
        return cls(title, series.to_numpy(), None, categorical, getattr(dtype, "time_zone", None))

    def __len__(self) -> int:
        return len(self.values if self.codes is None else self.codes)

    @cached_property
    def quantity(self) -> Quantity | None:
        """What the cells are known to be without reading them; None for text and mixtures."""
        if self.values.dtype == object and _PLAIN_NUMBERS.issuperset(self.types):
            return "number"
        return _QUANTITIES.get(self.values.dtype.kind)

    @cached_property
    def period(self) -> str | None:
        """The frequency of a column of pandas Periods."""
        if not any(kind.__name__ == "Period" for kind in self.types):
            return None
        found = {getattr(value, "freqstr", None) for value in self.values if spell(value)}
        return found.pop() if len(found) == 1 else None

    def starts(self) -> Floats:
        """The days at which such periods start, NaN where one is missing."""
        distinct, codes = _factorise(self.values.tolist())
        starts = [each.start_time.asm8 if spell(each) else "NaT" for each in distinct]
        return self.spread(as_numbers(np.array(starts, "datetime64[us]"))[codes], np.nan)

    def at(self, rows: NDArray[np.integer[Any]]) -> NDArray[Any]:
        """The values in some rows that are not missing, in the column's own dtype."""
        return np.asarray(self.values[rows if self.codes is None else self.codes[rows]])

    def head(self, n_rows: int) -> "Cells":
        """The first rows."""
        if self.codes is None:
            return attrs.evolve(self, values=self.values[:n_rows])
        used, codes = np.unique(self.codes[:n_rows], return_inverse=True)
        codes -= (used < 0).sum()
        return attrs.evolve(self, values=self.values[used[used >= 0]], codes=codes)

    def present(self) -> NDArray[np.bool_]:
        """Whether each row has a value."""
        if self.quantity:
            return self.spread(~np.isnan(as_numbers(self.values)), False)
        texts, codes = self.texts
        return np.array(list(map(bool, texts)))[codes]

    def levels(self) -> tuple[list[str], Codes]:
        """The distinct canonical texts, sorted, and each row's place among them (-1: missing)."""
        return self._levels

    @cached_property
    def _levels(self) -> tuple[list[str], Codes]:
        texts, codes = self.texts
        levels = sorted(set(texts) - {""})
        place = {"": -1} | {level: i for i, level in enumerate(levels)}
        return levels, np.array([place[text] for text in texts], dtype=np.int64)[codes]

    @cached_property
    def texts(self) -> tuple[list[str], Codes]:
        """Canonical texts in no order and perhaps repeated ("": missing), and each row's."""
        if self.values.dtype.kind in _QUANTITIES:
            distinct, codes = renumber(self.values)
            whole = self.values.dtype.kind in "iu"
            texts = list(map(str, distinct.tolist()) if whole else map(spell, distinct))
        else:
            texts, codes = _spell_objects(self.values.tolist())
        return [*texts, ""], self.spread(codes, len(texts))

    def read(self, quantity: Quantity, advice: str, form: str | None = None) -> NDArray[Any]:
        """The cells as real numbers, NaN where missing. It may be the caller's own array.

        Text is read in the given form, or else in the one that it shows. `advice` ends a refusal.
        """
        if self.quantity != quantity:
            from lrl.tables import text

            form = form or (self.decimal if quantity == "number" else None)
            return text.read(self, quantity, form, advice)
        values = self.spread(as_numbers(self.values), np.nan)
        self.refuse_any(np.isinf(values), _INFINITE)
        return values

    def refuse_infinity(self) -> None:
        """Refuse infinity among numbers that are read as levels."""
        if self.quantity == "number":
            self.refuse_any(self.spread(np.isinf(as_numbers(self.values)), False), _INFINITE)

    def refuse_containers(self) -> None:
        """Refuse cells that are not single values, and so cannot be features."""
        if self.types & {complex, np.complex64, np.complex128}:
            found = np.array([np.iscomplexobj(value) for value in self.values])
            self.refuse_any(self.spread(found, False), "is complex. Complex data not supported.")
        if kinds := self.types & {dict, list, set, np.ndarray}:
            found = np.array([type(value) in kinds for value in self.values])
            problem = (
                "is not one value. Each cell of the argument must be a string, a date or a number: "
                "split the column or drop it."
            )
            raise CellTypeError(*self.error(int(self.spread(found, False).argmax()), problem).args)

    def refuse_any(self, bad: NDArray[np.bool_], problem: str) -> None:
        if bad.any():
            self.refuse(int(bad.argmax()), problem)

    def refuse(self, row: int, problem: str) -> NoReturn:
        raise self.error(row, problem)

    def error(self, row: int, problem: str) -> RowError:
        """The error that shows a cell, and then says its `problem`."""
        missing = self.codes is not None and self.codes[row] < 0
        cell = None if missing else self.at(np.array([row]))[0]
        text = repr((spell(cell) if type(cell) is int else str(cell))[:60])
        shown = text if isinstance(cell, str) else text[1:-1]
        return RowError(row, self.title, f"{shown} {problem}")

    @cached_property
    def types(self) -> set[type]:
        """The types of the cells of a column of objects."""
        return set(map(type, self.values)) if self.values.dtype == object else set()

    def spread(self, per_value: NDArray[Any], missing: float) -> NDArray[Any]:
        """Give each row the entry of its value."""
        return per_value if self.codes is None else np.append(per_value, missing)[self.codes]


def renumber(values: NDArray[Any]) -> tuple[NDArray[Any], Codes]:
    """The sorted distinct values and each one's place; small integers need no sorting."""
    if values.dtype.kind == "i" and len(values) and 0 <= values.min() <= values.max() < len(values):
        used = np.bincount(values) > 0
        return np.flatnonzero(used), (used.cumsum() - 1)[values]
    return np.unique(values, return_inverse=True)


def _spell_objects(items: list[Any]) -> tuple[list[str], Codes]:
    """Spell each distinct value once where that is safe, since spelling is the slow part."""
    with suppress(TypeError):  # Some are not hashable.
        distinct, codes = _factorise(items)
        if {str, NoneType}.issuperset(map(type, distinct)) or _equal_means_alike(items):
            return list(map(spell, distinct)), codes
    return _factorise(list(map(spell, items)))


def _equal_means_alike(items: list[Any]) -> bool:
    types = set(map(type, items))
    # To Python, the two passes of an hour that the clock repeats are equal.
    if datetime in types and any(getattr(item, "fold", 0) for item in items):
        return False
    return types <= _SPELLED_BY_VALUE or (len(types) == 1 and types.isdisjoint({tuple, Decimal}))


def _factorise(items: list[Any]) -> tuple[list[Any], Codes]:
    place: defaultdict[Any, int] = defaultdict(count().__next__)
    codes = np.fromiter(map(place.__getitem__, items), np.int64, len(items))
    return list(place), codes


def _positions(present: NDArray[np.bool_]) -> Codes | None:
    return None if present.all() else np.where(present, present.cumsum() - 1, -1)


def from_days(days: Floats, kind: str) -> NDArray[Any]:
    """The dates or the durations that `as_numbers` reads as these days."""
    whole = np.floor(days)
    lengths = whole.astype("m8[D]") + np.rint((days - whole) * 864e8).astype("m8[us]")
    return np.asarray(lengths + np.datetime64("1970-01-01") if kind == "date" else lengths)


def as_numbers(values: NDArray[Any]) -> NDArray[Any]:
    """Numbers as they are, and dates and durations in days."""
    if values.dtype.kind == "M":
        values = values - np.datetime64("1970-01-01")
    if values.dtype.kind == "m":
        return np.asarray(values / np.timedelta64(1, "D"))
    if values.dtype != object:
        return values
    try:
        return values.astype(np.float64)
    except OverflowError:
        # Through Decimal, an integer past the largest float becomes infinite, and is refused so.
        return np.array([Decimal(v) if type(v) is int else v for v in values], dtype=np.float64)
