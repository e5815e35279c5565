"""Parquet, whose typed cells become numbers, or the text that a CSV of them would hold."""

import re
import struct
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from pyarrow.parquet import ParquetFile

from lrl.files.header import tidy
from lrl.files.sources import ROW, Source, chunk_rows, damage
from lrl.tables.forms import TYPED
from lrl.tables.spelling import spell

_PERIODS: dict[str, Callable[[Any], str]] = {
    "D": lambda n: str(np.datetime64(n, "D")),
    "M": lambda n: str(np.datetime64(n, "M")),
    "Q-DEC": lambda n: f"{1970 + n // 4}Q{n % 4 + 1}",
    "Y-DEC": lambda n: str(1970 + n),
}


def _interval(raw: bytes) -> str:
    months, days, milliseconds = struct.unpack("<3I", raw)
    return spell(timedelta(30 * months + days, milliseconds=milliseconds))


_LOGICAL: dict[str, Callable[[Any], str]] = {
    "UUID": lambda raw: str(uuid.UUID(bytes=raw)),
    "Interval": _interval,
}
_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")


def read(path: Path, label: str, stack: ExitStack) -> Source:
    """PyArrow reads it, because Polars panics at an INTERVAL or at a zone such as +05:30."""
    with damage(label, "Parquet"):
        file = _open(path, stack)
        fields = list(file.schema_arrow)
        logical = {column.path: str(column.logical_type) for column in file.schema}
    size = chunk_rows(len(fields), label)

    def chunks() -> Iterator[pl.DataFrame]:
        first = 1
        with damage(label, "Parquet"):
            for batch in file.iter_batches(size):
                columns = {
                    str(i): _cells(array, logical.get(field.name) or "", _frequency(field))
                    for i, (array, field) in enumerate(zip(batch.columns, fields, strict=True))
                }
                yield pl.DataFrame({ROW: pl.int_range(len(batch), eager=True) + first, **columns})
                first += len(batch)

    kinds = {i: "category" for i, field in enumerate(fields) if pa.types.is_dictionary(field.type)}
    # pandas and Dask store their index under such names. Like the index in a CSV, it is no feature.
    names = ["" if _INDEX.fullmatch(field.name) else tidy(field.name) for field in fields]
    return Source(names, chunks(), kinds)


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


def _cells(array: Any, logical: str, frequency: str) -> pl.Series:
    """An Arrow column as integers, as floats, or as the text that a CSV of it would hold."""
    # Older versions of PyArrow mark a UUID only in its own metadata.
    logical = "UUID" if isinstance(array.type, pa.UuidType) else logical
    array = getattr(array, "storage", array)
    array = array.dictionary_decode() if pa.types.is_dictionary(array.type) else array
    kind, write = array.type, _LOGICAL.get(logical) or _PERIODS.get(frequency)
    if pa.types.is_decimal(kind):
        digits = pl.Series(array.cast(pa.string()))
        return digits.str.replace(r"^(.*\.[0-9]+)$", "${1}" + TYPED)
    if pa.types.is_timestamp(kind) and (kind.tz or "").startswith(("+", "-")):
        array = array.cast(pa.timestamp(kind.unit, "UTC"))
    elif pa.types.is_duration(kind):
        array, write = array.cast(pa.duration("us"), safe=False), spell
    elif pa.types.is_nested(kind) or "binary" in str(kind):
        write = write or spell
    if write:
        return pl.Series([v if v is None else write(v) for v in array.to_pylist()], dtype=pl.String)
    cells = pl.Series(array)
    return cells if cells.dtype.is_numeric() else cells.cast(pl.String)


def _frequency(field: Any) -> str:
    """That of a pandas Period, whose cells count periods from 1970. Otherwise ""."""
    described = (field.metadata or {}).get(b"ARROW:extension:metadata", b"")
    found = re.fullmatch(rb'{"freq": "(.*)"}', described)
    # Once pandas is imported, the column has its type.
    return found[1].decode() if found else getattr(field.type, "freq", "")
