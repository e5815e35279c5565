"""`--loss poisson`, `--exposure` and `--choice-set`."""

import io
import json
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import lrl
from tests.models.families import choices, counts

FIT = "fit table.csv --task group --target y -o model.lrl"
COUNTS, CHOICES = f"{FIT} --loss poisson --exposure Days", f"{FIT} --choice-set trip"


def written(X, y):
    X.assign(y=y).to_csv("table.csv", index=False)
    return X, y


def printed(result):
    return pd.read_csv(io.StringIO(result.stdout))


def test_counts_give_the_python_models_predictions_and_intervals(run):
    X, y = written(*counts(30, level=0, excess=0.3)(10)[:2])
    summary = json.loads(run(f"{COUNTS} --json").stdout)
    assert {c["name"]: c["role"] for c in summary["columns"]}["days"] == "exposure"
    run("update model.lrl table.csv -o model.lrl")
    model = lrl.MetaRegressor("group", loss="poisson", exposure="days").fit(X, y).update(X, y)
    found = printed(run("predict model.lrl table.csv --interval 0.8")).iloc[:, -3:]
    assert_allclose(found.T, [model.predict(X), *model.predict_interval(X, 0.8)], rtol=1e-6)


@pytest.mark.parametrize(
    ("column", "cell", "problem"),
    [("y", -1, "no possible target"), ("days", -1, "is negative"), ("days", None, "is missing")],
)
def test_an_impossible_cell_is_named_by_its_line(run, column, cell, problem):
    X, y, _ = counts(10)(5)
    table = X.assign(y=y).astype(object)
    table.loc[20, column] = cell
    table.to_csv("table.csv", index=False)
    message = " ".join(run(COUNTS, code=1).stderr.split())
    assert all(part in message for part in ("22", column, problem)), message


def test_choices_are_compared_across_the_chunks_of_a_shuffled_table(run, monkeypatch):
    X, y, _ = choices(30)(8)
    X = X.assign(y=y).sample(frac=1, random_state=0).reset_index(drop=True)
    X, y = written(X.drop(columns="y"), X["y"])
    assert "Fitted a choice model" in run(CHOICES).stderr
    model = lrl.MetaChoice("group", "trip").fit(X, y)
    chunks = lrl.files.table.RawTable.chunks
    monkeypatch.setattr(
        lrl.files.table.RawTable,
        "chunks",
        lambda *a, **k: (part for chunk in chunks(*a, **k) for part in chunk.iter_slices(100)),
    )
    found = printed(run("predict model.lrl table.csv --probabilities"))
    assert_allclose(found["probability_1"], model.predict_proba(X)[:, 1], atol=1e-6)
    assert (found["prediction"] == model.predict(X)).all()
    assert list(printed(run("coefficients model.lrl --shared"))) == ["a", "b", "c"]


def test_a_set_with_two_chosen_options_is_named(run):
    X, y, _ = choices(10)(4)
    written(X, y | ((X["group"] == 3) & (X["trip"] == 2)))
    assert "choice set '2' of the task '3'" in " ".join(run(CHOICES, code=1).stderr.split())


@pytest.mark.parametrize(
    ("flags", "blamed"),
    [
        ("--exposure days", "--loss poisson"),
        ("--choice-set days --time a", "--time"),
        ("--choice-set days --loss poisson", "--choice-set"),
    ],
)
def test_flags_that_do_not_go_together_are_refused_before_reading(run, flags, blamed):
    assert blamed in run(f"{FIT} {flags}", code=2).stderr


@pytest.mark.slow
@pytest.mark.parametrize(("command", "planted"), [(COUNTS, counts), (CHOICES, choices)])
def test_a_streams_model_is_evaluated_and_reported(run, command, planted):
    written(*planted(40)(6)[:2])
    run(f"{command} --stream --chunk-rows 150")
    assert lrl.load("model.lrl").n_tasks_ == 40
    found = json.loads(run("report model.lrl table.csv --shots 3 -o page.html --json").stdout)
    assert found["metric"] == ("deviance" if planted is counts else "log loss")
    assert found["error"]["shared"] < found["error"]["alone"]
    assert "What are the effects?" in Path("page.html").read_text()
