"""Arrow's columns, as Polars can hold them. PyArrow is imported only once there is one."""

import re
from datetime import timedelta
from functools import cache
from typing import Any
from zoneinfo import available_timezones

from lrl.core.errors import InputError
from lrl.tables.zones import FIXED, named, polars_name

_zones = cache(available_timezones)


def for_polars(table: Any) -> Any:
    """An Arrow table whose columns mean to Polars what they meant to Arrow."""
    import polars as pl
    import pyarrow as pa

    for k, field in enumerate(table.schema):
        try:
            column = plain(table.column(k))
            pl.Series(column[:0])
        except (pa.ArrowException, pl.exceptions.PolarsError, pl.exceptions.PanicException):
            raise InputError(
                f"Column {field.name!r} has the Arrow type {field.type}, which cannot be read. "
                "Cast it to numbers, dates or text, or leave it out."
            ) from None
        if is_category(field.type):
            # Polars has categories only of text.
            column = column.cast(pa.large_string()).dictionary_encode()
        table = table.set_column(k, field.name, column)
    return table


def is_category(kind: Any) -> bool:
    """Whether an Arrow type is a dictionary of labels. One of times is only a way to store them."""
    import pyarrow as pa

    return bool(pa.types.is_dictionary(kind) and not pa.types.is_temporal(kind.value_type))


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
