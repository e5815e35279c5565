"""Arrow's columns, as Polars can hold them."""

from typing import Any

from lrl.tables.zones import named, polars_name


def for_polars(table: Any) -> Any:
    """An Arrow table with text for the timestamps whose offset Polars cannot hold."""
    for k, field in enumerate(table.schema):
        if (zone := getattr(field.type, "tz", None)) and not polars_name(zone):
            table = table.set_column(k, field.name, with_offset(table.column(k)).to_arrow())
    return table


def with_offset(array: Any) -> Any:
    """Arrow's timestamps of a fixed offset, as a Polars column of text that ends in it."""
    import polars as pl
    import pyarrow as pa

    instants = pl.Series(array.cast(pa.timestamp(array.type.unit)))
    return (instants + named(array.type.tz).utcoffset(None)).cast(pl.String) + array.type.tz
