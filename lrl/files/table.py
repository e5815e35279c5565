"""A table's untyped cells, read once and kept in a spool that can be passed over many times."""

import shutil
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import SpooledTemporaryFile, TemporaryDirectory
from typing import IO, NoReturn
from urllib.parse import unquote

import attrs
import polars as pl

from lrl.core.errors import InputError
from lrl.files.header import find, listing, quote
from lrl.files.options import MAX_CELL_CHARACTERS, Reading
from lrl.files.sources import ROW, Source, open_source

SPOOL_BYTES = 64 * 2**20  # beyond this the spool moves from memory to disk
FILE_STRIDE = 2**40  # a row's number is its file's index times this, plus its row in that file


@attrs.define
class Table:
    """The rows of one or more files, without the empty ones. A column with no name has ""."""

    label: str
    reading: Reading
    _spool: IO[bytes]
    names: list[str] = attrs.Factory(list)
    kinds: dict[int, str] = attrs.Factory(dict)
    commas_free: bool = False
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
            self.names, self.kinds = source.names, source.kinds
        order = list(range(len(self.names)))
        if source.names != self.names:
            for name in source.names:
                find(name, self.names, self._files[0])
            order = [find(name, source.names, label) for name in self.names]
        self.commas_free |= source.commas_free
        self._files.append(label)
        numbers = pl.col(ROW) + (len(self._files) - 1) * FILE_STRIDE
        columns = [pl.col(str(theirs)).alias(str(ours)) for ours, theirs in enumerate(order)]
        for chunk in source.chunks:
            self._append(_without_empty_rows(chunk.select(numbers, *columns)))
            progress(self.n_rows)

    def _append(self, chunk: pl.DataFrame) -> None:
        if chunk.is_empty():
            return
        for cells in chunk.select(pl.col(pl.String)).iter_columns():
            if (long := (cells.str.len_chars() > MAX_CELL_CHARACTERS).arg_true()).len():
                problem = f"the cell is over the limit of {MAX_CELL_CHARACTERS:,} characters."
                self.refuse(chunk[ROW][long[0]], int(cells.name), f"{problem} Shorten it.")
        data = chunk.write_ipc(None, compression="lz4").getvalue()
        self._extents.append((self._spool.tell(), self._spool.write(data)))
        self.n_rows += chunk.height


@contextmanager
def read_table(
    paths: Sequence[str],
    wanted: Sequence[str],
    reading: Reading,
    progress: Callable[[int], None] = lambda rows: None,
) -> Iterator[Table]:
    """Read files, folders of Parquet files or "-" as one table, whose header has `wanted`."""
    if reading.scratch is not None and not reading.scratch.is_dir():
        raise InputError(f"--scratch {reading.scratch} is not a folder. Create it first.")
    folder = str(reading.scratch) if reading.scratch else None
    with SpooledTemporaryFile(SPOOL_BYTES, dir=folder) as spool:
        table = Table(_label(paths[0]), reading, spool)
        for name, constants in (file for path in paths for file in _files(path)):
            with ExitStack() as stack:
                path = _seekable(name, reading, stack)
                source = open_source(path, _label(name), wanted, reading, stack)
                for column in wanted if any(source.names) else ():
                    find(column, [*source.names, *constants], _label(name))
                table.add(_with_constants(source, constants), _label(name), progress)
        yield table


def _label(name: str) -> str:
    return "standard input" if name == "-" else name


def _files(name: str) -> Iterator[tuple[str, dict[str, str]]]:
    """Each file, with the columns that Spark and others keep in folder names: year=2024/."""
    if name == "-" or not Path(name).is_dir():
        yield name, {}
        return
    found = sorted(path.relative_to(name) for path in Path(name).rglob("*.parquet"))
    found = [p for p in found if not any(part.startswith((".", "_")) for part in p.parts)]
    if not (found := [path for path in found if (name / path).is_file()]):
        raise InputError(f"{name} is a folder with no .parquet files. Give a table's file name.")
    for path in found:
        pairs = (part.split("=", 1) for part in path.parent.parts if "=" in part)
        yield (
            str(name / path),
            {unquote(k): "" if v == "__HIVE_DEFAULT_PARTITION__" else unquote(v) for k, v in pairs},
        )


def _with_constants(source: Source, constants: dict[str, str]) -> Source:
    added = {name: value for name, value in constants.items() if name not in source.names}
    columns = {str(i): pl.lit(v) for i, v in enumerate(added.values(), len(source.names))}
    chunks = (chunk.with_columns(**columns) for chunk in source.chunks)
    return attrs.evolve(source, names=[*source.names, *added], chunks=chunks)


def _seekable(name: str, reading: Reading, stack: ExitStack) -> Path:
    """The file itself, or a copy of what a pipe holds: Parquet and xlsx are read from the end."""
    if name != "-" and Path(name).is_file():
        return Path(name)
    if name != "-" and not Path(name).exists():
        raise InputError(f"There is no file {name}. Check the name and the folder.")
    copy = Path(stack.enter_context(TemporaryDirectory(dir=reading.scratch))) / "input"
    pipe = sys.stdin.buffer if name == "-" else stack.enter_context(Path(name).open("rb"))  # noqa: SIM115
    with copy.open("wb") as file:
        shutil.copyfileobj(pipe, file)
    return copy


def _without_empty_rows(chunk: pl.DataFrame) -> pl.DataFrame:
    empty = pl.repeat(True, chunk.height, eager=True)
    for cells in chunk.drop(ROW).iter_columns():
        blank = cells.str.strip_chars().eq("") if cells.dtype == pl.String else cells.is_null()
        if not (empty := empty & blank.fill_null(True)).any():
            return chunk
    return chunk.filter(~empty)
