"""What is wrong with a table although each cell can be read: its ids, and rows of totals."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from lrl.files.fields import Field
from lrl.files.header import HEAD_ROWS, quote
from lrl.files.sources import ROW
from lrl.files.table import RawTable
from lrl.tables import lookalikes, totals
from lrl.tables.forms import canonical, text

_TOTAL = re.compile(r"(grand |sub-?)?totals?:?|sum:?", re.IGNORECASE)
_KEEP = "or pass --keep-totals if it is data."
_ROUNDED = r"^\d[.,]\d{1,5}E\+[12]\d$"  # how Excel saves a long id, and merges it with others


def refuse_bad_ids(table: RawTable, chunk: pl.DataFrame, field: Field, role: str) -> None:
    """Refuse ids that were rounded, or are missing. A factor's "level" may be missing."""
    ids = text(chunk[str(field.position)])
    if role != "level":
        problem = f"the {role} id is missing. Fill it in, or delete the row."
        table.refuse_any(chunk, field.position, ids.is_null(), problem)
    problem = (
        f"a spreadsheet has rounded the {role} id, as in 1.23457E+15, so {role}s would be merged. "
        "Export the table again with the column formatted as text."
    )
    table.refuse_any(chunk, field.position, ids.str.contains(_ROUNDED), problem)


def notice_lookalikes(table: RawTable, fields: Sequence[Field]) -> None:
    """Give the notice of ids that look alike, for a model that will see only some at a time."""
    for field in fields:
        ids: set[str] = set()
        for chunk in table.chunks():
            ids.update(canonical(chunk[str(field.position)]).drop_nulls().unique())
        lookalikes.notice(sorted(ids), f"column {field.name!r}")


def refuse_last_total(table: RawTable) -> None:
    """Refuse a last row labelled as a total, which would pass for a task or a level of one row."""
    chunk = next(table.chunks(start=-1))
    # Notes, which fill one cell of their row, may come below the totals.
    filled = pl.sum_horizontal(pl.exclude(ROW).cast(pl.String).str.strip_chars() != "")
    if (end := chunk.tail(HEAD_ROWS).filter(filled > 1).tail(1)).is_empty():
        return
    for cells in chunk.select(pl.col(pl.String)).iter_columns():
        last = text(end[cells.name])[0] or ""
        if len(cells) > 2 and _TOTAL.fullmatch(last) and (text(cells) == last).sum() == 1:
            problem = (
                f"{quote(last)} looks like the start of a row of totals. Delete the row, {_KEEP}"
            )
            table.refuse(end[ROW][0], int(cells.name), problem)


def refuse_subtotals(
    table: RawTable, ids: Sequence[Field], features: Sequence[Field], target: Field
) -> None:
    """Refuse rows whose target is a sum, and which lack features or otherwise look like totals."""
    missing, sums = table.reading.missing, totals.Totals()
    labels = [*ids, *(field for field in features if field.kind == "category")]
    number = next((field for field in features if field.kind == "number"), None)
    for chunk in table.chunks():
        gaps, labelled = np.zeros(chunk.height, np.int64), np.zeros(chunk.height, bool)
        for field in (field for field in features if field.n_missing):
            gaps += field.cells(chunk, missing, point=False).is_null().to_numpy()
        for field in labels:
            labelled |= _says_total(text(chunk[str(field.position)]), field in ids)
        if ids and number:
            labelled |= _sums_its_run(
                text(chunk[str(ids[0].position)]), number.read(chunk, missing)
            )
        y = target.read(chunk, missing).cast(pl.Float64).to_numpy()
        sums.see(chunk[ROW].to_numpy(), y, totals.suspicion(gaps, len(features)) + 3 * labelled)
    if (row := sums.first()) is not None:
        table.refuse(row, target.position, f"the cell {totals.PROBLEM}, {_KEEP}")


def _says_total(labels: pl.Series, are_ids: bool) -> NDArray[np.bool_]:
    """Which labels have the word, or add one to the id above, as "S3 Ergebnis" does to "S3"."""
    if not labels.str.contains(r"(?i) |total|sum").any():
        return np.zeros(len(labels), bool)
    label, above = pl.col("label"), pl.col("label").shift()
    extends = label.str.starts_with(above + " ") | label.str.ends_with(" " + above)
    says = label.str.contains(r"(?i)\b(?:sub)?totals?\b|^sum:?$") | (extends & are_ids)
    return labels.to_frame("label").select(says.fill_null(False)).to_series().to_numpy()


def _sums_its_run(ids: pl.Series, numbers: pl.Series) -> NDArray[np.bool_]:
    """Which rows hold the sum of a feature over the run of two or more rows of one id above."""
    x, starts = numbers.cast(pl.Float64).fill_null(0).to_numpy(), ids.ne_missing(ids.shift())
    rows = np.arange(len(x))
    # The run that the row above is in began here.
    firsts = np.r_[0, np.maximum.accumulate(rows * starts.to_numpy())[:-1]]
    with np.errstate(all="ignore"):
        before = np.cumsum(x) - x
        is_sum = np.isclose(x, before - before[firsts], rtol=1e-3, atol=0)
    # A sum of 0s and 1s, or of small counts, says nothing.
    return np.asarray(is_sum & (rows - firsts >= 2) & ((np.abs(x) > 10) | (x % 1 != 0)))
