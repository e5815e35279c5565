"""A table's untyped cells, read once and kept in a spool that can be passed over many times."""

import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from tempfile import SpooledTemporaryFile
from typing import IO, Any, NoReturn

import attrs
import polars as pl

from lrl.core.errors import InputError, LrlWarning, RowError, RowWarning
from lrl.files.header import find, quote
from lrl.files.options import MAX_CELL_CHARACTERS, Reading, writing_scratch
from lrl.files.paths import label_of, sources
from lrl.files.sources import ROW, Source

SPOOL_BYTES = 128 * 2**20  # the chunks beyond this go to disk
FILE_STRIDE = 2**40  # a row's number is its file's index times this, plus its row in that file
_NUMBER = re.compile(r"[-+]?[.,]?\d[-+\d.,e]*")


@attrs.define
class RawTable:
    """The rows of one or more files, without the empty ones. A column with no name has ""."""

    label: str
    reading: Reading
    _spool: IO[bytes]
    names: list[str] = attrs.Factory(list)
    kinds: dict[int, str] = attrs.Factory(dict)
    commas_free: bool = False
    zone: str | None = None  # that of the column of times, if every file stores the same
    is_typed: bool = True  # whether every file stores a type for each column
    hidden: set[int] = attrs.Factory(set)
    n_rows: int = 0
    _faults: dict[int, str] = attrs.Factory(dict)
    _units: set[int] = attrs.Factory(set)  # the rows that look like units under a header
    _files: list[str] = attrs.Factory(list)
    _chunks: list[pl.DataFrame | tuple[int, int]] = attrs.Factory(list)  # or its place on disk
    _n_bytes: int = 0

    def find(self, name: str) -> int:
        """The position of the column that a user or a model calls `name`."""
        return find(name, self.names, self.label)

    def passed_over(self, position: int) -> str | None:
        """Why a column is no feature unless it is named, if it is not."""
        name = self.names[position]
        if position in self.hidden or not name:
            return "hidden" if name else "no name"
        # The first copy stands for all, so it is refused if it is used, and can be dropped.
        first = self.names.index(name) if position in self._faults else position
        return "repeated name" if first != position and first not in self.hidden else None

    def refuse_faulty(self, used: Iterable[int]) -> None:
        """Refuse a column that could not be read, or whose name is not its own, if it is used."""
        for position in used:
            if position in self._faults:
                raise InputError(f"{self._faults[position]}, or leave the column out with --drop.")

    def where(self, row: int) -> str:
        """A row as its user sees it: with the header, titles and empty rows counted."""
        file, number = divmod(row, FILE_STRIDE)
        return f"{self._files[file]}, row {number}"

    def refuse(self, row: int, position: int, problem: str) -> NoReturn:
        """Stop at a cell."""
        if row in self._units:
            problem += " If this is a row of units under the header, delete the row instead."
        raise InputError(f"In {self.where(row)}, column {quote(self.names[position])}: {problem}")

    def refuse_any(self, chunk: pl.DataFrame, position: int, bad: pl.Series, problem: str) -> None:
        """Stop at the first of a chunk's `bad` cells, if there is one."""
        if (at := bad.arg_true()).len():
            self.refuse(chunk[ROW][at[0]], position, problem)

    @contextmanager
    def numbering(self, rows: pl.Series) -> Iterator[None]:
        """While a model reads these rows, have its errors and notices name them as files do."""
        show = warnings.showwarning

        def renumbered(message: Any, *details: Any, **more: Any) -> None:
            if isinstance(message, RowWarning):
                message = LrlWarning(message.before + self.where(rows[message.row]) + message.after)
            show(message, *details, **more)

        try:
            with warnings.catch_warnings():
                warnings.showwarning = renumbered
                yield
        except RowError as error:
            place = ", ".join(filter(None, [self.where(rows[error.row]), error.column]))
            raise InputError(f"In {place}: {error.problem}") from None

    def chunks(self, start: int = 0) -> Iterator[pl.DataFrame]:
        """The chunks from `start` on, with ROW and then a column named by each position."""
        for chunk in self._chunks[start:]:
            if isinstance(chunk, tuple):
                self._spool.seek(chunk[0])
                chunk = pl.read_ipc(self._spool.read(chunk[1]))
            yield chunk

    def add(self, source: Source, label: str, progress: Callable[[int], None]) -> None:
        """Append a file, whose columns may come in another order than the first file's."""
        if not self._files:
            self.names, self.kinds, self.zone = source.names, source.kinds, source.zone
        self.zone = self.zone if source.zone == self.zone else None
        self.commas_free |= source.commas_free
        self.is_typed &= source.is_typed
        theirs = {p: p for p in range(len(self.names))}
        if source.names != self.names:
            # A column with no name, such as an index, is in only some of a folder's parts.
            for name in filter(None, source.names):
                find(name, self.names, self._files[0])
            theirs = {
                p: find(name, source.names, label) for p, name in enumerate(self.names) if name
            }
        columns = {
            str(p): pl.col(str(theirs[p])) if p in theirs else pl.lit(None, pl.String)
            for p in range(len(self.names))
        }
        numbers = pl.col(ROW) + len(self._files) * FILE_STRIDE
        self._files.append(label)
        start = self.n_rows
        for chunk in source.chunks:
            chunk = _without_empty_rows(chunk.select(numbers, **columns))
            if self.n_rows == start and _starts_with_units(chunk):
                self._units.add(chunk[ROW][0])
            self._append(chunk)
            progress(self.n_rows)
        self.hidden |= {p for p in theirs if theirs[p] in source.hidden}
        counts = Counter(filter(None, source.names))
        for position, own in theirs.items():
            if counts[name := source.names[own]] > 1:
                problem = (
                    f"{label} has more than one column called {quote(name)}. Rename the copies"
                )
                self._faults.setdefault(position, problem)
            elif own in source.faults:
                problem = f"In {label}, column {quote(name)} {source.faults[own]}"
                self._faults.setdefault(position, problem)

    def _append(self, chunk: pl.DataFrame) -> None:
        if chunk.is_empty():
            return
        problem = f"the cell is over the limit of {MAX_CELL_CHARACTERS:,} characters. Shorten it."
        for cells in chunk.select(pl.col(pl.String)).iter_columns():
            # Bytes are counted without reading the text.
            if (cells.str.len_bytes() > MAX_CELL_CHARACTERS).any():
                is_long = cells.str.len_chars() > MAX_CELL_CHARACTERS
                self.refuse_any(chunk, int(cells.name), is_long, problem)
        self.n_rows += chunk.height
        # Polars' estimate leaves out the 16 bytes that point to each text.
        self._n_bytes += int(chunk.estimated_size()) + 16 * chunk.height * chunk.width
        if self._n_bytes <= SPOOL_BYTES:
            self._chunks.append(chunk)
            return
        data = chunk.write_ipc(None, compression="lz4").getvalue()
        with writing_scratch(self.reading.scratch):
            self._chunks.append((self._spool.tell(), self._spool.write(data)))
            self._spool.flush()


