"""xlsx, read as its user sees it."""

import re
import warnings
import zipfile
from collections import Counter, defaultdict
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
from openpyxl.utils.cell import range_boundaries

from lrl.core.errors import InputError, LrlWarning
from lrl.files.header import HEAD_ROWS, fold, listing, locate, quote, tidy
from lrl.files.options import MAX_WORKBOOK_BYTES, Reading
from lrl.files.sources import Source, damage, from_text, packed
from lrl.tables.forms import TYPED
from lrl.tables.spelling import spell

_CODE = re.compile(r"(0{4,}|0+\\?-0+)(;@)?")  # the number formats of postcodes and padded ids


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
    for problem, columns in (
        ("were never calculated, and count as missing", layout.uncalculated),
        ("are mostly 0, and may never have been calculated", layout.doubtful),
    ):
        if names := [name for i, name in enumerate(header) if i in columns]:
            remedy = "To calculate them, open the workbook in a spreadsheet program and save it."
            message = f"In {label}, formulas in {listing(names)} {problem}. {remedy}"
            warnings.warn(message, LrlWarning, stacklevel=2)

    def cells(row: Sequence[Any], number: int, width: int) -> list[str]:
        # A sheet stores no empty cells at the end of a row.
        texts = list(map(_body_text, row)) + [""] * (width - len(row))
        for i, cell in enumerate(row[: len(header)]):
            if _is_code(cell) and not reading.knows(tidy(header[i]), texts[i]):
                texts[i] = _formatted(cell)
                if fold(header[i]) not in map(fold, wanted):
                    kinds[i] = "category"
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


def _formatted(cell: Any) -> str:
    """A code as the sheet shows it: with its zeros, and any hyphen."""
    digits = str(cell.value).zfill(cell.number_format.count("0"))
    tail = cell.number_format.partition("-")[2].count("0")
    return f"{digits[:-tail]}-{digits[-tail:]}" if tail else digits


def _body_text(cell: Any) -> str:
    text = _text(cell)
    return text + TYPED if type(cell.value) is float and "e" not in text else text


def _awaits_calculation(archive: zipfile.ZipFile) -> bool:
    """Whether the writer left its formulas to the reader, which openpyxl assumes by default."""
    parts = (archive.read(name) for name in archive.namelist() if name.endswith("workbook.xml"))
    return any(re.search(rb"fullCalcOnLoad=.(?:1|true)", part) for part in parts)


def _span(reference: str) -> tuple[range, range]:
    """The columns and the rows of a range such as A2:B5."""
    left, top, right, bottom = range_boundaries(reference)
    return range(left - 1, right), range(top, bottom + 1)


@attrs.frozen
class _Layout:
    """What a sheet says of its cells besides their values. Columns count from 0, and rows from 1.

    Attributes:
        uncalculated: By column, the rows whose formulas have no value.
        doubtful: The columns in which most formulas hold 0, but others have a value.
        merged: By first row, the columns and the last row of each merged range.
        spreading: By column, the text and the last row of the range that is being read.
    """

    uncalculated: dict[int, set[int]]
    doubtful: set[int]
    merged: dict[int, list[tuple[range, int]]]
    spreading: dict[int, tuple[str, int]] = attrs.Factory(dict)

    @classmethod
    def of(cls, part: IO[bytes], awaits_calculation: bool, first_row: int) -> "_Layout":
        empty, zeros = defaultdict[int, set[int]](set), defaultdict[int, set[int]](set)
        merged, calculated = defaultdict(list), Counter[int]()
        for _, element in iterparse(part):
            tag = element.tag.rpartition("}")[2]
            if tag == "row":
                element.clear()
            elif tag == "mergeCell":
                columns, rows = _span(element.attrib["ref"])
                if rows[0] >= first_row:
                    merged[rows[0]].append((columns, rows[-1]))
            elif tag == "c" and len(element) and element[0].tag.endswith("}f") and element.get("r"):
                # An array formula stands in only the first of its cells.
                is_array, value = element[0].get("t") == "array", element.findtext("{*}v")
                columns, rows = _span(element[0].attrib["ref"] if is_array else element.attrib["r"])
                if value != "0" and (value or element.get("t") == "str"):
                    calculated.update(columns)
                    continue
                for column in columns:
                    (zeros if value == "0" else empty)[column].update(rows)
        # XlsxWriter stores 0 for each formula, unless it was given the value.
        stale = {c for c in zeros if awaits_calculation and len(zeros[c]) > calculated[c]}
        for column in stale - calculated.keys():
            empty[column] |= zeros[column]
        return cls(dict(empty), stale & calculated.keys(), dict(merged))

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
