"""Parquet, whose typed cells become numbers, or the text that a CSV of them would hold.

PyArrow reads it. Polars panics at an INTERVAL or at a zone such as +05:30, misreads Spark's dates
after 2262, and does not tell a category of integers or a UUID.
"""

import re
import struct
import uuid
from base64 import b64decode
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from pyarrow.parquet import ParquetFile

from lrl.core.errors import InputError
from lrl.files.header import fold, names_in
from lrl.files.options import Reading
from lrl.files.sources import ROW, Source, chunk_rows, damage
from lrl.tables import arrow, zones
from lrl.tables.forms import TYPED
from lrl.tables.spelling import spell

_PERIODS: dict[str, Callable[[Any], str]] = {
    "D": lambda n: str(np.datetime64(n, "D")),
    "M": lambda n: str(np.datetime64(n, "M")),
    "Q-DEC": lambda n: f"{1970 + n // 4}Q{n % 4 + 1}",
    "Y-DEC": lambda n: str(1970 + n),
}
# A frequency may end in its cycle's last day or month. These are in order from pandas' default.
_WEEK_ENDS = "SUN MON TUE WED THU FRI SAT"
_YEAR_ENDS = "DEC NOV OCT SEP AUG JUL JUN MAY APR MAR FEB JAN"
_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")


def _interval(raw: bytes) -> str:
    months, days, milliseconds = struct.unpack("<3I", raw)
    return spell(arrow.duration(months, days, milliseconds * 10**6))


def _uuid(raw: bytes, knows: Callable[[str], bool]) -> str:
    return spell(raw) if knows(spell(raw)) else str(uuid.UUID(bytes=raw))


def read(
    path: Path, label: str, wanted: Sequence[str], reading: Reading, stack: ExitStack
) -> Source:
    with damage(label, "Parquet"):
        file = _open(stack.enter_context(path.open("rb")), label)
        fields, categories = _schema(file)
        logical = {column.path: str(column.logical_type) for column in file.schema}
    names, faults = names_in([field.name for field in fields], label), dict[int, str]()
    times = [i for i, name in enumerate(names) if reading.time and fold(name) == fold(reading.time)]
    time = min(times, key=lambda i: names[i] != reading.time, default=None)
    zone = None if time is None else arrow.zone_of(fields[time].type)

    def cells(array: Any, i: int) -> pl.Series:
        field, frequency = fields[i], _frequency(fields[i])
        array = array if array.type == field.type else array.cast(field.type)
        write = (_starts(frequency) if i == time else None) or _PERIODS.get(frequency)
        write = _interval if logical.get(field.name) == "Interval" else write
        # Older versions of PyArrow mark a UUID only in their own metadata.
        if logical.get(field.name) == "UUID" or isinstance(field.type, pa.UuidType):
            write = partial(_uuid, knows=partial(reading.knows, names[i]))
        if i == time and zone and zones.FIXED.fullmatch(zone):
            return pl.Series(arrow.with_offset(array, zone))
        try:
            return _cells(arrow.plain(getattr(array, "storage", array)), write)
        except (OverflowError, ValueError, LookupError) as error:
            faults[i] = f"cannot be read ({error}). Save it as numbers, dates or text"
            return pl.Series(dtype=pl.String).clear(len(array))

    def chunks() -> Iterator[pl.DataFrame]:
        first = 1
        with damage(label, "Parquet"):
            for batch in file.iter_batches(chunk_rows(len(fields))):
                columns = {str(i): cells(batch.column(i), i) for i in range(len(names))}
                yield pl.DataFrame({ROW: pl.int_range(len(batch), eager=True) + first, **columns})
                first += len(batch)

    return Source(
        # pandas and Dask store their index under such names. As in a CSV, it is no feature.
        ["" if _INDEX.fullmatch(name) and name not in wanted else name for name in names],
        chunks(),
        {i: "category" for i, own in enumerate(fields) if own.name in categories and i != time},
        zone=zone and zones.polars_name(zone),
        is_typed=True,
        faults=faults,
    )


