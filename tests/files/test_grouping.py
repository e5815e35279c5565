"""Grouping on disk loses no row, splits no task, and leaves nothing behind."""

import hashlib
import pickle
from contextlib import contextmanager

import duckdb
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from lrl.core.errors import InputError
from lrl.files import sources
from lrl.files.dataset import Dataset
from lrl.files.grouping import grouped
from lrl.files.options import Reading
from lrl.files.table import read_table

TASK = "store\"; DROP TABLE chunks; --'"


@pytest.fixture
def frame():
    index = np.arange(1500)
    ids = np.random.default_rng(0).integers(100, size=1500)
    return pl.DataFrame(
        {
            # 7 and 7.0 are one task to a model, so they must be one here.
            TASK: [f"{t}.0" if i % 2 else str(t) for i, t in enumerate(ids)],
            "index": index,
            "*": ["rare" if i in (700, 1400) else "usual" for i in index],
            "flag": (index == 900) * 1,
            "label": [None if i == 700 else "odd" if i == 1100 else "ab"[i % 2] for i in index],
        }
    )


@contextmanager
def group(frame, folder, seed=0):
    scratch = folder / "it's [a] *folder*"
    scratch.mkdir(exist_ok=True)
    frame.write_csv(folder / "table.csv")
    with read_table([str(folder / "table.csv")], [TASK], Reading(scratch=scratch)) as table:
        data = Dataset.choose(table, [TASK], "label").surveyed().with_classes(None, 3)
        with grouped(data, seed, part_rows=200) as result:
            yield data, result
    assert not any(scratch.iterdir())


def test_the_parts_hold_whole_tasks_and_the_first_holds_every_value(frame, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "CHUNK_CELLS", 1)
    with group(frame, tmp_path) as (data, result), data.loaded() as (X, y, _):
        parts = [pickle.loads(pickle.dumps(part))() for part in result.parts]
    together = pl.concat([part.with_columns(labels) for part, labels, _ in parts])
    assert_frame_equal(together.sort("index"), X.with_columns(y))
    assert sum(part[TASK].n_unique() for part, _, _ in parts) == 100
    assert all(170 < part.height < 230 for part, _, _ in parts[1:-1])
    sample, labels, _ = parts[0]
    assert {900, 1100, 1400} <= set(sample["index"])
    assert set(labels.drop_nulls()) == {"a", "b", "odd"}
    with pytest.raises(InputError, match="--scratch"):
        result.parts[0]()


def test_a_part_has_the_types_of_the_table(frame, tmp_path):
    timed = frame.with_columns(wait=pl.lit("1:30:00"), day=pl.lit("2024-01-31"))
    with group(timed, tmp_path) as (data, result), data.loaded() as (X, _, _):
        part = result.parts[0]()[0]
    assert_frame_equal(part.select("wait", "day").head(1), X.select("wait", "day").head(1))


def test_the_fingerprint_is_the_same_under_every_version_of_polars(tmp_path):
    frame = pl.DataFrame({TASK: ["a", "b"], "x": [0.5, None], "label": ["u", "v"]})
    rows, x = np.array([2.0, 3.0], "<f8").tobytes(), np.array([0.5, np.inf], "<f8").tobytes()
    content = repr((0, 200, [TASK, "x"])).encode() + rows + b"a\x1fb" + x + b"u\x1fv"
    with group(frame, tmp_path) as (_, result):
        assert result.fingerprint == hashlib.sha256(content).hexdigest()


def test_the_fingerprint_follows_the_data_and_the_seed(frame, tmp_path):
    def fingerprint(frame, seed=0):
        with group(frame, tmp_path, seed) as (_, result):
            return result.fingerprint

    assert fingerprint(frame) == fingerprint(frame.clone())
    assert fingerprint(frame) != fingerprint(frame, seed=1)
    assert fingerprint(frame) != fingerprint(frame.with_columns(flag=pl.col("flag") * 2))


@pytest.mark.parametrize("seed", [0, 5])
def test_the_parts_are_those_that_released_checkpoints_count(frame, tmp_path, monkeypatch, seed):
    """The first has the tasks that cover the values, and then all go by DuckDB's md5."""
    monkeypatch.setattr(sources, "CHUNK_CELLS", 1)
    with group(frame, tmp_path, seed) as (_, result):
        parts = [part()[0] for part in result.parts]
    assert all(part["index"].is_sorted() for part in parts)
    rows = pl.concat(parts).select("index", task=TASK).to_pandas()
    duckdb.register("rows", rows)
    order = duckdb.sql(
        f"SELECT task, count(*), bool_or(index IN (0, 1, 900, 1100, 1400)) AS covers FROM rows "
        f"GROUP BY task ORDER BY covers DESC, md5_number_lower(task || chr(31) || '{seed}')"
    ).fetchall()
    expected, done = [set()], 0
    for task, size, covers in order:
        if done >= 200 * len(expected):
            expected.append(set())
        expected[-1].add(task)
        done += 0 if covers else size
    assert [set(part[TASK]) for part in parts] == expected
