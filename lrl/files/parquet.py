"""Parquet, whose typed cells become numbers, or the text that a CSV of them would hold."""

import re
import struct
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from datetime import timedelta
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any
from zoneinfo import available_timezones

import numpy as np
import polars as pl
import pyarrow as pa
from pyarrow.parquet import ParquetFile

from lrl.core.errors import LrlWarning
from lrl.files.header import fold, quote, tidy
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
_zones = cache(available_timezones)


def _interval(raw: bytes) -> str:
    months, days, milliseconds = struct.unpack("<3I", raw)
    return spell(timedelta(30 * months + days, milliseconds=milliseconds))


def _uuid(raw: bytes, knows: Callable[[str], bool]) -> str:
    return spell(raw) if knows(spell(raw)) else str(uuid.UUID(bytes=raw))


def read(
    path: Path, label: str, wanted: Sequence[str], reading: Reading, stack: ExitStack
) -> Source:
    """PyArrow reads it, because Polars panics at an INTERVAL or at a zone such as +05:30."""
    with damage(label, "Parquet"):
        file = _open(path, stack)
        fields = list(file.schema_arrow)
        logical = {column.path: str(column.logical_type) for column in file.schema}
    size = chunk_rows(len(fields), label)
    times = [f for f in fields if reading.time and fold(tidy(f.name)) == fold(reading.time)]
    time = next((f for f in times if tidy(f.name) == reading.time), times[0] if times else None)
    zone = getattr(time.type, "tz", None) if time else None

    def cells(array: Any, field: Any) -> pl.Series:
        write = (
            _interval if logical.get(field.name) == "Interval" else _PERIODS.get(_frequency(field))
        )
        if field is time and zone and zones.FIXED.fullmatch(zone):
            return arrow.with_offset(array)  # type: ignore[no-any-return]
        if field is time:
            write = _starts(_frequency(field)) or write
        # Older versions of PyArrow mark a UUID only in their own metadata.
        if logical.get(field.name) == "UUID" or isinstance(field.type, pa.UuidType):
            write = partial(_uuid, knows=partial(reading.knows, tidy(field.name)))
        try:
            return _cells(array, write)
        except (OverflowError, ValueError, LookupError) as error:
            message = f"In {label}, {quote(field.name)} cannot be read, and is empty ({error})."
            warnings.warn(message, LrlWarning, stacklevel=2)
            return pl.Series(dtype=pl.String).clear(len(array))

    def chunks() -> Iterator[pl.DataFrame]:
        first = 1
        with damage(label, "Parquet"):
            for batch in file.iter_batches(size):
                columns = {str(i): cells(batch.column(i), field) for i, field in enumerate(fields)}
                yield pl.DataFrame({ROW: pl.int_range(len(batch), eager=True) + first, **columns})
                first += len(batch)

    kinds = {i: "category" for i, field in enumerate(fields) if pa.types.is_dictionary(field.type)}
    # pandas and Dask store their index under such names. Like the index in a CSV, it is no feature.
    names = [tidy(field.name) for field in fields]
    names = ["" if _INDEX.fullmatch(name) and name not in wanted else name for name in names]
    is_known = zone and (zone in _zones() or zones.FIXED.fullmatch(zone))
    return Source(names, chunks(), kinds, zone=zones.polars_name(str(zone)) if is_known else None)


def _open(path: Path, stack: ExitStack) -> Any:
    options = {"buffer_size": 2**16, "pre_buffer": False}
    try:
        return ParquetFile(stack.enter_context(path.open("rb")), **options)
    except pa.ArrowNotImplementedError:
        # Only Polars writes and reads 128-bit integers.
        copy = stack.enter_context(TemporaryFile())  # noqa: SIM115
        scan = pl.scan_parquet(path.absolute(), glob=False, hive_partitioning=False)
        scan.with_columns(pl.col(pl.Int128, pl.UInt128).cast(pl.String)).sink_parquet(copy)
        return ParquetFile(copy, **options)


def _cells(array: Any, write: Callable[[Any], str] | None) -> pl.Series:
    """An Arrow column as integers, as floats, or as the text that a CSV of it would hold."""
    array = getattr(array, "storage", array)
    array = array.dictionary_decode() if pa.types.is_dictionary(array.type) else array
    kind = array.type
    if pa.types.is_decimal(kind):
        is_narrow = pa.types.is_decimal128(kind)
        digits = pl.Series(array).cast(pl.String) if is_narrow else _each(array, "{:f}".format)
        return digits + TYPED if kind.scale > 0 else digits
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return _moments(array)
    if pa.types.is_duration(kind):
        return _each(array.cast(pa.duration("us"), safe=False), spell)
    if write or pa.types.is_nested(kind) or "binary" in str(kind):
        return _each(array, write or spell)
    cells = pl.Series(array)
    return cells if cells.dtype.is_numeric() else cells.cast(pl.String)


def _each(array: Any, write: Callable[[Any], str]) -> pl.Series:
    return pl.Series([v if v is None else write(v) for v in array.to_pylist()], dtype=pl.String)


def _moments(array: Any) -> pl.Series:
    """Dates as text. A zone with no standard name becomes UTC, and a database's infinity stays."""
    if getattr(array.type, "tz", None) and array.type.tz not in _zones():
        array = array.cast(pa.timestamp(array.type.unit, "UTC"))
    moments = pl.Series(array)
    ticks = moments.to_physical().cast(pl.Float64).abs()
    is_infinite = (ticks > (9e18 if moments.dtype == pl.Datetime else 2e9)).fill_null(False)
    texts = moments.to_frame("at").select(pl.when(~is_infinite).then("at")).to_series()
    return texts.cast(pl.String).set(is_infinite, "infinity")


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
