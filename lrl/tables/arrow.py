"""Arrow's columns, as Polars can hold them. PyArrow is imported only once there is one."""

import re
from datetime import timedelta
from functools import cache
from typing import Any
from zoneinfo import available_timezones

from lrl.core.errors import InputError
from lrl.tables.spelling import spell
from lrl.tables.zones import FIXED, named, polars_name

_zones = cache(available_timezones)


def for_polars(name: str, array: Any) -> Any:
    """The Polars series that means what an Arrow column does."""
    import polars as pl
    import pyarrow as pa

    try:
        series = pl.Series(plain(array))
        if not pa.types.is_dictionary(array.type):
            return series
        # Polars has categories only of text. Times keep their offsets, in case they are the time.
        if series.dtype.is_float() or series.dtype in (pl.Duration, pl.Binary):
            series = pl.Series([spell(value) or None for value in series], dtype=pl.String)
        return series.cast(pl.String).cast(pl.Categorical)
    except (pa.ArrowException, pl.exceptions.PolarsError, pl.exceptions.PanicException):
        raise InputError(
            f"Column {name!r} has the Arrow type {array.type}, which cannot be read. "
            "Cast it to numbers, dates or text, or leave it out."
        ) from None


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
