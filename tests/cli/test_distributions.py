"""Quantiles, totals, outliers, shares and ratings from the command line."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import lrl
from tests.models.targets import estimator, planted


def read(result):
    return pd.read_csv(io.StringIO(result.stdout))


def test_predict_adds_quantiles(run, model, stores):
    found = read(run("predict model.lrl stores.csv --quantile 0.1 --quantile 0.95"))
    names = ["prediction_quantile_0.1", "prediction_quantile_0.95"]
    assert_allclose(found[names], model.predict_quantiles(stores, [0.1, 0.95]))
    assert "between 0 and 1" in run("predict model.lrl stores.csv --quantile 95", code=2).stderr


def test_predict_totals_by_any_column(run, model, stores):
    table = stores.with_columns(Region=np.resize(["=north", "south"], 320)).sort("Region")
    table.write_csv("t.csv")
    found = read(run("predict model.lrl t.csv --total-by region --total-by promotion"))
    expected = model.predict_totals(table, ["Region", "promotion"])
    assert list(found.columns) == [
        "Region",
        "promotion",
        "prediction",
        "prediction_lower",
        "prediction_upper",
    ]
    assert_allclose(
        found.sort_values(["Region", "promotion"]).iloc[:, 2:], expected[:, 2:], rtol=0.005
    )
    whole = read(run("predict model.lrl t.csv --total-by none --quantile 0.5"))
    assert_allclose(whole, [[model.predict(table).sum()] * 2], rtol=1e-3)
    assert "'town'" in run("predict model.lrl t.csv --total-by town", code=1).stderr


def test_forecast_has_quantiles_and_totals(run):
    g, t = np.divmod(np.arange(120), 20)
    months = pd.date_range("2020", periods=20, freq="MS")
    y = 50 + g + np.random.default_rng(0).normal(size=120)
    pd.DataFrame({"g": g, "Month": months[t], "y": y}).to_csv("t.csv", index=False)
    run("fit t.csv --task g --target y --time month -o m.lrl")
    rows = read(run("forecast m.lrl 3 --quantile 0.95 --interval 0.9"))
    assert_allclose(rows["quantile_0.95"], rows["upper"])
    found = read(run("forecast m.lrl 3 --total-by month"))
    assert found["Month"].tolist() == ["2021-09-01", "2021-10-01", "2021-11-01"]
    assert_allclose(found["prediction"], rows.groupby("Month")["prediction"].sum())
    assert (found["upper"] < rows.groupby("Month")["upper"].sum().to_numpy()).all()
    assert_allclose(
        read(run("forecast m.lrl 3 --total-by none"))["prediction"], rows["prediction"].sum()
    )


@pytest.mark.filterwarnings("always::lrl.LrlWarning")
def test_an_update_names_the_row_that_it_sets_aside_and_the_summary_lists_it(run, model, stores):
    stores[:3].with_columns(sales=np.array([200.0, 2e6, 200.0])).write_csv("more.csv")
    said = " ".join(run("update model.lrl more.csv --target sales -o m.lrl").stderr.split())
    assert "The target 2000000 in more.csv, row 3" in said
    (listed,) = json.loads(run("summary m.lrl --json").stdout)["outliers"]
    assert listed == {"row": 1, "store": stores["store"][1], "target": 2e6}
    run("fit stores.csv more.csv --task store --target sales --keep-outliers -o m.lrl")
    assert not len(lrl.load("m.lrl").outliers_)


def test_shares_are_fitted_updated_and_predicted(run):
    X, y = planted("binomial", 30)(8)
    X.assign(y=y).to_csv("t.csv", index=False)
    assert (
        "trials" in run("fit t.csv --task g --target y --loss binomial --trials n -o m.lrl").stderr
    )
    run("update m.lrl t.csv -o m.lrl")
    expected = estimator("binomial").fit(X, y).update(X, y).predict(X)
    assert_allclose(read(run("predict m.lrl t.csv"))["prediction"], expected, rtol=0.02)
    assert (
        "--loss binomial" in run("fit t.csv --task g --target y --trials n -o m.lrl", code=2).stderr
    )
    Path("bad.csv").write_text("g,x,n,y\n1,0,3,2\n1,0,3,4\n")
    assert "bad.csv, row 3" in run("update m.lrl bad.csv -o m.lrl", code=1).stderr


def test_ratings_are_fitted_updated_and_predicted(run):
    X, y = planted("ordinal", 30)(8)
    X.assign(y=5 * y).to_csv("t.csv", index=False)
    run("fit t.csv --task g --target y --loss ordinal -o m.lrl")
    assert "5|10" in run("summary m.lrl").stdout
    run("update m.lrl t.csv -o m.lrl")
    found = read(run("predict m.lrl t.csv --probabilities --quantile 0.5"))
    expected = estimator("ordinal").fit(X, 5 * y).update(X, 5 * y)
    assert_allclose(found.iloc[:, -5:], expected.predict_proba(X), atol=0.02)
    assert set(found["prediction_quantile_0.5"]) <= {5, 10, 15, 20, 25}


def test_half_stars_are_ratings_too(run):
    X, y = planted("ordinal", 30)(8)
    X.assign(y=y / 2).to_csv("t.csv", index=False)
    run("fit t.csv --task g --target y --loss ordinal -o m.lrl")
    assert "0.5|1" in run("summary m.lrl").stdout
    run("update m.lrl t.csv -o m.lrl")
    expected = estimator("ordinal").fit(X, y).update(X, y).predict(X) / 2
    assert np.mean(read(run("predict m.lrl t.csv"))["prediction"] == expected) > 0.95
    run("evaluate t.csv --task g --target y --loss ordinal --shots 2")
