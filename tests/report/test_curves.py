"""The curves of a model with trees, against the planted ones and the model's own predictions."""

import base64
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import lrl
import lrl.report
from tests.models.curved import bump, curved

TABLE = curved(150, differ=1.5)


@pytest.fixture(scope="module")
def trees():
    return lrl.MetaRegressor("g", trees=True).fit(
        TABLE.X.assign(a=50 + 10 * TABLE.X["a"]), 3 * TABLE.y
    )


def panels(model):
    return {axes.get_xlabel(): axes for axes in lrl.report.curves(model).axes if axes.lines}


def test_the_shared_curve_is_the_planted_one_in_the_users_units(trees):
    found = panels(trees)
    assert list(found)[-1] == "x0"
    x, y = found["a"].lines[0].get_data()
    assert np.std(y - 3 * bump((x - 50) / 10)) < 0.2 * np.std(y)


def test_a_tasks_curve_is_the_mean_of_its_own_predictions(trees):
    axes = panels(trees)["b"]
    task = int(axes.figure.legends[0].get_texts()[1].get_text())
    X = TABLE.X[TABLE.X["g"] == task].assign(a=lambda rows: 50 + 10 * rows["a"])
    x, y = axes.lines[1].get_data()
    own = np.array([trees.predict(X.assign(b=value)).mean() for value in x])
    assert_allclose(y - y.mean(), own - own.mean(), atol=0.25 * np.ptp(own))


def test_the_page_says_what_was_kept_and_what_the_certificate_leaves_out(trees, evaluation):
    page = lrl.report.html(trees, evaluation)
    assert re.findall(r'<section id="(\w+)"', page)[:3] == ["sharing", "effects", "trees"]
    assert str(trees.choice_.trees[1]) in page
    assert "says nothing of the trees themselves" in page
    assert "4 encoded features" in page


@pytest.mark.slow
def test_dates_levels_and_classes_keep_their_names(evaluation):
    day = pd.Timestamp("2024-06-01") + pd.to_timedelta(np.rint(100 * TABLE.X["a"]), "D")
    X = TABLE.X.assign(a=day, c=np.where(TABLE.X["c"] > 0, "$x^$", "<b>")).rename(
        columns={"c": "$_"}
    )
    y = np.array(["$a^$", "<i>", "_c"])[np.digitize(TABLE.y, [-0.7, 0.7])]
    page = lrl.report.html(lrl.MetaClassifier("g", trees=True).fit(X, y), evaluation)
    svg = base64.b64decode(re.findall(r'base64,([^"]+)', page)[1])
    texts = {node.text for node in ElementTree.fromstring(svg).iterfind(".//{*}text")}
    assert texts >= {"$x^$", "<b>", "$_", "Shared"}
    assert texts & {"2024", "2025"}
    assert texts & {"$a^$", "_c"}


def test_a_linear_model_has_no_curves(model):
    with pytest.raises(lrl.InputError, match="no trees"):
        lrl.report.curves(model)
