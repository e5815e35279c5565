"""A file's column of times, which unlike any other date keeps its zone or its offsets."""

from collections.abc import Iterable
from functools import partial

import attrs
import polars as pl

from lrl.files.cells import each, parsed, text
from lrl.files.fields import Field
from lrl.files.sources import ROW
from lrl.files.table import RawTable
from lrl.tables.cells import Cells
from lrl.tables.codes import are_dates
from lrl.tables.dates import ORDERS, parse_moment, says_utc
from lrl.tables.forms import FORMS, Form

# How a cell that has an offset ends.
OFFSET = r"(?i):\d\d(?:\.\d+)?\s*(?:[ap]\.?m\.?)?\s*(z|utc|[-+][\d:]+)\s*$"


def with_clock(table: RawTable, field: Field) -> Field:
    """The surveyed field, read in the table's zone, or as ISO 8601 text if it has offsets."""
    form = field.form
    if form is None or form.name not in ORDERS:
        return field
    if table.zone:
        return attrs.evolve(field, clock=partial(_zoned, form, table.zone))
    columns = (text(chunk[str(field.position)].unique()) for chunk in table.chunks())
    if not any(cells.str.contains(OFFSET).any() for cells in columns):
        return field
    parse = partial(_iso, order=form.name)
    return attrs.evolve(field, clock=partial(each, parse=parse, dtype=pl.String()))


def as_dates(table: RawTable, field: Field, chunks: Iterable[pl.DataFrame]) -> Field:
    """The surveyed field of numbers, read as dates if that is what its digits are."""
    distinct = pl.DataFrame()
    for chunk in chunks:
        own = pl.DataFrame({"time": field.read(chunk, table.reading.missing), ROW: chunk[ROW]})
        distinct = pl.concat([distinct, own]).unique("time", keep="first", maintain_order=True)
        # There are no more days in two centuries.
        if distinct.height > 75_000:
            return field
    with table.numbering(distinct[ROW]):
        cells = Cells.from_polars(f"column {field.name!r}", distinct["time"])
        if not are_dates(cells, field.name):
            return field
    return attrs.evolve(field, kind="date", form=FORMS["compact"], written=None)


def _zoned(form: Form, zone: str, cells: pl.Series) -> pl.Series:
    return parsed(cells, form).dt.replace_time_zone("UTC").dt.convert_time_zone(zone)


def _iso(text: str, order: str) -> str | None:
    if (moment := parse_moment(text, order)) is None:
        return None
    return moment.isoformat().replace("+00:00", "Z" if says_utc(text) else "+00:00")
