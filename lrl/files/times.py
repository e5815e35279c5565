"""A file's column of times, which unlike any other date keeps its zone or its offsets."""

from functools import partial

import attrs
import polars as pl

from lrl.files.fields import Field
from lrl.files.table import RawTable
from lrl.tables.dates import ORDERS, parse_moment, says_utc
from lrl.tables.forms import Form, each

# How a cell that has an offset ends.
OFFSET = r"(?i):\d\d(?:\.\d+)?\s*(?:[ap]\.?m\.?)?\s*(z|utc|[-+][\d:]+)\s*$"


def with_clock(table: RawTable, field: Field) -> Field:
    """The surveyed field, read in the table's zone, or as ISO 8601 text if it has offsets."""
    form = field.form
    if form is None or form.name not in ORDERS:
        return field
    if table.zone:
        return attrs.evolve(field, form=attrs.evolve(form, parse=partial(_zoned, form, table.zone)))
    columns = (chunk[str(field.position)].cast(pl.String) for chunk in table.chunks())
    if not any(cells.str.contains(OFFSET).any() for cells in columns):
        return field
    parse = partial(each, parse=partial(_iso, order=form.name), dtype=pl.String())
    return attrs.evolve(field, form=attrs.evolve(form, parse=parse))


def _zoned(form: Form, zone: str, cells: pl.Series) -> pl.Series:
    return form.parse(cells).dt.replace_time_zone("UTC").dt.convert_time_zone(zone)


def _iso(text: str, order: str) -> str | None:
    if (moment := parse_moment(text, order)) is None:
        return None
    return moment.isoformat().replace("+00:00", "Z" if says_utc(text) else "+00:00")