@contextmanager
def read_table(
    paths: Sequence[str],
    wanted: Sequence[str],
    reading: Reading,
    progress: Callable[[int], None] = lambda rows: None,
) -> Iterator[RawTable]:
    """Read files, folders of Parquet files or "-" as one table, whose header has `wanted`."""
    if reading.scratch is not None and not reading.scratch.is_dir():
        raise InputError(f"--scratch {reading.scratch} is not a folder. Create it first.")
    folder = str(reading.scratch) if reading.scratch else None
    # No file is made until the first byte is written.
    with SpooledTemporaryFile(1, dir=folder) as spool:
        table = RawTable(label_of(paths[0]), reading, spool)
        with closing(sources(paths, wanted, reading)) as files:
            for source, label in files:
                table.add(source, label, progress)
        yield table


def _without_empty_rows(chunk: pl.DataFrame) -> pl.DataFrame:
    empty = pl.repeat(True, chunk.height, eager=True)
    for cells in chunk.drop(ROW).iter_columns():
        blank = cells.str.strip_chars().eq("") if cells.dtype == pl.String else cells.is_null()
        if not (empty := empty & blank.fill_null(True)).any():
            return chunk
    return chunk.filter(~empty)


def _starts_with_units(chunk: pl.DataFrame) -> bool:
    """Whether the first row has no number, and has text such as "kg" above one."""
    if chunk.height < 2:
        return False
    first, second = ([str(cell or "").strip() for cell in chunk.row(i)[1:]] for i in (0, 1))
    is_above = (unit and _NUMBER.fullmatch(cell) for unit, cell in zip(first, second, strict=True))
    return any(is_above) and not any(map(_NUMBER.fullmatch, first))
