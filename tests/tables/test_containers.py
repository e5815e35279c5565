"""A column's type means the same in every kind of table, and in a forked process."""

import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from pyarrow.parquet import write_table
from typer.testing import CliRunner

import lrl
from lrl.cli import app
from lrl.tables import frames

rng = np.random.default_rng(0)
# Too many levels for text of whole numbers to count as labels, and no line through their effects.
shop, code = rng.integers(10, size=300), np.arange(300) % 25
y = 3 * rng.normal(size=25)[code] + 0.1 * rng.normal(size=300)
LEVELS = {
    "integers": code,
    "fractions": code / 4,
    "short fractions": (code / 10).astype(np.float32),
    "digits": code.astype(str),
    "dates": pd.Timestamp("2024-01-01") + pd.to_timedelta(code, "D"),
    "zoned": pd.Timestamp("2024-01-01", tz="Asia/Tokyo") + pd.to_timedelta(code, "D"),
    "durations": pd.to_timedelta(code, "h"),
}


def arrow(frame):
    return pa.Table.from_pandas(frame, preserve_index=False)


def columns(table):
    return {name: table[name] for name in table.column_names}


CONTAINERS = {
    "pandas": lambda frame: frame,
    "pandas on Arrow": lambda frame: arrow(frame).to_pandas(types_mapper=pd.ArrowDtype),
    "Arrow": arrow,
    "pandas' series": dict,
    "pandas' arrays": lambda frame: {name: own.array for name, own in frame.items()},
    "Arrow's columns": lambda frame: columns(arrow(frame)),
    "two libraries": lambda frame: dict(frame) | {"shop": pl.Series(frame["shop"].to_numpy())},
}


def quick(**arguments):
    return lrl.MetaRegressor("shop", strength=1e-4, refine=False, **arguments)


def command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.stderr


@pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)
@pytest.mark.parametrize("levels", LEVELS.values(), ids=LEVELS)
def test_a_category_stays_one(levels, container):
    frame = pd.DataFrame({"shop": shop, "code": pd.Categorical(levels)})
    model = quick(varying=[]).fit(container(frame), y)
    assert_allclose(model.predict(container(frame)), y, atol=0.5)
    assert_allclose(model.predict(frame), y, atol=0.5)


@pytest.mark.parametrize("levels", LEVELS.values(), ids=LEVELS)
def test_a_category_stays_one_in_parquet(levels, tmp_path):
    frame = pd.DataFrame({"shop": shop, "code": pd.Categorical(levels)})
    frame.assign(y=y).to_parquet(table := tmp_path / "table")
    options = ["--task", "shop", "--target", "y", "--strength", 1e-4, "--no-refine"]
    command("fit", table, *options, "-o", tmp_path / "model")
    assert_allclose(lrl.load(tmp_path / "model").predict(frame), y, atol=0.5)


def selected(frame):
    with closing(sqlite3.connect(":memory:")) as database:
        frame.to_sql("rows", database, index=False)
        database.row_factory = sqlite3.Row
        return database.execute("SELECT * FROM rows").fetchall()


NAMED = {
    "an Arrow batch": lambda frame: arrow(frame).to_batches()[0],
    "an Arrow reader": lambda frame: arrow(frame).to_reader(),
    "Polars' structs": lambda frame: pl.DataFrame(arrow(frame)).to_struct(),
    "Arrow's structs": lambda frame: arrow(frame).to_struct_array(),
    "a list of NumPy's records": lambda frame: list(frame.to_records(index=False)),
    "a database's rows": selected,
    "NumPy's records": lambda frame: frame.to_records(index=False),
    "named tuples": lambda frame: list(frame.itertuples(index=False)),
    "pandas' rows": lambda frame: [row for _, row in frame.iterrows()],
}


@pytest.mark.parametrize("container", NAMED.values(), ids=NAMED)
def test_whatever_has_names_is_matched_by_them(container):
    frame = pd.DataFrame({"shop": shop, "a": y, "b": code / 4})
    model = quick().fit(container(frame), y)
    assert_allclose(model.predict(container(frame[["shop", "b", "a"]])), y, atol=0.05)


