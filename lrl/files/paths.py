"""From the names on a command line to open files, each in its own format."""

import shutil
import sys
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import unquote

import attrs
import polars as pl

from lrl.core.errors import InputError
from lrl.files import delimited
from lrl.files.header import find
from lrl.files.options import Reading, writing_scratch
from lrl.files.sources import Source

# These keep replaced and deleted rows in the folder, and a log that says which files count.
_LOGS = {"_delta_log": "a Delta", ".hoodie": "a Hudi", "metadata/*.metadata.json": "an Iceberg"}


def label_of(name: str) -> str:
    return "standard input" if name == "-" else name


def sources(
    names: Sequence[str], wanted: Sequence[str], reading: Reading
) -> Generator[tuple[Source, str], None, None]:
    """Each file that the names stand for, open until the next is asked for, and its label."""
    for name in names:
        is_folder = name != "-" and Path(name).is_dir()
        for file, constants in _parts(Path(name)) if is_folder else [(name, {})]:
            with ExitStack() as stack:
                path, label = _seekable(str(file), reading, stack), label_of(str(file))
                source = _with_constants(_open(path, label, wanted, reading, stack), constants)
                for column in wanted:
                    find(column, source.names, label)
                yield source, label


def _format(path: Path) -> str:
    """A file's format by its first bytes, since standard input has no name to go by."""
    with path.open("rb") as file:
        start = file.read(5)
    # A CSV may start with PAR1 too, but then it goes on with text.
    if start[:4] == b"PAR1" and start[4:] < b" " and not start[4:].isspace():
        return "Parquet"
    return "xlsx" if start[:4] == b"PK\x03\x04" else "text"


def _open(
    path: Path, label: str, wanted: Sequence[str], reading: Reading, stack: ExitStack
) -> Source:
    """PyArrow and openpyxl are imported only for a file that needs them."""
    match _format(path):
        case "Parquet":
            from lrl.files import parquet

            return parquet.read(path, label, wanted, reading, stack)
        case "xlsx":
            from lrl.files import workbook

            return workbook.read(path, label, wanted, reading)
    return delimited.read(path, label, wanted, reading)


def _parts(folder: Path) -> Iterator[tuple[Path | str, dict[str, str]]]:
    """Each Parquet file of a folder, with the columns that its subfolders name: year=2024/."""
    if not (found := sorted(_walk(folder, {folder.resolve()}))):
        raise InputError(f"{folder} is a folder with no Parquet files. Give a table's file name.")
    for path in found:
        pairs = (
            part.split("=", 1) for part in path.relative_to(folder).parent.parts if "=" in part
        )
        null = "__HIVE_DEFAULT_PARTITION__"
        yield path, {unquote(key): "" if text == null else unquote(text) for key, text in pairs}


def _walk(folder: Path, visited: set[Path]) -> Iterator[Path]:
    for pattern, table in _LOGS.items():
        if any(folder.glob(pattern)):
            raise InputError(
                f"{folder} is {table} table, whose folder also holds rows that were replaced or "
                "deleted. Export its current version to Parquet or CSV."
            )
    # A link may lead to where we have been, so links come last.
    for path in sorted(folder.iterdir(), key=lambda path: (path.is_symlink(), path)):
        if path.name.startswith((".", "_")) or path.resolve() in visited:
            continue
        if not path.exists():
            raise InputError(f"{path} is a link to nothing. Restore its target, or delete it.")
        visited.add(path.resolve())
        if path.is_dir():
            yield from _walk(path, visited)
        elif path.is_file() and (path.suffix == ".parquet" or _format(path) == "Parquet"):
            yield path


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
    with writing_scratch(reading.scratch), copy.open("wb") as file:
        shutil.copyfileobj(pipe, file)
    return copy
