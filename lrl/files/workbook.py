"""xlsx, read as its user sees it."""

import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from datetime import datetime, timedelta
from itertools import islice
from pathlib import Path
from typing import IO, Any
from xml.etree.ElementTree import iterparse

import attrs

# The faster readers turn #DIV/0! into an empty cell without a word.
import openpyxl
import polars as pl
from openpyxl.utils.cell import coordinate_to_tuple, range_boundaries

from lrl.core.errors import InputError, LrlWarning
from lrl.files.header import HEAD_ROWS, fold, listing, locate, quote
from lrl.files.options import MAX_COLUMNS, MAX_WORKBOOK_BYTES, Reading
from lrl.files.sources import Source, damage, from_text, packed
from lrl.tables.forms import TYPED
from lrl.tables.spelling import spell

_CODE = re.compile(r"0{5,}|00000\\?-0000")  # the number formats of postcodes and padded ids


def read(
    path: Path, label: str, wanted: Sequence[str], reading: Reading, stack: ExitStack
) -> Source:
    stack.enter_context(warnings.catch_warnings())
    warnings.filterwarnings("ignore", module="openpyxl")  # about styles that it does not know
    file = stack.enter_context(path.open("rb"))
    with damage(label, "xlsx"):
        archive = zipfile.ZipFile(file)
        if sum(part.file_size for part in archive.infolist()) > MAX_WORKBOOK_BYTES:
            raise InputError(
                f"{label} unpacks to more than {MAX_WORKBOOK_BYTES // 2**30} GiB, the limit for "
                "a workbook. Export the sheet as CSV."
            )
        book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
        sheet, index = _sheet(book, label, wanted, reading.sheet)
        # Read row by row, openpyxl tells of neither formulas nor merged cells.
        with archive.open(sheet._worksheet_path) as part:
            layout = _Layout.of(part, _awaits_calculation(archive), first_row=index + 2)
        rows, kinds = _rows(sheet, label), dict[int, str]()
        header = list(map(_text, next(islice(rows, index, None), [])))
    if names := [name for i, name in enumerate(header) if layout.uncalculated.get(i)]:
        message = (
            f"In {label}, formulas in {listing(names)} were never calculated, and count as "
            "missing. To use them, open the workbook in a spreadsheet program and save it."
        )
        warnings.warn(message, LrlWarning, stacklevel=2)

    def cells(row: Sequence[Any], number: int, width: int) -> list[str]:
        # A sheet stores no empty cells at the end of a row.
        texts = list(map(_shown, row)) + [""] * (width - len(row))
        if number == index + 2:
            kinds.update((i, "category") for i, cell in enumerate(row) if _is_code(cell))
        return layout.applied(texts, number)

    def next_chunk(width: int, size: int, first: int) -> pl.DataFrame:
        numbered = enumerate(islice(rows, size), first)
        return packed((cells(row, n, width) for n, row in numbered), width, first, label)

    return attrs.evolve(from_text(header, next_chunk, index + 2, label), kinds=kinds)


def _sheet(book: Any, label: str, wanted: Sequence[str], asked: str | None) -> tuple[Any, int]:
    """The sheet with the wanted columns, and the index of its header."""
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    titles = [title for title in sheets if asked is None or fold(title) == fold(asked)]
    if not titles:
        raise InputError(
            f"{label} has no sheet {quote(asked)}. Its sheets are {listing([*sheets])}."
        )
    heads = {title: islice(_rows(sheets[title], label), HEAD_ROWS) for title in titles}
    trials = {t: locate((list(map(_text, row)) for row in heads[t]), wanted) for t in titles}
    title = max(trials, key=lambda t: trials[t][0])
    (found, _), index = trials[title]
    rivals = [t for t in titles if trials[t][0][0] == found]
    if found and len(rivals) > 1:
        raise InputError(
            f"In {label}, the sheets {listing(rivals)} all have the columns. "
            "Choose one with --sheet."
        )
    return sheets[title], index


def _rows(sheet: Any, label: str) -> Iterator[Sequence[Any]]:
    with damage(label, "xlsx"):
        sheet.reset_dimensions()  # some programs record a wrong size
        yield from sheet.iter_rows()


def _text(cell: Any) -> str:
    value = cell.value
    # str() would give "None" or "1 day, 6:00:00".
    return spell(value) if value is None or isinstance(value, datetime | timedelta) else str(value)


def _is_code(cell: Any) -> bool:
    return type(cell.value) is int and cell.value >= 0 and bool(_CODE.fullmatch(cell.number_format))


def _shown(cell: Any) -> str:
    """A cell of the table's body: a code with its zeros, or a fraction marked as typed."""
    text = _text(cell)
    if _is_code(cell):
        digits = text.zfill(cell.number_format.count("0"))
        return f"{digits[:-4]}-{digits[-4:]}" if "-" in cell.number_format else digits
    return text + TYPED if type(cell.value) is float and "e" not in text else text


def _awaits_calculation(archive: zipfile.ZipFile) -> bool:
    """Whether the writer left its formulas to the reader, which openpyxl assumes by default."""
    parts = (archive.read(name) for name in archive.namelist() if name.endswith("workbook.xml"))
    return any(re.search(rb"fullCalcOnLoad=.(?:1|true)", part) for part in parts)


@attrs.frozen
class _Layout:
    """What a sheet says of its cells besides their values. Columns count from 0, and rows from 1.

    Attributes:
        uncalculated: By column, the rows whose formulas have no value.
        merged: By first row, the columns and the last row of each merged range.
        spreading: By column, the text and the last row of the range that is being read.
    """

    uncalculated: dict[int, set[int]]
    merged: dict[int, list[tuple[range, int]]]
    spreading: dict[int, tuple[str, int]] = attrs.Factory(dict)

    @classmethod
    def of(cls, part: IO[bytes], awaits_calculation: bool, first_row: int) -> "_Layout":
        empty, zeros, merged = defaultdict(set), defaultdict(set), defaultdict(list)
        calculated = set()
        for _, element in iterparse(part):
            tag = element.tag.rpartition("}")[2]
            if tag == "row":
                element.clear()
            elif tag == "mergeCell":
                left, top, right, bottom = range_boundaries(element.get("ref"))
                if top >= first_row:
                    merged[top].append((range(left - 1, min(right, MAX_COLUMNS)), bottom))
            elif tag == "c" and len(element) and element[0].tag.endswith("}f") and element.get("r"):
                row, column = coordinate_to_tuple(element.get("r"))
                value = element.findtext("{*}v")
                if value == "0":
                    zeros[column - 1].add(row)
                elif value or element.get("t") == "str":
                    calculated.add(column - 1)
                else:
                    empty[column - 1].add(row)
        # XlsxWriter stores 0 for each formula, unless it was given the values.
        for column in zeros.keys() - calculated if awaits_calculation else ():
            empty[column] |= zeros[column]
        return cls(dict(empty), dict(merged))

    def applied(self, texts: list[str], row: int) -> list[str]:
        """The next row, with a merged range's text in all of its cells."""
        for column, rows in self.uncalculated.items():
            if row in rows and column < len(texts):
                texts[column] = ""
        # A note that is merged across its row is no data.
        is_note = sum(map(bool, texts)) == 1
        for columns, bottom in self.merged.get(row, ()):
            if columns[0] < len(texts) and not (is_note and len(columns) > 1):
                self.spreading.update(dict.fromkeys(columns, (texts[columns[0]], bottom)))
        for column, (text, bottom) in self.spreading.items():
            if row <= bottom and column < len(texts):
                texts[column] = text
        return texts
