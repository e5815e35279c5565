"""The page of a model with time leads with forecasts, and draws those that were scored."""

import base64
import re
from types import SimpleNamespace
from xml.etree import ElementTree

import attrs
import numpy as np
import pandas as pd
import pytest

import lrl
from tests.models.panels import panel

pytestmark = pytest.mark.slow

ARGUMENTS = {"task": "g", "time": "<u>", "strength": 0.1, "refine": False}


@pytest.fixture(scope="module")
def table():
    rows = panel(12, 20)
    names = [f"<b>$_{g}^$" for g in rows["g"]]
    return pd.DataFrame({"g": names, "<u>": rows["week"], "y": rows["y"] + 10 * (1 + rows["g"])})


@pytest.fixture(scope="module")
def timed(table):
    model, X = lrl.MetaRegressor(**ARGUMENTS), table.drop(columns="y")
    return model.fit(X, table["y"]), lrl.evaluate(model, X, table["y"], shots=[2])


def test_each_panel_has_a_series_outcomes_and_the_forecast_from_its_past(table, timed):
    past, panels = table[table["<u>"] < 17], lrl.report.forecasts(timed[1]).axes
    model = lrl.MetaRegressor(**ARGUMENTS).fit(past.drop(columns="y"), past["y"])
    names = [axes.get_title("left").removesuffix(" (forecast worst)") for axes in panels]
    for axes, name in zip(panels, names, strict=True):
        own, (outcomes, forecast, naive, _) = table[table["g"] == name], axes.lines
        future = own.tail(3).drop(columns="y")
        assert outcomes.get_xydata() == pytest.approx(own[["<u>", "y"]].to_numpy())
        assert forecast.get_ydata() == pytest.approx(model.predict(future), rel=1e-3)
        assert naive.get_ydata() == pytest.approx(own["y"].iloc[16])
        band, ends = (
            axes.collections[0].get_paths()[0].vertices[:, 1],
            model.predict_interval(future),
        )
        assert [band.min(), band.max()] == pytest.approx([np.min(ends), np.max(ends)], rel=1e-3)
    future = table.drop(past.index)
    errors = (
        (future["y"] - model.predict(future.drop(columns="y"))).abs().groupby(future["g"]).mean()
    )
    units = past.groupby("g")["y"].diff().abs().groupby(past["g"]).mean()
    sizes = past.groupby("g")["y"].mean().drop(names[-1]).sort_values().index
    assert (names[0], names[-2], names[-1]) == (sizes[0], sizes[-1], (errors / units).idxmax())


def test_forecasts_come_first_and_alone_decide_the_colour(timed):
    model, found = timed
    for helps in (True, False):
        changed = attrs.evolve(found, helps=helps, on_new_tasks="Sharing helps.")
        page = lrl.report.html(model, changed)
        sections = re.findall(r'<section id="(\w+)"', page)
        assert sections[:4] == ["forecasts", "errors", "sharing", "effects"]
        assert page.split('id="effects"')[0].count("notice good") == helps


def test_names_of_series_and_of_the_time_stay_text(timed):
    page = lrl.report.html(*timed)
    assert not re.search(r"<(b|u)>", page)
    svg = ElementTree.fromstring(base64.b64decode(re.search(r'base64,([^"]+)', page)[1]))
    assert timed[1].forecasts.series[0].task in {node.text for node in svg.iterfind(".//{*}text")}


@pytest.mark.parametrize(
    ("scale", "words"), [("log", "on the log"), ("relative", "shares of each")]
)
def test_the_scale_is_said_beside_the_effects(timed, monkeypatch, scale, words):
    choice = attrs.asdict(timed[0].choice_, recurse=False) | {"scale": scale}
    monkeypatch.setattr(lrl.MetaRegressor, "choice_", SimpleNamespace(**choice))
    assert f"<caption>Effects are {words}" in lrl.report.html(*timed)


def test_an_evaluation_without_time_has_no_series_to_draw(evaluation):
    with pytest.raises(lrl.InputError, match="time="):
        lrl.report.forecasts(evaluation)
