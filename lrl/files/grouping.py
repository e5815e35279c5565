"""Bringing each task's rows together on disk, so that whole tasks can be read a part at a time."""

import hashlib
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

import attrs
import numpy as np
import polars as pl

from lrl.core.errors import InputError
from lrl.files.dataset import TARGET, WEIGHT, Dataset, FitData, split
from lrl.files.options import writing_scratch
from lrl.files.sources import ROW
from lrl.files.times import OFFSET

PART_ROWS, PART_CELLS = 200_000, 8_000_000
_MOST_OFFSETS = 100


@attrs.frozen
class Part:
    """Some whole tasks. Call it, here or on a worker, to read their X, y and weights."""

    path: Path
    start: int
    n_rows: int
    names: list[str]
    target: str
    pieces: list[int]  # the lengths of the Arrow files that follow each other in `path`

    def __call__(self) -> FitData:
        return split(self.typed(), self.names, self.target)

    def typed(self) -> pl.DataFrame:
        """The rows as a typed chunk, in the file's order."""
        if not self.path.is_file():
            raise InputError(
                f"A worker cannot see {self.path.parent}. "
                "Give --scratch a folder that this machine and every worker share."
            )
        with self.path.open("rb") as file:
            return pl.concat([pl.read_ipc(file.read(size)) for size in self.pieces], rechunk=True)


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
    """Part the rows by a hash of their task, in a temporary folder that lasts for the block."""
    assert data.target is not None
    width = len(data.names) + 3
    part_rows = part_rows or min(PART_ROWS, PART_CELLS // width)
    settings = repr((seed, part_rows, data.names)).encode()
    digest, cover, scratch = hashlib.sha256(settings), _Cover(data), data.table.reading.scratch
    with _folder(scratch, checkpoint) as name:
        folder, files, done = Path(name).absolute(), list[Path](), 0
        tasks = pl.DataFrame(schema={"key": pl.UInt64, "size": pl.Int64, "covers": pl.Boolean})
        with writing_scratch(scratch):
            for chunk in data.chunks():
                for cells in chunk:
                    digest.update(_stable_bytes(cells))
                keyed = chunk.with_columns(key=_keys(chunk, len(data.tasks), seed))
                files.append(folder / f"chunk{len(files)}")
                files[-1].write_bytes(_packed(keyed))
                covers = pl.col(ROW).is_in(cover.news(chunk))
                more = keyed.select("key", size=pl.lit(1, pl.Int64), covers=covers)
                groups = pl.concat([tasks, more]).group_by("key")
                tasks = groups.agg(pl.col("size").sum(), pl.col("covers").any())
                progress(done := done + chunk.height)
            keys, owners, cuts = _cut(tasks.sort("key"), part_rows)
            parts = [
                Part(folder / f"part{i}", a, b - a, data.names, data.target.name, [])
                for i, (a, b) in enumerate(pairwise(cuts))
            ]
            for path in files:
                keyed = pl.read_ipc(path.read_bytes())
                path.unlink()
                keyed = keyed.with_columns(key=owners[keys.search_sorted(keyed["key"])])
                for (i,), rows in keyed.partition_by(
                    "key", as_dict=True, include_key=False
                ).items():
                    with parts[i].path.open("ab") as file:
                        parts[i].pieces.append(file.write(_packed(rows)))
        yield Grouped(
            data, parts, digest.hexdigest(), partial(_format1_fingerprint, data, settings)
        )


def _packed(rows: pl.DataFrame) -> bytes:
    return rows.write_ipc(None, compression="lz4").getvalue()


def _keys(chunk: pl.DataFrame, n_ids: int, seed: int) -> pl.Series:
    """A hash of each row's task. It sets their order, by which a checkpoint counts its parts."""

    def key(text: str) -> int:
        return int.from_bytes(
            hashlib.md5(text.encode(), usedforsecurity=False).digest()[8:], "little"
        )

    ids = [*(pl.col(f"x{i}") for i in range(n_ids)), pl.lit(str(seed))]
    texts = chunk.select(pl.concat_str(ids, separator="\x1f", ignore_nulls=True)).to_series()
    distinct = texts.unique()
    return texts.replace_strict(distinct, pl.Series(list(map(key, distinct)), dtype=pl.UInt64))


def _cut(tasks: pl.DataFrame, part_rows: int) -> tuple[pl.Series, pl.Series, list[int]]:
    """The sorted keys, the part of each, and the numbers of rows at which parts start and end."""
    sizes, covers = tasks["size"].to_numpy(), tasks["covers"].to_numpy()
    # The cover comes first and on top. Each part ends with the task that takes it to its size.
    first = sizes[covers].sum()
    ends = first + np.cumsum(sizes * ~covers)
    goals = np.arange((first or ends[0]) + part_rows, ends[-1], part_rows)
    cuts = np.unique([0, *ends[np.searchsorted(ends, goals)], ends[-1]])
    return tasks["key"], pl.Series((np.searchsorted(cuts, ends) - 1) * ~covers), cuts.tolist()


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
