"""A table's untyped cells, read once and kept in a spool that can be passed over many times."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from tempfile import SpooledTemporaryFile
from typing import IO, Any, NoReturn

import attrs
import polars as pl

from lrl.core.errors import InputError, LrlWarning, RowError, RowWarning, TotalsWarning
from lrl.files.header import find, listing, quote
from lrl.files.options import MAX_CELL_CHARACTERS, Reading, writing_scratch
from lrl.files.paths import label_of, sources
from lrl.files.sources import ROW, Source

SPOOL_BYTES = 64 * 2**20  # beyond this the spool moves from memory to disk
FILE_STRIDE = 2**40  # a row's number is its file's index times this, plus its row in that file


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
    n_rows: int = 0
    _files: list[str] = attrs.Factory(list)
    _extents: list[tuple[int, int]] = attrs.Factory(list)

    def find(self, name: str) -> int:
        """The position of the column that a user or a model calls `name`."""
        return find(name, self.names, self.label)

    def where(self, row: int) -> str:
        """A row as its user sees it: with the header, titles and empty rows counted."""
        file, number = divmod(row, FILE_STRIDE)
        return f"{self._files[file]}, row {number}"

    def refuse(self, row: int, position: int, problem: str) -> NoReturn:
        """Stop at a cell."""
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
                if self.reading.keep_totals:
                    warnings.simplefilter("ignore", TotalsWarning)
                yield
        except RowError as error:
            place = ", ".join(filter(None, [self.where(rows[error.row]), error.column]))
            raise InputError(f"In {place}: {error.problem}") from None

    def chunks(self, start: int = 0) -> Iterator[pl.DataFrame]:
        """The chunks from `start` on, with ROW and then a column named by each position."""
        for offset, size in self._extents[start:]:
            self._spool.seek(offset)
            yield pl.read_ipc(self._spool.read(size))

    def add(self, source: Source, label: str, progress: Callable[[int], None]) -> None:
        """Append a file, whose columns may come in another order than the first file's."""
        if not any(source.names):
            raise InputError(f"{label} is empty. It needs a row of column names, then the data.")
        if twice := [n for n, count in Counter(source.names).items() if n and count > 1]:
            raise InputError(
                f"{label} has more than one column called {listing(twice)}. Rename the copies."
            )
        if not self._files:
            self.names, self.kinds, self.zone = source.names, source.kinds, source.zone
        self.zone = self.zone if source.zone == self.zone else None
        columns = [pl.col(str(position)) for position in range(len(self.names))]
        if source.names != self.names:
            # A column with no name, such as an index, is in only some of a folder's parts.
            for name in filter(None, source.names):
                find(name, self.names, self._files[0])
            theirs = (
                pl.col(str(find(name, source.names, label))) if name else pl.lit(None, pl.String)
                for name in self.names
            )
            columns = [column.alias(str(ours)) for ours, column in enumerate(theirs)]
        self.commas_free |= source.commas_free
        self._files.append(label)
        numbers = pl.col(ROW) + (len(self._files) - 1) * FILE_STRIDE
        for chunk in source.chunks:
            self._append(_without_empty_rows(chunk.select(numbers, *columns)))
            progress(self.n_rows)

    def _append(self, chunk: pl.DataFrame) -> None:
        if chunk.is_empty():
            return
        problem = f"the cell is over the limit of {MAX_CELL_CHARACTERS:,} characters. Shorten it."
        for cells in chunk.select(pl.col(pl.String)).iter_columns():
            is_long = cells.str.len_chars() > MAX_CELL_CHARACTERS
            self.refuse_any(chunk, int(cells.name), is_long, problem)
        data = chunk.write_ipc(None, compression="lz4").getvalue()
        with writing_scratch(self.reading.scratch):
            self._extents.append((self._spool.tell(), self._spool.write(data)))
            self._spool.flush()
        self.n_rows += chunk.height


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
    with SpooledTemporaryFile(SPOOL_BYTES, dir=folder) as spool:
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