def test_a_table_whose_columns_are_unclear_is_refused():
    with pytest.raises(lrl.InputError, match="is a dict, and not one column"):
        frames.as_table(pd.DataFrame({"shop": shop}).to_dict())
    for table in pa.table([y, y], ["x", "x"]), [pd.Series([1, 2], ["x", "x"])]:
        with pytest.raises(lrl.InputError, match="More than one column is named 'x'"):
            frames.as_table(table)


@pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)
def test_a_category_with_no_values_is_ignored(container):
    plain = pd.DataFrame({"shop": shop, "x": y})
    table = container(plain.assign(code=pd.Categorical([None] * 300, ["a"])))
    expected = quick().fit(plain, y).predict(plain)
    assert_allclose(quick().fit(table, y).predict(table), expected, atol=1e-6)


def test_binary_ids_stay_apart():
    ids = {"shop": [k.to_bytes(8) for k in range(40)] * 3, "x": y[:120]}
    assert quick().fit(ids, y[:120]).n_tasks_ == 40


def test_long_integers_with_holes_are_not_rounded():
    codes = pl.Series([None, 2**60, 2**60 + 1])
    found = frames.cells(frames.as_table({"code": codes}), "code").levels()[0]
    assert found == [str(2**60), str(2**60 + 1)]


def test_ids_and_levels_in_bytes_are_their_text():
    text = pd.DataFrame({"shop": [f"Café d'{k}" for k in shop], "code": [f"c{k}" for k in code]})
    raw, target = text.map(str.encode), y + shop
    for fitted, asked in ((text, raw), (raw, text)):
        model = quick().fit(fitted, target)
        assert_allclose(model.predict(asked), target, atol=0.5)
        assert_allclose(model.predict(dict(asked.iloc[0])), model.predict(fitted)[0])


