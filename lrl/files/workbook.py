"""A workbook's table, read as its user sees it."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import islice, zip_longest
from pathlib import Path
from xml.etree.ElementTree import Element
from zipfile import ZipFile

import attrs
import polars as pl
from openpyxl.utils.cell import column_index_from_string, range_boundaries

from lrl.core.errors import InputError, LrlWarning
from lrl.files.header import HEAD_ROWS, fold, listing, locate, names_in, quote
from lrl.files.options import MAX_WORKBOOK_BYTES, Reading
from lrl.files.sources import ROW, Source, chunk_rows, damage
from lrl.files.xlsx import TRUE, Book
from lrl.tables.forms import TYPED

_LAST_ROW = 2**20
_UNCALCULATED = (
    "has formulas that were never calculated. Open the workbook in a spreadsheet program, "
    "recalculate and save it"
)


def read(path: Path, label: str, wanted: Sequence[str], reading: Reading) -> Source:
    with damage(label, "xlsx"), ZipFile(path) as archive:
        if sum(part.file_size for part in archive.infolist()) > MAX_WORKBOOK_BYTES:
            raise InputError(
                f"{label} unpacks to more than {MAX_WORKBOOK_BYTES // 2**30} GiB, the limit for "
                "a workbook. Export the sheet as CSV."
            )
        book = Book(archive)
        part, header, top = _table(book, label, wanted, reading.sheet)
        names = names_in(header, label)
        sheet = _Sheet(
            book, part, top, lambda i, text: i >= len(names) or reading.knows(names[i], text)
        )
        rows, size, frames = islice(sheet.rows(), top, None), chunk_rows(len(names)), []
        # Merged ranges are listed after the last row, so all rows are held.
        while batch := list(islice(rows, size)):
            columns = islice(zip_longest(names, *batch, fillvalue=""), len(names))
            frames.append(pl.DataFrame({str(i): own[1:] for i, own in enumerate(columns)}))
        cells = _spread(pl.concat(frames), sheet.merged, top) if frames else pl.DataFrame()
    if sheet.n_hidden:
        message = (
            f"{label} hides {sheet.n_hidden:,} of its rows. They are read like the others; "
            "to leave them out, delete them."
        )
        warnings.warn(message, LrlWarning, stacklevel=2)
    # XlsxWriter stores 0 for each formula, unless it was given the value.
    stale = {i for i, lead in sheet.zeros.items() if book.awaits_calculation and lead > 0}
    return Source(
        names,
        cells.with_row_index(ROW, top + 1).cast({ROW: pl.Int64}).iter_slices(size),
        {i: "category" for i in sheet.coded if fold(names[i]) not in map(fold, wanted)},
        hidden=sheet.hidden,
        faults=dict.fromkeys(sheet.valueless | stale, _UNCALCULATED),
    )


def _table(
    book: Book, label: str, wanted: Sequence[str], asked: str | None
) -> tuple[str, list[str], int]:
    """The part of the sheet with the wanted columns, its header, and the header's row."""
    titles = [
        title
        for title, (_, state) in book.sheets.items()
        if (state != "veryHidden" if asked is None else fold(title) == fold(asked))
    ]
    if not titles:
        raise InputError(
            f"{label} has no sheet {quote(asked)}. Its sheets are {listing([*book.sheets])}."
        )
    heads = {t: list(islice(_Sheet(book, book.sheets[t][0]).rows(), HEAD_ROWS)) for t in titles}
    trials = {title: locate(rows, wanted) for title, rows in heads.items()}
    title = max(trials, key=lambda t: trials[t][0])
    (found, _), index = trials[title]
    rivals = [t for t in titles if trials[t][0][0] == found]
    if found and len(rivals) > 1:
        raise InputError(
            f"In {label}, the sheets {listing(rivals)} all have the columns. "
            "Choose one with --sheet."
        )
    header = heads[title][index] if heads[title] else []
    return book.sheets[title][0], [name.removesuffix(TYPED) for name in header], index + 1


@attrs.define
class _Sheet:
    """A sheet's rows, and what it says of those below row `top` once they have been read.

    Columns count from 0. `is_plain` says whether a column's number is read without its zeros.
    """

    book: Book
    part: str
    top: int = _LAST_ROW
    is_plain: Callable[[int, str], bool] = lambda column, text: True
    coded: set[int] = attrs.Factory(set)
    hidden: set[int] = attrs.Factory(set)
    valueless: set[int] = attrs.Factory(set)  # the columns with a formula that has no value
    zeros: Counter[int] = attrs.Factory(Counter)  # how many more formulas hold 0 than do not
    merged: list[str] = attrs.Factory(list)
    n_hidden: int = 0

    def rows(self) -> Iterator[list[str]]:
        """Every row from the first on, without its empty last cells."""
        number = 0
        for tag, element in self.book.elements(self.part, "row", "col", "mergeCell"):
            given, is_hidden = element.attrib, element.get("hidden") in TRUE
            if tag == "mergeCell":
                self.merged.append(given["ref"])
            elif tag == "col" and (is_hidden or float(given.get("width", 1)) == 0):
                self.hidden.update(range(int(given["min"]) - 1, min(int(given["max"]), 2**14)))
            elif tag == "row":
                above, number = number, int(float(given.get("r", number + 1)))
                if not above < number <= _LAST_ROW:
                    raise ValueError(f"row {number} follows row {above}")
                yield from [[]] * (number - above - 1)
                texts = self._texts(element, number > self.top)
                self.n_hidden += is_hidden and number > self.top and any(texts)
                yield texts

    def _texts(self, row: Element, is_body: bool) -> list[str]:
        texts, column, space = dict[int, str](), -1, row.tag.removesuffix("row")
        for cell in row.findall(space + "c"):
            letters = cell.get("r", "").rstrip("0123456789")
            column = column_index_from_string(letters) - 1 if letters else column + 1
            value, formula = cell.findtext(space + "v", ""), cell.find(space + "f")
            texts[column] = text = self.book.text(cell, value)
            if (code := self.book.code(cell, text)) and not self.is_plain(column, text):
                texts[column] = code
                self.coded.update([column] * is_body)
            if formula is not None and is_body:
                # An array formula stands in only the first of its cells.
                is_array = formula.get("t") == "array"
                stop = range_boundaries(formula.attrib["ref"])[2] if is_array else column + 1
                for own in range(column, stop):
                    self.zeros[own] += 1 if value == "0" else -1
                    if not text and cell.get("t") not in ("str", "s", "inlineStr"):
                        self.valueless.add(own)
        return [texts.get(i, "") for i in range(max(texts, default=-1) + 1)]


def _spread(cells: pl.DataFrame, merged: list[str], top: int) -> pl.DataFrame:
    """The rows below row `top`, with each merged range's text in all of its cells."""
    n_filled = cells.select(pl.sum_horizontal(pl.all() != "")).to_series()
    copies = defaultdict[int, dict[int, str]](dict)
    for left, first, right, last in map(range_boundaries, merged):
        rows = range(first - top - 1, min(last - top, cells.height))
        # A note that is merged across its row is no data.
        if first > top and rows and (left == right or n_filled[rows[0]] > 1):
            for column in range(left - 1, min(right, cells.width)):
                copies[column] |= dict.fromkeys(rows, cells[rows[0], left - 1])
    return cells.with_columns(
        cells[str(column)].scatter([*own], [*own.values()]) for column, own in copies.items()
    )
