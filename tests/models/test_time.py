"""`time=` finds a planted drift, forecasts with it, and says how far to trust that."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import lrl
from tests.models.mixed import rmse
from tests.models.panels import DEVIATION, NOISE, TIMESCALE, covered, features, panel

TABLE = panel(100, 48)
PAST, FUTURE = TABLE[TABLE["week"] < 40], TABLE[TABLE["week"] >= 40]
SMALL = panel(30, 16)


def fitted(table, **arguments):
    return lrl.MetaRegressor("g", **{"time": "week"} | arguments).fit(features(table), table["y"])


@pytest.fixture(scope="module")
def model():
    return fitted(PAST)


def test_the_planted_drift_is_found(model):
    drift = model.drift_
    assert drift["deviation"] == pytest.approx(DEVIATION, rel=0.2)
    # Smoothness and timescale trade off, so compare the correlation after five weeks.
    u = 5 / drift["timescale"]
    assert (1 + drift["smoothness"] * u) * np.exp(-u) == pytest.approx(
        np.exp(-5 / TIMESCALE), abs=0.12
    )


def test_forecasts_are_nearly_those_of_the_true_gaussian_process(model):
    expected = []
    for _, own in TABLE.groupby("g"):
        week, x = own["week"].to_numpy(), own["x"].to_numpy()
        K = DEVIATION**2 * np.exp(-abs(week[:, None] - week) / TIMESCALE) + 1 + np.outer(x, x) / 4
        residuals = np.linalg.solve(K[:40, :40] + NOISE**2 * np.eye(40), (own["y"] - x)[:40])
        expected.extend(x[40:] + K[40:, :40] @ residuals)
    error = rmse(model.predict(FUTURE), FUTURE["y"])
    assert error < 1.03 * rmse(np.array(expected), FUTURE["y"])
    assert error < 0.85 * rmse(fitted(PAST, time=None).predict(FUTURE), FUTURE["y"])


def test_intervals_widen_with_the_horizon_and_cover_at_each(model):
    inside = pd.Series(covered(model, FUTURE, FUTURE["y"])).groupby(FUTURE["week"].to_numpy() // 2)
    assert inside.mean().to_numpy() == pytest.approx(0.9, abs=0.06)
    ahead = pd.DataFrame({"g": 3, "week": np.arange(39, 60), "x": 0.0})
    assert (np.diff(model.predict(ahead, return_std=True)[1]) > 0).all()


@pytest.mark.thorough
def test_shocks_that_all_groups_share_widen_forecasts():
    shocks = np.random.default_rng(0).normal(size=160)
    table = panel(20, 160, drift=0.3).assign(y=lambda t: t["y"] + shocks[t["week"]])
    past, future = table[table["week"] < 120], table[table["week"] >= 120]
    # As a category the week explains the past's shocks away, and none of the future's.
    model = fitted(past, types={"week": "category"})
    assert covered(model, future, future["y"]).mean() > 0.8


def test_groups_that_do_not_drift_are_given_none():
    table = panel(40, 20, drift=0.0)
    model = fitted(table)
    assert model.drift_ is None
    assert rmse(model.predict(table), fitted(table, time=None).predict(table)) < 0.03
    assert model.update(features(table)[:3], table["y"][:3]).n_rows_ == 803


def test_the_order_of_the_rows_and_the_unit_of_time_do_not_matter():
    expected = fitted(SMALL).predict(SMALL, return_std=True)
    assert_allclose(fitted(SMALL.sample(frac=1, random_state=0)).predict(SMALL, True), expected)
    dates = pd.Timestamp("2024-01-01") + pd.to_timedelta(7 * SMALL["week"], "D")
    for spelled in (dates, dates.dt.strftime("%Y-%m-%d"), 1.7e9 + 3600.0 * SMALL["week"]):
        table = SMALL.assign(week=spelled)
        assert_allclose(fitted(table).predict(table), expected[0], atol=0.02)


def test_one_series_needs_no_task():
    table = panel(1, 300).drop(columns="g")
    model = lrl.MetaRegressor(time="week").fit(features(table), table["y"])
    assert rmse(model.predict(table), table["truth"]) < NOISE


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["logistic", "hinge"])
def test_a_classifier_follows_the_drift(loss):
    table = panel(40, 60, drift=3.0)
    known, asked = table[table.index % 4 != 1], table[table.index % 4 == 1]
    timed, plain = (
        lrl.MetaClassifier("g", time=time, loss=loss).fit(features(known), known["label"])
        for time in ("week", None)
    )
    assert timed.score(asked, asked["label"]) > plain.score(asked, asked["label"]) + 0.03


@pytest.mark.slow
def test_factors_are_fitted_under_the_drift():
    rng = np.random.default_rng(0)
    item, effects = rng.integers(50, size=len(PAST)), rng.normal(size=50)
    model = fitted(PAST.assign(item=item, y=PAST["y"] + effects[item]), factors=["item"])
    assert np.std(model.factor_effects("item")["(effect)"] - effects) < 0.07


@pytest.mark.slow
def test_a_date_gives_the_trees_its_calendar(tmp_path):
    table = panel(30, 120, drift=0.3)
    table["week"] = days = pd.Timestamp("2024-01-01") + pd.to_timedelta(table["week"], "D")
    table["y"] += 2.0 * (days.dt.day_of_week == 5)
    past, future = table[days < "2024-04-15"], table[days >= "2024-04-15"]
    lrl.save(model := fitted(past, trees=True, season=[]), tmp_path / "model")
    errors = lrl.load(tmp_path / "model").predict(future) - future["y"]
    assert abs(errors[future["week"].dt.day_of_week == 5].mean()) < 0.3
    assert_allclose(errors, model.predict(future) - future["y"])
    assert lrl.report.curves(model).axes


def test_a_saved_model_and_a_stream_go_on_alike(model, tmp_path):
    lrl.save(model, tmp_path / "model")
    loaded, new = lrl.load(tmp_path / "model"), panel(20, 12, first=500)
    assert (loaded.time, loaded.drift_) == ("week", model.drift_)
    assert np.array_equal(loaded.predict(TABLE, True), model.predict(TABLE, True))
    loaded.partial_fit(features(new), new["y"])
    assert rmse(loaded.predict(new), new["truth"]) < NOISE


@pytest.mark.parametrize(
    ("time", "column", "message"),
    [
        ("g", 1, "both the task and the time"),
        ("when", 1, "'when' is missing"),
        (["week", "x"], 1, "Name one column"),
        ("week", ["spring", "autumn"] * 240, "holds text"),
        ("week", [1.0] * 7 + [np.nan] * 473, r"row 7 .* missing time"),
    ],
)
def test_what_is_no_time_is_refused(time, column, message):
    with pytest.raises(lrl.InputError, match=message):
        fitted(SMALL.assign(week=column), time=time)


def test_a_prediction_needs_its_time(model):
    with pytest.raises(lrl.InputError, match="missing time"):
        model.predict({"g": 1, "week": None, "x": 0.0})


@pytest.mark.slow
@pytest.mark.parametrize("trees", [False, True])
def test_updates_follow_a_level_that_all_groups_share(trees):
    common = np.random.default_rng(1).normal(0, 0.5, 110).cumsum()
    table = panel(30, 110, drift=0.0).assign(y=lambda t: t["y"] + common[t["week"]])
    model = first = fitted(table[table["week"] < 80], trees=trees)
    assert 0.25 < model.drift_["common_step"] < 0.8
    errors, inside = [], []
    for _, rows in table[table["week"] >= 80].groupby("week"):
        errors.extend(model.predict(rows) - rows["y"])
        inside.extend(covered(model, rows, rows["y"]))
        model = model.update(features(rows), rows["y"])
    assert rmse(np.array(errors), 0) < 1.15 * np.hypot(0.5, 2**0.5 * NOISE)
    assert np.mean(inside) > 0.8
    whole = first.adapt(features(table), table["y"])
    ahead = table.assign(week=table["week"] + 109)
    assert_allclose(model.predict(ahead, True), whole.predict(ahead, True), atol=1e-5)


@pytest.mark.thorough
def test_one_stray_date_leaves_the_other_groups_forecasts_as_wide():
    shocks = np.random.default_rng(0).normal(size=60)
    table = panel(20, 60, drift=0.3).assign(y=lambda t: t["y"] + shocks[t["week"]])
    stray = table.assign(week=table["week"].where(table.index != 59, 99))
    ahead = {"g": 5, "week": 63, "x": 0.0}
    clean, found = (
        fitted(t, types={"week": "category"}).predict(ahead, True)[1] for t in (table, stray)
    )
    assert found == pytest.approx(clean, rel=0.2)


def test_a_young_stream_finds_a_drift_after_an_update():
    model, table = lrl.MetaRegressor("g", time="week"), SMALL[SMALL["g"] > 1]
    first, second = SMALL[:3], SMALL[16:20]
    model = model.partial_fit(features(first), first["y"]).update(features(second), second["y"])
    assert model.n_tasks_ == 2
    model.partial_fit(features(table), table["y"])
    assert model.drift_["deviation"] > 0.5
    assert model.update(features(SMALL[20:21]), SMALL["y"][20:21]).n_tasks_ == 30