def _open(file: Any, label: str) -> Any:
    try:
        # In nanoseconds, Spark's 9999-12-31 would overflow.
        return ParquetFile(
            file, buffer_size=2**16, pre_buffer=False, coerce_int96_timestamp_unit="us"
        )
    except pa.ArrowNotImplementedError as error:
        raise InputError(
            f"{label} has a column of a type that Parquet lacks, such as Polars' Int128 ({error}). "
            "Cast it to text or to 64 bits, and save the file again."
        ) from None


def _schema(file: Any) -> tuple[list[Any], set[str]]:
    """The fields, and the names of those that were written from categories.

    PyArrow restores only categories of text, and the others without their zone or unit of time.
    """
    stored = (file.metadata.metadata or {}).get(b"ARROW:schema")
    schema = pa.ipc.read_schema(pa.py_buffer(b64decode(stored))) if stored else ()
    columns = (file.schema_arrow.pandas_metadata or {}).get("columns", ()) if not stored else ()
    marked = {column["name"] for column in columns if column["pandas_type"] == "categorical"}
    levels = {own.name: own.type.value_type for own in schema if pa.types.is_dictionary(own.type)}
    times = {name: kind for name, kind in levels.items() if pa.types.is_temporal(kind)}
    fields = [own.with_type(times.get(own.name, own.type)) for own in file.schema_arrow]
    return fields, marked.union(levels)


def _cells(array: Any, write: Callable[[Any], str] | None) -> pl.Series:
    """An Arrow column as integers, as floats, or as the text that a CSV of it would hold."""
    kind = array.type
    if pa.types.is_decimal(kind):
        is_narrow = pa.types.is_decimal128(kind)
        digits = pl.Series(array).cast(pl.String) if is_narrow else _each(array, "{:f}".format)
        return digits + TYPED if kind.scale > 0 else digits
    if pa.types.is_duration(kind):
        return _each(array.cast(pa.duration("us"), safe=False), spell)
    if write or pa.types.is_nested(kind) or "binary" in str(kind):
        return _each(array, write or spell)
    cells = pl.Series(array)
    if cells.dtype in (pl.Date, pl.Datetime):
        # A database's infinity is the largest number that the type holds.
        ticks = cells.to_physical().cast(pl.Float64).abs()
        is_infinite = (ticks > (2e9 if cells.dtype == pl.Date else 9e18)).fill_null(False)
        finite = cells.to_frame("at").select(pl.when(~is_infinite).then("at")).to_series()
        return finite.cast(pl.String).set(is_infinite, "infinity")
    return cells if cells.dtype.is_numeric() else cells.cast(pl.String)


def _each(array: Any, write: Callable[[Any], str]) -> pl.Series:
    return pl.Series([v if v is None else write(v) for v in array.to_pylist()], dtype=pl.String)


def _starts(frequency: str) -> Callable[[int], str] | None:
    """What writes the start of each pandas Period of a frequency. pandas may not be installed."""
    name, _, end = frequency.partition("-")
    if name == "W":
        unit, length, first = "D", 7, _WEEK_ENDS.split().index(end) - 10
    elif name in ("Q", "Y"):
        unit, length, first = "M", 3 if name == "Q" else 12, -_YEAR_ENDS.split().index(end)
    elif name in ("h", "min", "s"):
        unit, length, first = name[0], 1, 0
    else:
        return None
    return lambda n: str(np.array(length * n + first, f"M8[{unit}]").astype("M8[s]"))


def _frequency(field: Any) -> str:
    """That of a pandas Period, whose cells count periods from 1970. Otherwise ""."""
    described = (field.metadata or {}).get(b"ARROW:extension:metadata", b"")
    found = re.fullmatch(rb'{"freq": "(.*)"}', described)
    # Once pandas is imported, the column has its type.
    return found[1].decode() if found else getattr(field.type, "freq", "")
