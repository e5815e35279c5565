"""The commands in the places where people run them, and what they say of doubtful tables."""

import errno
import json
import os
import subprocess
import sys
import uuid
from importlib.metadata import version
from pathlib import Path

import polars as pl
import pyarrow as pa
import pytest
import xlsxwriter
from pyarrow.parquet import write_table

import lrl
from lrl.cli import terminal

FIT = "fit --task store --target sales --strength 0.01 -o out.lrl"
shown = pytest.mark.filterwarnings("default::lrl.LrlWarning")


def fail(code):
    def failing(*_, **__):
        raise OSError(code, os.strerror(code))

    return failing


def test_the_version_is_that_of_the_distribution(run):
    assert (
        run("--version").stdout == f"lrl {version('lrl-toolkit')}\n" == f"lrl {lrl.__version__}\n"
    )


@pytest.mark.slow
def test_a_report_under_jupyter_and_cp1252_is_all_utf8(run, stores):
    stores.rename({"price": "prix €→"}).write_csv("stores.csv")
    settings = {"MPLBACKEND": "inline-that-is-not-installed", "PYTHONIOENCODING": "cp1252"}
    line = "report stores.csv --task store --target sales --strength 0.01 --shots 2 -o -"
    command = [sys.executable, "-m", "lrl", *line.split()]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, check=True)
    assert "prix €→" in done.stdout.decode()
    assert "prix €→" in done.stderr.decode()


def test_a_pattern_stands_for_tables_but_not_for_an_option(run, stores):
    stores[:100].write_csv("part1.csv")
    stores[100:].with_columns(price=pl.lit("*")).write_csv("part2.csv")
    found = json.loads(run(f"{FIT} part*.csv --missing * --json").stdout)
    price = next(column for column in found["columns"] if column["name"] == "price")
    assert (found["rows"], price["missing"]) == (320, 220)


def test_a_closed_pipe_on_windows_is_a_closed_pipe(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(BrokenPipeError), terminal._closed_pipes():
        fail(errno.EINVAL)()


def test_an_unwritable_folder_is_refused_before_the_table_is_read(run, monkeypatch):
    monkeypatch.setattr("tempfile.TemporaryFile", fail(errno.EACCES))
    assert "Cannot write in the folder of out.lrl" in run(f"{FIT} absent.csv", code=1).stderr


@pytest.mark.parametrize(
    "write", ["pathlib.Path.write_bytes", "tempfile.SpooledTemporaryFile.write"]
)
def test_a_full_scratch_folder_names_the_remedy(run, stores, monkeypatch, write):
    monkeypatch.setattr("lrl.files.table.SPOOL_BYTES", 0)
    monkeypatch.setattr(write, fail(errno.ENOSPC))
    assert "Give --scratch a folder" in run(f"{FIT} stores.csv --stream", code=1).stderr


def test_a_stream_removes_the_scratch_folder_of_a_killed_run(run, stores, monkeypatch):
    (other := Path("scratch/lrl-of-another-run")).mkdir(parents=True)
    line = f"{FIT} stores.csv --stream --scratch scratch"
    with monkeypatch.context() as killed:
        killed.setattr("tempfile.TemporaryDirectory.cleanup", lambda self: self._finalizer.detach())
        run(line)
    assert len(list(other.parent.iterdir())) == 2
    run(line)
    assert list(other.parent.iterdir()) == [other]


@shown
@pytest.mark.parametrize("twin", ["shop\u00a0one", "Shop one", "shop one.", "ｓhop one\u200b"])
@pytest.mark.parametrize("how", ["", "--stream --chunk-rows 20"])
def test_ids_that_look_alike_are_one_task_with_one_notice(run, stores, twin, how):
    first, second = stores["store"].unique().sort()[:2]
    renamed = pl.col("store").replace({first: "shop one", second: twin})
    stores.sort("store")[:80].with_columns(renamed).write_csv("stores.csv")
    said = run(f"{FIT} stores.csv {how}").stderr
    assert said.count("differ only in letter case") == 1
    assert repr(twin) in said
    assert "9 tasks" in said


def test_a_cell_that_only_the_model_refuses_is_named_by_its_row_in_the_file(run, stores, model):
    far = pl.when(pl.int_range(pl.len()) == 5).then(1e300).otherwise("price").alias("price")
    Path("far.csv").write_text("A title\n\n" + stores.with_columns(far).write_csv())
    for line in ("predict model.lrl far.csv", "update model.lrl far.csv -o out.lrl"):
        assert "In far.csv, row 9, column 'price': 1e+300 is" in run(line, code=1).stderr


def test_the_numbers_of_a_workbook_are_copied_plainly(run, stores, model):
    stores[:2].with_columns(price=1.659).write_excel(xlsxwriter.Workbook("a.xlsx")).close()
    assert run("predict model.lrl a.xlsx").stdout.count(",1.659,") == 2


def test_a_model_finds_its_ids_in_the_spelling_that_it_was_fitted_on(run, stores):
    """The first release read a UUID's bytes, a code without its zeros, and Dask's index."""
    numbers = stores["store"].str.tail(4).cast(int)
    raw = [uuid.UUID(int=n).bytes for n in numbers]
    X = stores.select("price").with_columns(__null_dask_index__=pl.int_range(pl.len()))
    table = X.to_arrow().append_column("store", pa.array(raw, pa.uuid()))
    write_table(table, "a.parquet")
    X.with_columns(store=numbers).write_excel("a.xlsx", column_formats={"store": "00000"})
    for name, ids in {"a.parquet": pl.Series(list(map(str, raw))), "a.xlsx": numbers}.items():
        known = X.with_columns(store=ids)
        model = lrl.MetaRegressor("store", strength=1, refine=False).fit(known, stores["sales"])
        lrl.save(model, "old.lrl")
        found = json.loads(run(f"predict old.lrl {name} --json").stdout)
        assert [row["prediction"] for row in found] == pytest.approx(model.predict(known))
