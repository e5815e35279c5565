"""The three file formats, each read as column names and then chunks of untyped cells."""

import codecs
import csv
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain, islice
from pathlib import Path

import attrs
import polars as pl

from lrl.core.errors import InputError
from lrl.files.header import HEAD_ROWS, fold, listing, locate, quote, tidy
from lrl.files.options import MAX_CELL_CHARACTERS, MAX_COLUMNS, MAX_WORKBOOK_BYTES, Reading
from lrl.tables.spelling import spell

ROW = "row"  # the column of row numbers; a cell's column is named by its position
CHUNK_CELLS = 1_000_000


@attrs.frozen
class Source:
    """One open file. Chunks hold text, or numbers where the format stores them as such."""

    names: list[str]
    chunks: Iterator[pl.DataFrame]
    kinds: dict[int, str] = attrs.Factory(dict)  # what the format itself says a column is
    semicolons: bool = False  # the mark of a country that writes decimal commas


def open_source(
    path: Path, label: str, wanted: Sequence[str], reading: Reading, stack: ExitStack
) -> Source:
    """Open a file by its first bytes, since standard input has no name to go by."""
    with path.open("rb") as file:
        magic = file.read(4)
    if magic == b"PAR1":
        return _parquet(path, label)
    if magic == b"PK\x03\x04":
        return _workbook(path, label, wanted, reading, stack)
    return _delimited(path, label, wanted, reading)