HOURS = pd.date_range("2024-03-30 20:00", periods=30, freq="h", tz="Europe/Paris")
SERIES = pd.DataFrame({"shop": np.arange(300) // 30, "at": HOURS[np.arange(300) % 30]})


@pytest.mark.parametrize("library", ["Polars", "Arrow"])
def test_a_dict_of_series_keeps_their_types(library):
    table = arrow(SERIES.assign(code=pd.Categorical(LEVELS["digits"])))
    given = columns(table) if library == "Arrow" else pl.DataFrame(table).to_dict()
    given = frames.as_table(given | {"plain": code})
    assert frames.cells(given, "code").categorical
    assert str(frames.cells(given, "at").zone) == "Europe/Paris"


@pytest.mark.parametrize("kind", ["dates", "integers", "zoned"])
def test_a_time_that_is_held_as_a_category_is_read_for_what_it_says(kind, tmp_path):
    plain = pd.DataFrame({"shop": (np.arange(300) // 25).astype(str), "at": LEVELS[kind]})
    first = quick(time="at").fit(plain, y)
    expected = first.forecast(2)["prediction"]
    frame = plain.astype({"at": "category"})
    # PyArrow 18 itself drops the zone of a pandas categorical.
    encoded = arrow(plain).set_column(1, "at", pa.array(plain["at"]).dictionary_encode())
    write_table(encoded.append_column("y", [y]), table := tmp_path / "table")
    options = ["--task", "shop", "--target", "y", "--strength", 1e-4, "--no-refine"]
    command("fit", table, *options, "--time", "at", "-o", tmp_path / "model")
    models = [quick(time="at").fit(own, y) for own in (frame, encoded)]
    assert models[1].forecast(2)["at"].to_list() == first.forecast(2)["at"].to_list()
    for model in (*models, lrl.load(tmp_path / "model")):
        assert_allclose(model.forecast(2)["prediction"], expected)
        assert_allclose(model.predict(encoded), first.predict(plain))


def test_both_passes_of_a_repeated_hour_stay_apart_in_records():
    first = datetime(2024, 10, 27, 2, tzinfo=ZoneInfo("Europe/Paris"))
    table = frames.as_table([{"at": first}, {"at": first.replace(fold=1)}])
    assert frames.cells(table, "at").levels()[0] == ["2024-10-27", "2024-10-27 01:00:00"]


def test_the_indexes_in_a_dict_are_its_series_own():
    table = pd.DataFrame({"shop": shop, "x": y, "y": y > 0}).sample(frac=1, random_state=0)
    X, labels = dict(table[["shop", "x"]]), table["y"]
    model = lrl.MetaClassifier("shop", strength=0.01, refine=False)
    for given in (X, {name: own.to_numpy() for name, own in X.items()}):
        assert model.fit(given, labels).update(given, labels).score(given, labels) > 0.9
    with pytest.raises(lrl.InputError, match=r"X\['shop'\] and y are in different orders"):
        model.fit(X, labels.sort_index())
    with pytest.raises(lrl.InputError, match=r"X\['shop'\] and X\['x'\] are in different orders"):
        model.predict(X | {"x": X["x"].sort_index()})


# The parent has used Polars' threads. Each call must give in its child what it gave there.
FORKED = """
import os, signal, sys, warnings
from datetime import datetime, timedelta
import numpy as np, polars as pl, pyarrow as pa, pytest, lrl
warnings.simplefilter("ignore")
rng, (shop, step) = np.random.default_rng(0), np.divmod(np.arange(2400), 30)
y = rng.normal(size=30)[step] + rng.normal(size=80)[shop] + 0.1 * rng.normal(size=2400)
text = [{"shop": f"s{s}", "x": str(x)} for s, x in zip(shop, rng.normal(size=2400))]
frame = pl.DataFrame(text).with_columns(code=pl.Series(step.astype(str), dtype=pl.Categorical))
frame.group_by("shop").len()
backwards = pl.Enum([str(k) for k in range(30)][::-1])
ordered = frame.with_columns(code=pl.Series(step.astype(str), dtype=backwards))
arrow = frame.drop("code").to_arrow().append_column("code", pa.array(step).dictionary_encode())
hours = pl.Series([datetime(2024, 3, 30) + timedelta(hours=int(k)) for k in step])
series = frame.select("shop", at=hours.dt.replace_time_zone("UTC").dt.convert_time_zone("CET"))
lazy, named = frame.lazy(), pl.concat([frame[:100], frame[100:]], rechunk=False).to_dict()
holes, wide = [None, *y[1:]], pl.DataFrame({"a": y, "b": y + 1})
features = frame.drop("shop")

def quick(**arguments):
    return lrl.MetaRegressor("shop", strength=0.01, refine=False, varying=[], **arguments)

model, timed = quick().fit(frame, y), quick(time="at").fit(series, y)

def calls():
    tables = text, frame, ordered, arrow, named
    found = [quick().fit(own, y).update(own, holes).adapt(own, y).predict(own) for own in tables]
    long, target = lrl.stack_targets(features, wide, task="shop")
    found.append(quick().fit(long, target).predict(long))
    assert isinstance(long, pl.DataFrame)
    totals = model.predict_totals(ordered, by="code")
    future, sums = timed.forecast(3), timed.forecast(3, total_by="at")
    found += [own["prediction"].to_numpy() for own in (totals, future, sums)]
    return np.concatenate(found), [moment.isoformat() for moment in future["at"].to_list()]

numbers, times = calls()
if not (child := os.fork()):
    signal.alarm(120)
    found = calls()
    assert np.allclose(found[0], numbers) and found[1] == times
    with pytest.raises(lrl.InputError, match="lazy frame.*before the fork"):
        model.predict(lazy)
    os._exit(0)
sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems do not fork their workers.")
def test_a_forked_child_gives_what_its_parent_does():
    subprocess.run([sys.executable, "-c", FORKED], check=True)
