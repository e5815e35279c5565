"""`--time`, `lrl update`, and intervals of coefficients."""

import io
import json
import subprocess
import sys

import polars as pl
import pytest
from numpy.testing import assert_allclose

import lrl

FIT = "fit --task store --target sales -o out.lrl"


@pytest.fixture
def weeks(run):
    """20 weeks of 200 stores, which are also in weeks.csv."""
    run("sample --dates --weeks 1:20 -o weeks.csv")
    return pl.read_csv("weeks.csv", try_parse_dates=True)


def test_a_stores_week_is_the_same_whichever_others_are_sampled(run, weeks):
    one = pl.read_csv(io.StringIO(run("sample --dates --weeks 20").stdout), try_parse_dates=True)
    assert one.equals(weeks.filter(pl.col("date") == pl.date(2024, 5, 13)))
    for flags in ("--weeks 3", "--dates --weeks 5:4", "--dates --weeks 0:3"):
        assert "--weeks" in run(f"sample {flags}", code=2).stderr


def test_stores_differ_in_size_and_vary_in_proportion(weeks):
    sales = pl.col("sales")
    stores = weeks.group_by("store").agg(size=sales.mean(), spread=sales.std() / sales.mean())
    assert weeks["sales"].min() > 0
    assert stores["size"].min() < 100 < 10_000 < stores["size"].max()
    assert stores["spread"].is_between(0.03, 0.5).all()


def test_fit_and_update_give_the_python_model_however_dates_are_written(run, weeks):
    past, last = (
        weeks.filter(keep)
        for keep in (pl.col("date").rank("dense") < 20, pl.col("date").rank("dense") == 20)
    )
    past.write_csv("past.csv", date_format="%d.%m.%Y", separator=";")
    last.rename(str.upper).write_csv("last.csv")
    summary = json.loads(run(f"{FIT} past.csv --time Date --json").stdout)
    model = lrl.MetaRegressor("store", time="date").fit(past.drop("sales"), past["sales"])
    assert (summary["time"], summary["drift"]) == ("date", pytest.approx(model.drift_))
    counts = json.loads(run("update out.lrl last.csv -o out.lrl --json").stdout)
    assert (counts["tasks_new"], counts["tasks_updated"]) == (0, 200)
    whole = model.adapt(weeks, weeks["sales"])
    assert_allclose(lrl.load("out.lrl").predict(last), whole.predict(last))

    # Rows that come late hold up neither the batch nor their series.
    past.tail(3).write_csv("late.csv")
    assert json.loads(run("update out.lrl late.csv -o out.lrl --json").stdout)["tasks_updated"] == 1
    rows = "store,date,price,promotion,temperature\nS0201,2024-06-03,5,none,9\nS0201,,5,none,9\n"
    assert "time is missing" in run("predict out.lrl -", stdin=rows, code=1).stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--time promotion", "read as text"),
        ("--time sales", "another role"),
        ("--time date --drop date", "is dropped"),
    ],
)
def test_what_is_no_time_is_refused(run, weeks, flags, message):
    assert message in run(f"{FIT} weeks.csv {flags}", code=1).stderr


@pytest.mark.slow
def test_evaluate_scores_forecasts(run, weeks):
    run(f"{FIT} weeks.csv --time date --feature price")
    found = json.loads(run("evaluate out.lrl weeks.csv --shots 0 --shots 4 --json").stdout)
    ahead = found["forecasts"]
    assert (found["shots"], ahead["horizons"], ahead["unit"]) == ([0, 4], [1, 2, 3], "weeks")
    assert (found["metric"], ahead["cuts"]) == ("MASE", ["2024-03-11", "2024-04-01", "2024-04-22"])
    assert set(ahead["overall"]) == set(ahead["by_cut"]) == set(found["error"])


def test_coefficients_with_intervals(run, model):
    for flags, expected in (("", model.coefficients), ("--shared", model.mean_coefficients)):
        found = pl.read_csv(
            io.StringIO(run(f"coefficients model.lrl --interval 0.8 {flags}").stdout)
        )
        assert_allclose(found["price (upper)"], expected(0.8)["price (upper)"])
    assert "between 0 and 1" in run("coefficients model.lrl --interval 90", code=2).stderr


def test_predict_does_without_scikit_learn(run, model):
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "lrl",
        "predict",
        "model.lrl",
        "stores.csv",
    ]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "polars" in imported
    assert "sklearn" not in imported
