"""What is wrong with a table although each cell can be read: its ids, and rows of totals."""

import re
from collections.abc import Collection, Iterable, Sequence

import polars as pl

from lrl.files.cells import text
from lrl.files.fields import Field
from lrl.files.header import quote
from lrl.files.sources import ROW
from lrl.files.table import RawTable
from lrl.tables import totals
from lrl.tables.cells import Cells
from lrl.tables.ids import ROUNDED, are_rounded

_PROSE = re.compile(r"[^\W\d_]{2}.* \S|\S .*[^\W\d_]{2}")
_NOTE = re.compile(r"^(?:Sources?|Notes?):", re.IGNORECASE)
# How a spreadsheet saves a long id, and merges it with others.
_SCIENTIFIC = r"^\d[.,](?:\d{1,5}E\+[12]\d|\d+E\+(?:1[5-9]|2\d))$"


def refuse_bad_ids(table: RawTable, chunk: pl.DataFrame, field: Field, role: str) -> None:
    """Refuse ids that were rounded, or are missing. A factor's "level" may be missing."""
    ids = text(chunk[str(field.position)])
    if role != "level":
        problem = f"the {role} id is missing. Fill it in, or delete the row."
        table.refuse_any(chunk, field.position, ids.is_null(), problem)
    if (cells := chunk[str(field.position)]).dtype.is_float():
        is_rounded = pl.Series(are_rounded(cells.to_numpy()))
        table.refuse_any(chunk, field.position, is_rounded, f"the cell {ROUNDED}")
    if ids.str.contains("+", literal=True).any():
        problem = (
            f"a spreadsheet has rounded the {role} id, as in 1.23457E+15, so {role}s would be "
            "merged. Export the table again with the column formatted as text."
        )
        table.refuse_any(chunk, field.position, ids.str.contains(_SCIENTIFIC), problem)


def first_note(table: RawTable, kept: Collection[int]) -> int | None:
    """The row at which notes below the table begin: words in one cell.

    In a `kept` column, whose cells may be words too, a note starts as "Source:" does.
    """
    first = None
    for row, *cells in reversed(next(table.chunks(start=-1)).tail(totals.LAST_ROWS).rows()):
        (at, cell), *others = (
            (k, c) for k, c in enumerate(cells) if str(c or "").strip() or c == 0
        )
        if others or not (_NOTE if at in kept else _PROSE).search(str(cell)):
            return first
        first = row
    return None


def refuse_last_total(table: RawTable, used: Collection[int], ids: Collection[int]) -> None:
    """Refuse a last row labelled as a total. Notes, which fill one cell, may come below it."""
    chunk = next(table.chunks(start=-1))
    end = chunk.tail(totals.LAST_ROWS)
    filled = end.select(pl.sum_horizontal(pl.exclude(ROW).cast(pl.String).str.strip_chars() != ""))
    last = int((filled.to_series() > 1).arg_true().last() or 0)  # type: ignore[arg-type]
    for cells in end.select(pl.col(pl.String)).iter_columns():
        label, name = text(cells)[last] or "", table.names[int(cells.name)]
        is_label = int(cells.name) in used and totals.is_label(label, int(cells.name) in ids)
        if not is_label or table.reading.knows(name, label):
            continue
        if chunk.height > 2 and (text(chunk[cells.name]) == label).sum() == 1:
            table.refuse(end[ROW][last], int(cells.name), f"{quote(label)} {totals.LABELLED}")


def refuse_subtotals(
    table: RawTable,
    chunks: Iterable[pl.DataFrame],
    ids: Sequence[Field],
    features: Sequence[Field],
    target: Field,
) -> None:
    """Refuse rows whose target is a sum, and which lack features or otherwise look like totals."""
    missing, sums = table.reading.missing, totals.Totals()
    for chunk in chunks:
        grades = totals.suspicion(
            [Cells.from_polars(field.name, field.ids(chunk)) for field in ids],
            [Cells.from_polars(field.name, field.read(chunk, missing)) for field in features],
        )
        y = target.read(chunk, missing).cast(pl.Float64).to_numpy()
        sums.see(chunk[ROW].to_numpy(), y, grades)
    if (row := sums.first()) is not None:
        table.refuse(row, target.position, f"the cell {totals.SUMMED}")
