"""Arrow's columns, as Polars can hold them. PyArrow is imported only once there is one."""

import re
from datetime import datetime, timedelta
from functools import cache
from typing import Any
from zoneinfo import available_timezones

from lrl.core.errors import InputError
from lrl.tables.spelling import spell
from lrl.tables.zones import FIXED, named, polars_name

_zones = cache(available_timezones)


def for_polars(name: str, array: Any, is_time: bool = False) -> Any:
    """The Polars series that means what a column of Arrow or pandas does.

    It is made in one piece and without a cast, which in a forked process would wait for ever.
    """
    import polars as pl
    import pyarrow as pa

    try:
        array = pa.chunked_array([array]) if not isinstance(array, pa.ChunkedArray) else array
        values = plain(array)
        # One piece of Arrow's plain text holds only 2 GB.
        values = values.cast(pa.large_string()) if values.type == pa.string() else values
        values = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
        if is_time or not pa.types.is_dictionary(array.type):
            return pl.Series(values)
        # Polars has categories only of text.
        encoded = values.dictionary_encode()
        levels = encoded.dictionary
        # As Python's floats, those of 32 bits would be spelled with other digits.
        levels = levels.to_numpy() if levels.type == pa.float32() else levels.to_pylist()
        texts = pa.array(list(map(_text, levels)), pa.large_string())
        return pl.Series(texts.take(encoded.indices).dictionary_encode())
    except (pa.ArrowException, pl.exceptions.PolarsError, pl.exceptions.PanicException):
        raise InputError(
            f"Column {name!r} has the Arrow type {getattr(array, 'type', None) or array.dtype}, "
            "which cannot be read. Cast it to numbers, dates or text, or leave it out."
        ) from None


def _text(level: object) -> str | None:
    """A level as text. A time keeps its offset, since a model may read it on its own clock."""
    return (str(level) if isinstance(level, str | datetime) else spell(level)) or None


def zone_of(kind: Any) -> str | None:
    """The zone of an Arrow type. One with no standard name is UTC, in which its times are held."""
    if not (zone := getattr(kind, "tz", None)):
        return None
    zone = re.sub(r"^([-+]\d\d)(\d\d)?$", lambda found: f"{found[1]}:{found[2] or '00'}", zone)
    return zone if FIXED.fullmatch(zone) or zone in _zones() else "UTC"


def duration(months: int, days: int, nanoseconds: int) -> timedelta:
    """An INTERVAL, with months of 30 days as in SQL."""
    return timedelta(30 * months + days, microseconds=nanoseconds // 1000)


def plain(array: Any) -> Any:
    """A column with no dictionary or INTERVAL, and as text if Polars cannot hold its offset."""
    import pyarrow as pa

    if pa.types.is_dictionary(array.type):
        array = array.cast(array.type.value_type)
    if pa.types.is_interval(array.type):
        return pa.array([v and duration(*v) for v in array.to_pylist()], pa.duration("us"))
    if zone := zone_of(array.type):
        name = polars_name(zone)
        return array.cast(pa.timestamp(array.type.unit, name)) if name else with_offset(array, zone)
    return array


def with_offset(array: Any, offset: str) -> Any:
    """Arrow's timestamps as text on the clock of a fixed offset, which each cell ends in."""
    import polars as pl
    import pyarrow as pa

    instants = pl.Series(array.cast(pa.timestamp(array.type.unit)))
    return ((instants + named(offset).utcoffset(None)).cast(pl.String) + offset).to_arrow()


def in_zone(series: Any, zone: str) -> Any:
    """Polars' times in UTC, in a zone. Its own conversion needs threads, which a fork lacks."""
    import polars as pl
    import pyarrow as pa

    return pl.Series(
        series.name, series.to_arrow().cast(pa.timestamp(series.dtype.time_unit, zone))
    )
