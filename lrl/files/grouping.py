"""Bringing each task's rows together on disk, so that whole tasks can be read a part at a time."""

import glob
import hashlib
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from io import BytesIO
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

import attrs
import duckdb
import numpy as np
import polars as pl
from numpy.typing import NDArray

from lrl.core.errors import InputError
from lrl.files.dataset import TARGET, WEIGHT, Dataset, FitData, split
from lrl.files.options import writing_scratch
from lrl.files.sources import ROW
from lrl.files.times import OFFSET

PART_ROWS, PART_CELLS = 200_000, 8_000_000
SORT_MEMORY = "600MB"
_MOST_OFFSETS = 100


@attrs.frozen
class Part:
    """Some whole tasks. Call it, here or on a worker, to read their X, y and weights."""

    path: Path
    start: int
    n_rows: int
    names: list[str]
    target: str
    schema: pl.Schema

    def __call__(self) -> FitData:
        return split(self.typed(), self.names, self.target)

    def typed(self) -> pl.DataFrame:
        """The rows as a typed chunk, in the file's order."""
        if not self.path.is_file():
            raise InputError(
                f"A worker cannot see {self.path.parent}. "
                "Give --scratch a folder that this machine and every worker share."
            )
        scan = pl.scan_parquet(self.path, glob=False, hive_partitioning=False)
        rows = scan.slice(self.start, self.n_rows).collect().sort(ROW)
        # DuckDB gives a duration back as an integer.
        return rows.cast(self.schema)


@attrs.frozen
class Grouped:
    """A data set's tasks in a random order, cut into parts.

    The first part is a sample to fit on: it also holds every level, class and rare value.
    `fingerprint` changes with the data, the seed and the parts' size. `format1_fingerprint`
    computes the one in a checkpoint of format 1, which also changes with the version of Polars.
    """

    data: Dataset
    parts: list[Part]
    fingerprint: str
    format1_fingerprint: Callable[[], str]


