"""`--factor`, `--varying`, and options that a plain fit has no use for."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import lrl
from tests.models.test_factors import DATA, LATER, ratings

pytestmark = pytest.mark.slow

FIT = "fit ratings.csv --task user --target y -o model.lrl"


def write(data, name):
    table = pl.from_pandas(data.X).with_columns(y=data.y)
    table.write_csv(name)
    return table


@pytest.fixture
def table(run):
    return write(DATA, "ratings.csv")


def test_a_factor_gives_the_model_that_python_gives(run, table):
    result = run(f"{FIT} --factor Item --json")
    summary = json.loads(result.stdout)
    model = lrl.MetaRegressor("user", factors=["item"]).fit(DATA.X, DATA.y)
    assert summary["factor_deviations"] == pytest.approx(model.factor_deviations_)
    assert {"name": "item", "role": "factor"} in summary["columns"]
    assert f"standard deviation of {model.factor_deviations_['item']:.3g}" in result.stderr

    new = ratings(range(200, 220), range(90, 110))
    write(new, "new.csv")
    asked = write(new, "asked.csv").with_columns(item=pl.when(pl.col("x") < 1).then("item"))
    asked.write_csv("asked.csv")
    run("adapt model.lrl new.csv -o adapted.lrl")
    found = pl.read_csv(run("predict adapted.lrl asked.csv").stdout_bytes)["prediction"]
    assert_allclose(found, model.adapt(new.X, new.y).predict(asked), atol=1e-4)
    verdict = json.loads(run("evaluate model.lrl ratings.csv --shots 4 --json").stdout)
    assert verdict["error"]["shared"][0] < 0.62


def test_coefficients_lists_the_tasks_or_a_factors_levels(run, table):
    table.with_columns(item="=" + pl.col("item").cast(pl.String) + "x").write_csv("ratings.csv")
    run(f"{FIT} --factor item")
    model = lrl.load("model.lrl")
    tasks = pl.DataFrame(json.loads(run("coefficients model.lrl --json").stdout))
    assert tasks.equals(model.coefficients())
    run("coefficients model.lrl --factor Item -o levels.tsv")
    found, expected = pl.read_csv("levels.tsv", separator="\t"), model.factor_effects("item")
    assert found.equals(expected.with_columns(item="'" + pl.col("item")))
    assert "It has 'item'" in run("coefficients model.lrl --factor x", code=1).stderr


def test_a_stream_learns_a_factor(run, table):
    run(f"{FIT} --factor item --stream --chunk-rows 400")
    assert np.std(lrl.load("model.lrl").predict(LATER.X) - LATER.truth) < 0.27


def test_a_colon_combines_columns_unless_it_is_part_of_a_name(run, table):
    table.with_columns(**{"a:b": pl.col("item") % 3, "half": pl.col("item") % 2}).write_csv(
        "ratings.csv"
    )
    run(f"{FIT} --factor user:half --factor a:b --factor item")
    model = lrl.load("model.lrl")
    assert model.factors == [["user", "half"], "a:b", "item"]
    assert model.encoder_.names == ["x", "half=0", "half=1"]
    assert "prediction" in run("predict model.lrl ratings.csv").stdout
    run("update model.lrl ratings.csv -o model.lrl")
    run("evaluate model.lrl ratings.csv --shots 2")


@pytest.mark.parametrize(("given", "varying"), [("X", ["x"]), ("none", [])])
def test_varying_names_the_columns_with_an_effect_for_each_task(run, table, given, varying):
    assert json.loads(run(f"{FIT} --varying {given} --json").stdout)["varying"] == varying


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--factor y", "both --target and --factor"),
        ("--factor user", "same as the task"),
        ("--factor user:iten", "iten"),
        ("--factor item --varying item", "not among the features"),
    ],
)
def test_a_column_in_the_wrong_role_is_named(run, table, options, message):
    assert message in run(f"{FIT} {options}", code=1).stderr


def test_a_learner_or_an_oracle_without_a_stream_gets_a_notice(run, table):
    assert "--learner and --oracle do nothing" in run(f"{FIT} --learner ogd --oracle dense").stderr
    evaluate = "evaluate ratings.csv --task user --target y --shots 2 --learner ogd"
    assert "--learner does nothing" in run(evaluate).stderr
    assert "nothing" not in run(f"{FIT} --learner ogd --stream").stderr + run(FIT).stderr


def test_summary_shows_the_effects_and_each_factors_deviation(run, table):
    run(f"{FIT} --factor item")
    expected, found = lrl.load("model.lrl").summary(0.8), run("summary model.lrl --interval 0.8")
    assert found.stdout.rstrip() == str(expected)
    records = json.loads(run("summary model.lrl --interval 0.8 --json").stdout)
    assert records["effects"] == expected.effects.to_dicts()
    assert "item" in [row["grouping"] for row in records["deviations"]]
    run("report model.lrl ratings.csv --shots 2 -o page.html")
    assert "The factor item" in Path("page.html").read_text(encoding="utf-8")
