"""Launches, stock-outs, shocks and slips of the finger leave forecasts where they belong."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import lrl
from tests.models.mixed import rmse
from tests.models.test_series import fitted, grid, shops

MONTHS = pd.date_range("2020-01", periods=72, freq="MS")


def monthly(groups=40, months=48, seed=0):
    rng, (g, t) = np.random.default_rng(seed), grid(groups, months)
    return rng, g, t, pd.DataFrame({"g": g, "t": MONTHS[t]})


@pytest.mark.parametrize("loss", [None, "poisson"])
@pytest.mark.thorough
def test_a_launch_or_a_closure_does_not_explode(loss):
    rng, g, t, X = monthly()
    size = np.geomspace(50, 500, 40)[g]
    is_shut = ((g % 8 == 0) & (t < 24)) | ((g % 8 == 1) & (t >= 24) & (t < 27))
    y = rng.poisson(size * ~is_shut)
    found = fitted(X[t < 36], y[t < 36], loss=loss).predict(X[t >= 36]) / size[t >= 36]
    assert 0.6 < found.min() < found.max() < 1.6
    assert np.abs(found[g[t >= 36] % 8 > 1] - 1).mean() < 0.03


@pytest.mark.parametrize("left", [0.0, 1e-4])
@pytest.mark.thorough
def test_one_stock_out_does_not_raise_a_forecast(left):
    X, y, _ = shops()
    past, ahead = X["t"] < 36, X[(X["t"] >= 36) & (X["g"] == 35)]
    short = np.where((X["g"] == 35) & (X["t"] == 25), left * y, y)
    ratios = fitted(X[past], short[past], keep_outliers=True).predict(ahead) / y[ahead.index]
    assert 0.6 < ratios.mean() < 1.2


@pytest.mark.thorough
def test_a_series_that_has_died_stays_dead():
    X, y, size = shops()
    y = np.where((X["g"] == 30) & (X["t"] >= 24), 0.0, y)
    ahead = pd.DataFrame({"g": 30, "t": range(40, 52), "deal": 0})
    assert fitted(X, y).predict(ahead).mean() < 0.15 * size[30 * 40]


@pytest.mark.thorough
def test_a_series_own_step_stays_a_step():
    rng, g, t, X = monthly(50, 66)
    when = np.where(rng.random(50) < 0.5, rng.integers(8, 38, 50), 99)
    truth = 100 + 5 * rng.normal(size=50)[g] - 50 * (t >= when[g])
    y = truth + rng.normal(size=len(g))
    assert rmse(fitted(X[t < 40], y[t < 40]).predict(X[t >= 40]), truth[t >= 40]) < 1.5


@pytest.mark.parametrize("when", [20, 30, 34])
@pytest.mark.thorough
def test_a_shock_to_all_series_does_not_come_back_as_a_season(when):
    rng, g, t, X = monthly()
    truth = 100 + 5 * rng.normal(size=40)[g] + 3 * rng.normal(size=12)[t % 12]
    y = truth - 50 * (t == when) + rng.normal(size=len(g))
    assert rmse(fitted(X[t < 36], y[t < 36]).predict(X[t >= 36]), truth[t >= 36]) < 1


@pytest.mark.parametrize("when", [18, 33, 34, 35])
@pytest.mark.thorough
def test_a_step_of_all_series_is_no_trend_however_recent(when):
    rng, g, t, X = monthly()
    truth = 100 + 5 * rng.normal(size=40)[g] - 30 * (t >= when)
    y = truth + rng.normal(size=len(g))
    assert rmse(fitted(X[t < 36], y[t < 36]).predict(X[t >= 36]), truth[t >= 36]) < 1


def test_exact_lines_go_on():
    g, t = grid(10, 24)
    model = fitted(pd.DataFrame({"g": g, "t": t}), 100.0 + 10 * g + 2 * t)
    expected = 100 + 10 * np.arange(10)[:, None] + 2 * np.arange(24, 27)
    assert_allclose(model.forecast(3)["prediction"], expected.ravel(), atol=0.6)


@pytest.mark.slow
def test_offices_are_shut_at_weekends():
    hours, rng = pd.date_range("2024-01-01", periods=24 * 28, freq="h"), np.random.default_rng(0)
    g, t = grid(10, len(hours))
    is_open = (hours.hour >= 8) & (hours.hour < 18) & (hours.day_of_week < 5)
    truth = 5 + rng.random(10)[g] + 20 * is_open[t]
    X, past = pd.DataFrame({"g": g, "t": hours[t]}), t < 24 * 21
    model = fitted(X[past], (truth + rng.normal(size=len(g)))[past])
    mean, deviation = model.predict(X[~past], True)
    assert rmse(mean, truth[~past]) < 0.4
    assert deviation.mean() == pytest.approx(1, abs=0.25)


@pytest.mark.parametrize("odd", [None, 0.0, -1.0])
@pytest.mark.parametrize("trees", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_description_tells_a_new_series_size(odd, trees):
    rng, g, t, X = monthly(150)
    area = rng.normal(size=150)[g]
    size = np.exp(5 + 1.5 * area + 0.3 * rng.normal(size=150)[g])
    y = size * np.exp(0.3 * (t % 12 == 11) + 0.05 * rng.normal(size=len(g)))
    y[5] = y[5] if odd is None else odd
    X, known, new = X.assign(area=area), (g < 80) & (t < 36), (g >= 80) & (t >= 36)
    model = fitted(X[known], y[known], trees=trees, keep_outliers=True)
    lower, upper = model.predict_interval(X[new])
    assert rmse(np.log(model.predict(X[new])), np.log(y[new])) < 0.4
    assert 0.8 < np.mean((lower <= y[new]) & (y[new] <= upper)) < 0.99


@pytest.mark.parametrize("months", [2, 3, 5])
def test_very_short_series_keep_their_own_sizes(months):
    rng, g, t, X = monthly(40, months + 1)
    size = np.logspace(0, 5, 40)[g]
    y, past = size * np.exp(0.05 * rng.normal(size=len(g))), t < months
    ratios = fitted(X[past], y[past]).predict(X[~past]) / size[~past]
    assert 0.7 < ratios.min() < ratios.max() < 1.5


def walks(**arguments):
    rng, g, _, X = monthly(20, 36)
    return fitted(X, 100 + 10 * g + rng.normal(size=(20, 36)).cumsum(axis=1).ravel(), **arguments)


@pytest.fixture(scope="module")
def steady():
    return walks()


@pytest.fixture(scope="module")
def credulous():
    return walks(keep_outliers=True)


@pytest.mark.parametrize("after", [1, 3])
@pytest.mark.thorough
def test_a_late_row_in_a_gap_keeps_the_rows_after_it(credulous, after):
    _, g, t, X = monthly(20, 48)
    new = (t >= 36) & ((g > 0) | (t >= 48 - after))
    model = credulous.update(X[new], 100.0 + 10 * g[new] + 50 * (g[new] == 0))
    before, found = (m.forecast(1)[:1] for m in (model, model.update(X[36:37], [100.0])))
    assert found["t"][0] == MONTHS[48]
    assert found["prediction"][0] == pytest.approx(before["prediction"][0], abs=5)


@pytest.mark.parametrize(("task", "count"), [(3, 1), (3, 6), (99, 1)])
def test_dates_typed_far_ahead_do_not_stick(steady, task, count):
    typed = pd.DataFrame({"g": task, "t": pd.date_range("2203-01", periods=count, freq="MS")})
    model = steady.update(typed, [130.0] * count)
    with pytest.warns(lrl.LrlWarning, match=f"'{task}'.*2203"):
        assert (model.forecast(1)["t"] == MONTHS[36]).all()
    rows = pd.DataFrame({"g": task, "t": MONTHS[36:39]})
    with pytest.warns(lrl.LrlWarning, match=f"'{task}'.*2203"):
        found = model.update(rows, [140.0, 141, 142]).forecast(1).set_index("g").loc[task]
    clean = steady.update(rows, [140.0, 141, 142]).forecast(1).set_index("g").loc[task]
    assert found["t"] == clean["t"] == MONTHS[39]
    assert found["prediction"] == pytest.approx(clean["prediction"], abs=1)


def test_a_date_typed_far_back_brings_no_season():
    days, (g, t) = pd.date_range("2024-01-01", periods=60), grid(5, 60)
    X = pd.DataFrame({"g": g, "t": days[t]})
    X.loc[7, "t"] = pd.Timestamp("1900-01-01")
    assert fitted(X, np.random.default_rng(0).normal(size=300)).choice_.seasons == ("week",)


@pytest.mark.slow
def test_a_stream_of_one_month_at_a_time_learns_its_calendar():
    rng, g, t, X = monthly(150)
    truth = 50 + 5 * rng.normal(size=150)[g] + 4 * rng.normal(size=12)[t % 12]
    y, model = truth + rng.normal(size=len(g)), lrl.MetaRegressor("g", time="t")
    for month in range(36):
        model.partial_fit(X[t == month], y[t == month])
    found = model.forecast(12)
    assert found["t"].tolist() == X["t"][t >= 36].tolist()
    assert rmse(found["prediction"], truth[t >= 36]) < 0.5


def test_a_model_says_when_its_rows_have_outgrown_its_calendar(tmp_path):
    rng, g, t, X = monthly(10, 36)
    y = 100 + g + rng.normal(size=len(g))
    lrl.save(fitted(X[t < 1], y[t < 1]), tmp_path / "one")
    with pytest.raises(lrl.InputError, match="had one time"):
        lrl.load(tmp_path / "one").forecast(3)
    lrl.save(fitted(X[t < 12], y[t < 12]), tmp_path / "year")
    model = lrl.load(tmp_path / "year").update(X[t == 12], y[t == 12])
    assert len(model.forecast(1)) == 10
    with pytest.warns(lrl.LrlWarning, match="fit again on the whole history"):
        model.partial_fit(X[t > 12], y[t > 12])
    with pytest.warns(lrl.LrlWarning, match="fit again on the whole history"):
        model.forecast(1)


def test_a_late_batch_from_before_a_weekend_keeps_mondays_rows():
    hours = pd.date_range("2024-01-01 09:00", periods=8 * 15 + 1, freq="bh")
    g, t = grid(6, len(hours))
    X, y = pd.DataFrame({"g": g, "t": hours[t]}), 100 + np.random.default_rng(0).normal(size=len(g))
    model = fitted(X[t < 119], y[t < 119])
    for rows in ((t == 120) & (g == 0), (t == 120) & (g > 0), t == 119):
        model = model.update(X[rows], y[rows])
        assert model.forecast(1)["t"][0] == pd.Timestamp("2024-01-22 10:00")


def test_series_that_have_ended_do_not_hold_back_the_present():
    rng, g, t, X = monthly(20, 36)
    kept = (t < 17) | (g < 4)
    model = fitted(X[kept], 100 + rng.normal(size=kept.sum())).update(
        {"g": 99, "t": MONTHS[35]}, 100
    )
    assert model.forecast(1)["t"].iloc[-1] == MONTHS[36]


@pytest.mark.parametrize("loss", [None, "poisson"])
@pytest.mark.thorough
def test_a_series_that_has_just_been_launched_keeps_its_size_and_its_interval(loss):
    rng, g, t, X = monthly(30, 24)
    y = rng.poisson(50 * np.exp(0.2 * rng.normal(size=len(g))) * ((g % 3 > 0) | (t >= 20)))
    model, without = fitted(X, y, loss=loss), fitted(X[y > 0], y[y > 0], loss=loss)
    found = model.forecast(12, interval=0.9)
    assert found["prediction"].between(30, 80).all()
    assert_allclose(found["upper"], without.forecast(12, interval=0.9)["upper"], rtol=0.1)
    assert_allclose(model.adapt(X, y).forecast(12)["prediction"], found["prediction"], rtol=1e-3)


@pytest.mark.thorough
def test_a_count_that_comes_back_from_a_closure_keeps_an_interval():
    rng, g, t, X = monthly(20, 36)
    y = rng.poisson(50 * ((g > 0) | (t < 20) | (t >= 32)))
    found = fitted(X, y, loss="poisson").forecast(24, interval=0.9)[:24]
    assert found["prediction"].between(20, 150).all()
    assert (found["upper"] > 1.2 * found["prediction"]).all()