def _chunk_rows(width: int, label: str) -> int:
    if width > MAX_COLUMNS:
        raise InputError(
            f"{label} has {width:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Remove some, or pass a sparse matrix from Python."
        )
    return max(CHUNK_CELLS // max(width, 1), 500)


def _from_rows(header: Sequence[str], rows: Iterator[list[str]], first: int, label: str) -> Source:
    """Pack rows, the first of which has the number `first`, into chunks as wide as the header."""
    names = list(map(tidy, header))
    while names and not names[-1]:
        names.pop()
    width = len(names)
    size = _chunk_rows(width, label)

    def fitted(row: list[str], number: int) -> list[str]:
        if len(row) > width and not "".join(row[width:]).strip():
            return row[:width]
        if not "".join(row).strip():
            return [""] * width
        raise InputError(
            f"Row {number} of {label} has {'more' if len(row) > width else 'fewer'} cells than the "
            f"header's {width}. It starts with {quote(row[0])}. Delete the row if it is a note; "
            "otherwise give it one cell a column, with quotes around any that holds the separator."
        )

    def chunks() -> Iterator[pl.DataFrame]:
        even = (row if len(row) == width else fitted(row, n) for n, row in enumerate(rows, first))
        start = first
        # One flat list, since many live lists would keep the garbage collector busy.
        while len(cells := pl.Series(list(chain.from_iterable(islice(even, size))), dtype=str)):
            columns = {str(i): cells.gather_every(width, i) for i in range(width)}
            yield pl.DataFrame(columns).with_columns(pl.int_range(pl.len()).alias(ROW) + start)
            start += size

    return Source(names, chunks())


def _lines(path: Path, label: str, encoding: str) -> Iterator[str]:
    try:
        codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
        with path.open(encoding=codec) as file:
            yield from file
    except LookupError:
        raise InputError(
            f"--encoding {quote(encoding)} is not an encoding. Try utf-8, cp1252 or utf-16."
        ) from None
    except UnicodeError:
        raise InputError(
            f"{label} is not {encoding} text, nor Parquet or xlsx. If it is text, name its "
            "encoding with --encoding (Excel on Windows writes cp1252 or utf-16), or save it "
            "as CSV UTF-8."
        ) from None


def _records(lines: Iterable[str], separator: str, *, strict: bool) -> Iterator[list[str]]:
    # A strict reader catches a quote left open, but also objects to spaces after a closed one.
    padding = re.compile(f'" +(?={re.escape(separator)}|$)')
    lines = (padding.sub('"', line) if '" ' in line else line for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _delimited(path: Path, label: str, wanted: Sequence[str], reading: Reading) -> Source:
    rest = _lines(path, label, reading.encoding)
    head = list(islice(rest, HEAD_ROWS))

    def trial(separator: str) -> tuple[tuple[int, int], int]:
        rows: list[list[str]] = []
        # Under the wrong separator a whole line is one cell, which can pass the reader's limit.
        with suppress(csv.Error):
            rows.extend(_records(head, separator, strict=False))
        return locate(rows, wanted)

    trials = {separator: trial(separator) for separator in reading.separator or ",;\t|"}
    separator = max(trials, key=lambda s: trials[s][0])
    (found, _), index = trials[separator]
    if not found and "\0" in "".join(head):
        raise InputError(f"{label} holds NUL characters. If it is text, name its --encoding.")
    lines = chain(head, rest)

    def rows() -> Iterator[list[str]]:
        number = 1
        above = islice(_records(lines, separator, strict=False), index + 1)
        try:
            for row in chain(above, _records(lines, separator, strict=True)):
                yield row
                number += 1
        except csv.Error as error:
            raise InputError(
                f"Row {number} of {label} has a quotation mark out of place, or a cell of more "
                f"than {MAX_CELL_CHARACTERS:,} characters ({error}). Close the quotes, and write "
                'a quotation mark inside them as "".'
            ) from None

    body = rows()
    source = _from_rows(next(islice(body, index, None), []), body, index + 2, label)
    return attrs.evolve(source, semicolons=separator == ";")


@contextmanager
def _damage(label: str, form: str) -> Iterator[None]:
    """A damaged file fails in whichever part of its library meets the damage first."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except (Exception, pl.exceptions.PanicException) as error:
        raise InputError(
            f"{label} cannot be read as {form} ({error}). Save it again, or export it as CSV."
        ) from None


def _workbook(
    path: Path, label: str, wanted: Sequence[str], reading: Reading, stack: ExitStack
) -> Source:
    # The faster readers turn #DIV/0! into an empty cell without a word.
    import openpyxl  # type: ignore[import-untyped]

    stack.enter_context(warnings.catch_warnings())
    warnings.filterwarnings("ignore", module="openpyxl")  # about styles, which are not used
    file = stack.enter_context(path.open("rb"))
    with _damage(label, "xlsx"):
        if sum(part.file_size for part in zipfile.ZipFile(file).infolist()) > MAX_WORKBOOK_BYTES:
            raise InputError(
                f"{label} unpacks to more than {MAX_WORKBOOK_BYTES // 2**30} GiB, the limit for "
                "a workbook. Export the sheet as CSV."
            )
        book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
    sheets = {sheet.title: sheet for sheet in book.worksheets}

    def rows(title: str) -> Iterator[list[str]]:
        with _damage(label, "xlsx"):
            sheets[title].reset_dimensions()  # some programs record a wrong size
            for row in sheets[title].iter_rows(values_only=True):
                yield ["" if cell is None else str(cell) for cell in row]

    titles = [t for t in sheets if reading.sheet is None or fold(t) == fold(reading.sheet)]
    if not titles:
        raise InputError(
            f"{label} has no sheet {quote(reading.sheet)}. Its sheets are {listing([*sheets])}."
        )
    trials = {title: locate(islice(rows(title), HEAD_ROWS), wanted) for title in titles}
    title = max(trials, key=lambda t: trials[t][0])
    (found, _), index = trials[title]
    rivals = [t for t in titles if trials[t][0][0] == found]
    if found and len(rivals) > 1:
        raise InputError(
            f"In {label}, the sheets {listing(rivals)} all have the columns. "
            "Choose one with --sheet."
        )
    body = rows(title)
    header = next(islice(body, index, None), [])
    # A sheet stores no empty cells at the end of a row.
    return _from_rows(header, (r + [""] * (len(header) - len(r)) for r in body), index + 2, label)


def _parquet(path: Path, label: str) -> Source:
    with _damage(label, "Parquet"):
        scan = pl.scan_parquet(path.absolute(), glob=False, hive_partitioning=False)
        schema = scan.collect_schema()
    size = _chunk_rows(len(schema), label)

    def plain(cells: pl.Series) -> pl.Series:
        if cells.dtype.is_integer() or cells.dtype.is_float():
            return cells
        if cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Duration):
            return pl.Series(list(map(spell, cells.to_list())), dtype=pl.String)
        return cells.cast(pl.String)

    def chunks() -> Iterator[pl.DataFrame]:
        start = 0
        with _damage(label, "Parquet"):
            # Each read decodes whole row groups, so it fetches several chunks.
            while (block := scan.slice(start, 8 * size).collect()).height:
                columns = {str(i): plain(cells) for i, cells in enumerate(block.iter_columns())}
                numbers = pl.int_range(start + 1, start + block.height + 1, eager=True)
                start += block.height
                yield from pl.DataFrame({ROW: numbers, **columns}).iter_slices(size)

    kinds = {i: "category" for i, t in enumerate(schema.values()) if t in (pl.Categorical, pl.Enum)}
    # pandas stores its index under such a name; like the index in its CSV, it is no feature.
    names = ["" if re.fullmatch(r"__index_level_\d+__", n) else tidy(n) for n in schema]
    return Source(names, chunks(), kinds)