@contextmanager
def grouped(
    data: Dataset,
    seed: int,
    part_rows: int | None = None,
    progress: Callable[[int], None] = lambda rows: None,
    checkpoint: Path | None = None,
) -> Iterator[Grouped]:
    """Sort the rows by a hash of their task, in a temporary folder that lasts for the block."""
    assert data.target is not None
    width = len(data.names) + 3
    part_rows = part_rows or min(PART_ROWS, PART_CELLS // width)
    settings = repr((seed, part_rows, data.names)).encode()
    digest, cover, scratch = hashlib.sha256(settings), _Cover(data), data.table.reading.scratch
    with _folder(scratch, checkpoint) as name:
        path = Path(name).absolute() / "sorted"
        done = 0
        with writing_scratch(scratch, OSError, duckdb.IOException, duckdb.OutOfMemoryException):
            for i, chunk in enumerate(data.chunks()):
                for cells in chunk:
                    digest.update(_stable_bytes(cells))
                marked = chunk.with_columns(covers=pl.col(ROW).is_in(cover.news(chunk)))
                marked.write_parquet(encoded := BytesIO(), compression="lz4", statistics=False)
                path.with_name(f"{i}.parquet").write_bytes(encoded.getbuffer())
                progress(done := done + chunk.height)
            sizes = _sort(path, len(data.tasks), seed, max(2048, 1_000_000 // width))
        # Each part ends with the task that takes it to its size; the cover comes on top.
        ends = np.cumsum(sizes)
        goals = np.arange(sizes[0] + part_rows, done, part_rows)
        cuts = np.unique([0, *ends[np.searchsorted(ends, goals)], done]).tolist()
        columns = data.names, data.target.name, chunk.schema
        parts = [Part(path, a, b - a, *columns) for a, b in pairwise(cuts)]
        yield Grouped(
            data, parts, digest.hexdigest(), partial(_format1_fingerprint, data, settings)
        )


def _folder(scratch: Path | None, checkpoint: Path | None) -> TemporaryDirectory[str]:
    """A new folder. Any that a killed run with the same checkpoint left behind are removed."""
    prefix = "lrl-"
    if checkpoint:
        prefix += hashlib.sha256(bytes(checkpoint.resolve())).hexdigest()[:16] + "-"
        for left in Path(scratch or gettempdir()).glob(f"{prefix}*"):
            shutil.rmtree(left, ignore_errors=True)
    with writing_scratch(scratch):
        return TemporaryDirectory(prefix=prefix, dir=scratch)


def _stable_bytes(cells: pl.Series) -> bytes:
    """A column's values, as bytes that no version of a library changes."""
    if cells.dtype == pl.String:
        return str(cells.fill_null("").str.join("\x1f").item()).encode()
    numbers = cells.to_physical().cast(pl.Float64).fill_null(np.inf)
    return numbers.to_numpy().astype("<f8").tobytes()


def _format1_fingerprint(data: Dataset, settings: bytes) -> str:
    digest = hashlib.sha256(settings)
    for chunk in data.chunks():
        digest.update(chunk.hash_rows().to_numpy().tobytes())
    return digest.hexdigest()


class _Cover:
    """Finds the rows without which a sample would lose a level or an offset, or see no change."""

    def __init__(self, data: Dataset) -> None:
        fields = {f"x{i}": field for i, field in enumerate(data.features, len(data.tasks))}
        fields |= {TARGET: data.target} if data.target else {}
        self.wanted = {name: field.n_levels or 2 for name, field in fields.items()}
        self.dates = [name for name, field in fields.items() if field.kind == "date"]
        self.wanted["offset"] = _MOST_OFFSETS
        self.seen: dict[str, set[object]] = {name: set() for name in self.wanted}

    def news(self, chunk: pl.DataFrame) -> list[int]:
        """The rows of the next chunk that count in a fit and are the first with some value."""
        chunk = chunk.drop_nulls(TARGET)
        chunk = chunk.filter(pl.col(WEIGHT) > 0) if WEIGHT in chunk else chunk
        # Only the time's dates are ever text, and only if they have offsets.
        texts = [chunk[name] for name in self.dates if chunk[name].dtype == pl.String]
        chunk = chunk.with_columns(offset=texts[0].str.extract(OFFSET) if texts else None)
        rows = []
        for name, seen in self.seen.items():
            if len(seen) < (wanted := self.wanted[name]):
                firsts = (
                    chunk.select(ROW, name).drop_nulls().filter(pl.col(name).is_first_distinct())
                )
                for row, value in firsts.head(wanted).iter_rows():
                    if value not in seen:
                        seen.add(value)
                        rows.append(row)
        return rows


@contextmanager
def _engine(spill: Path) -> Iterator[duckdb.DuckDBPyConnection]:
    settings = {"memory_limit": SORT_MEMORY, "threads": "2", "temp_directory": str(spill)}
    with duckdb.connect(config=dict(settings)) as engine:
        try:
            engine.execute("SET enable_progress_bar = false")
            yield engine
        except RuntimeError as error:
            # DuckDB swallows Ctrl-C, says this instead, and leaves its threads at work.
            if str(error) != "Query interrupted":
                raise
            engine.interrupt()
            raise KeyboardInterrupt from None


def _sort(path: Path, n_ids: int, seed: int, group_rows: int) -> NDArray[np.int64]:
    """Sort the chunks beside `path` into it. Returns the tasks' sizes, the cover's tasks as one.

    No text of a user's is in the SQL: the columns have our names, and paths are passed as values.
    """
    ids = ", ".join(f"x{i}" for i in range(n_ids))
    # md5 gives the same order in every version of DuckDB. The key 0 is kept for the cover.
    task = f"greatest(md5_number_lower(concat_ws(chr(31), {ids}, {seed:d})), 1)"
    with _engine(path.with_name("spill")) as engine:
        chunks = str(Path(glob.escape(str(path.parent))) / "*.parquet")
        engine.read_parquet(chunks, hive_partitioning=False).create_view("chunks")
        engine.execute(f"CREATE TABLE cover AS SELECT DISTINCT {task} FROM chunks WHERE covers")
        keyed = engine.sql(f"SELECT *, if({task} IN (FROM cover), 0, {task}) AS key FROM chunks")
        keyed.order("key").write_parquet(str(path), row_group_size=group_rows)
        sizes = keyed.aggregate("key, count(*) AS size").order("key").fetchnumpy()["size"]
    return np.asarray(sizes, dtype=np.int64)
