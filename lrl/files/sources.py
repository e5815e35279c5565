"""The three file formats, each read as column names and then chunks of untyped cells."""

import csv
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime, timedelta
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
_SPELLED = type(None), datetime, timedelta  # str() would give "None" or "1 day, 6:00:00"


@attrs.frozen
class Source:
    """One open file. Chunks hold text, or numbers where the format stores them as such."""

    names: list[str]
    chunks: Iterator[pl.DataFrame]
    kinds: dict[int, str] = attrs.Factory(dict)  # what the format itself says a column is
    commas_free: bool = False  # text that another separator parts, as where commas are decimal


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


def _from_text(
    header: Sequence[str], read: Callable[[int, int, int], pl.DataFrame], first: int, label: str
) -> Source:
    """Number the chunks from `first` on. `read(width, size, number)` gives the next one."""
    names = list(map(tidy, header))
    while names and not names[-1]:
        names.pop()
    size = _chunk_rows(len(names), label)

    def chunks(number: int) -> Iterator[pl.DataFrame]:
        while (chunk := read(len(names), size, number)).height:
            yield chunk.with_columns(pl.int_range(pl.len()).alias(ROW) + number)
            number += chunk.height

    return Source(names, chunks(first))


def _packed(rows: Iterable[list[str]], width: int, first: int, label: str) -> pl.DataFrame:
    """Rows, the first of which has the number `first`, as a chunk as wide as the header."""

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

    even = (row if len(row) == width else fitted(row, n) for n, row in enumerate(rows, first))
    # One flat list, since many live lists would keep the garbage collector busy.
    cells = pl.Series(list(chain.from_iterable(even)), dtype=pl.String)
    return pl.DataFrame({str(i): cells.gather_every(width, i) for i in range(width)})


def _lines(path: Path, label: str, encoding: str) -> Iterator[str]:
    try:
        with path.open(encoding=encoding) as file:
            yield file.readline().removeprefix("\ufeff")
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

    def rows(text: Iterable[str], number: int, *, strict: bool) -> Iterator[list[str]]:
        try:
            for row in _records(text, separator, strict=strict):
                yield row
                number += 1
        except csv.Error as error:
            raise InputError(
                f"Row {number} of {label} has a quotation mark out of place, or a cell of more "
                f"than {MAX_CELL_CHARACTERS:,} characters ({error}). Close the quotes, and write "
                'a quotation mark inside them as "".'
            ) from None

    def read(width: int, size: int, number: int) -> pl.DataFrame:
        block = list(islice(lines, size))
        if (chunk := _split(block, separator, width)) is not None:
            return chunk
        # A row takes a line or more, so this uses up the block and stops between two rows.
        parsed = islice(rows(chain(block, lines), number, strict=True), size)
        return _packed(parsed, width, number, label)

    header = next(islice(rows(lines, 1, strict=False), index, None), [])
    return attrs.evolve(_from_text(header, read, index + 2, label), commas_free=separator != ",")


def _split(block: list[str], separator: str, width: int) -> pl.DataFrame | None:
    """The cells of lines that need no parser: all as wide as the header, with no quotes or padding.

    Most large files are so, and are split several times faster than `csv` reads them.
    """
    lines = pl.Series(block, dtype=pl.String).str.strip_suffix("\n")
    odd = lines.str.contains_any(['"', f"{separator} "]) | lines.str.starts_with(" ")
    if (odd | (lines.str.count_matches(separator, literal=True) != width - 1)).any():
        return None
    cells = lines.str.split_exact(separator, width - 1)
    return cells.struct.rename_fields(list(map(str, range(width)))).struct.unnest()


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
                yield [spell(c) if isinstance(c, _SPELLED) else str(c) for c in row]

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

    def read(width: int, size: int, number: int) -> pl.DataFrame:
        # A sheet stores no empty cells at the end of a row.
        padded = (row + [""] * (width - len(row)) for row in islice(body, size))
        return _packed(padded, width, number, label)

    return _from_text(header, read, index + 2, label)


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
