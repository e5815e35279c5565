"""Gross errors are set aside, and nothing else is."""

import copy
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import lrl
from tests.models.families import counts
from tests.models.mixed import rmse
from tests.models.targets import estimator, planted
from tests.models.test_series import fitted, grid


def aside():
    return pytest.warns(lrl.LrlWarning, match="set aside")


def walks(groups=30, times=48, seed=0):
    rng, (g, t) = np.random.default_rng(seed), grid(groups, times)
    steps = 0.02 * rng.normal(size=(groups, times)).cumsum(axis=1).ravel()
    y = np.geomspace(10, 1e5, groups)[g] * np.exp(steps + 0.03 * rng.normal(size=len(g)))
    return pd.DataFrame({"g": g, "t": t}), y


@pytest.fixture(scope="module")
def series():
    X, y = walks()
    past = X["t"] < 40
    return fitted(X[past], y[past]), X[~past], y[~past]


@pytest.fixture(scope="module")
def ratings():
    X, y = planted(
        ({}, lambda rng, s, n: np.clip(np.rint(3.5 + s + rng.normal(size=len(s))), 1, 6))
    )(8)
    return lrl.MetaRegressor("g").fit(X, y), X, y


@pytest.mark.parametrize(
    ("kind", "wrong"),
    [
        ("squared", [999.0]),
        ("squared", [-9999.0, 1e12, 300.0]),
        ("squared", [9.97e36]),
        ("squared", list(np.geomspace(200, 1e5, 20))),
        ("lognormal", [1e9, 1e-7]),
        ("poisson", [99_999]),
        ("amounts with zeros", [1e8]),
    ],
    ids=str,
)
@pytest.mark.thorough
def test_a_fit_is_that_of_the_other_rows(kind, wrong):
    X, y = planted(kind, 100)(10)
    rows = np.flatnonzero(y)[::31][: len(wrong)]
    y, clean = y.copy(), estimator(kind).fit(X.drop(index=rows), np.delete(y, rows))
    y[rows] = wrong
    with aside():
        model = estimator(kind).fit(X, y)
    assert model.outliers_.sort_values("row").to_dict("list") == {
        "row": list(rows),
        "g": list(X["g"][rows]),
        "target": pytest.approx(wrong),
    }
    assert rmse(model.predict(X), clean.predict(X)) < 0.03 * clean.predict(X).std()
    assert rmse(model.predict(X, True)[1] / clean.predict(X, True)[1], 1) < 0.04


@pytest.mark.parametrize("rows", [1, 2, 3])
def test_groups_of_very_few_rows_are_screened_too(rows):
    X, y = planted("squared", 300)(rows)
    y[7] = 5000
    with aside():
        assert estimator("squared").fit(X, y).outliers_["row"].tolist() == [7]


@pytest.mark.parametrize(
    ("times", "factor"), [([0], 100), ([20], 10), ([20], -1), ([20, 21, 22], 100), ([39], 10)]
)
@pytest.mark.thorough
def test_a_slip_in_a_small_series_moves_no_forecast(series, times, factor):
    (clean, *_), (X, y) = series, walks()
    is_wrong, past = (X["g"] == 2) & X["t"].isin(times), X["t"] < 40
    with aside():
        model = fitted(X[past], np.where(is_wrong, factor * y, y)[past])
    assert model.outliers_[["g", "t"]].to_numpy().tolist() == [[2, t] for t in times]
    found, expected = (own.forecast(3, 0.9) for own in (model, clean))
    assert_allclose(found, expected, rtol=0.04)


@pytest.mark.parametrize(
    "noise",
    [
        lambda rng, n: rng.lognormal(0, 2, n),
        lambda rng, n: rng.pareto(2, n),
        lambda rng, n: rng.gamma(0.1, 1, n),
        lambda rng, n: rng.standard_t(2, n),
        lambda rng, n: 1 + 30 * (rng.random(n) < 0.05) + rng.random(n),
    ],
    ids=["lognormal", "Pareto", "gamma", "Student", "lumpy"],
)
@pytest.mark.thorough
def test_skew_counts_in_the_mean(noise):
    for seed in range(4):
        rng, (g, _) = np.random.default_rng(seed), grid(100, 20)
        X, y = pd.DataFrame({"g": g}), noise(rng, 2000)
        model = lrl.MetaRegressor("g").fit(X, y)
        assert model.predict(X).sum() == pytest.approx(y.sum(), abs=0.02 * np.abs(y).sum())
        assert not len(model.update(X[::20], noise(rng, 100)).outliers_)


@pytest.mark.parametrize("cause", ["flag", "level", "feature", "time", "season", "habit"])
@pytest.mark.thorough
def test_a_far_target_that_something_explains_is_kept(cause):
    rng, (g, t) = np.random.default_rng(0), grid(40, 50)
    x, item = rng.normal(size=2000), rng.integers(200, size=2000)
    is_hit = {
        "flag": rng.random(2000) < 0.002,
        "level": item == 7,
        "feature": x > 2.6,
        "time": (t == 30) & (g % 3 == 0),
        "season": (g == 3) & (t % 12 == 5),
        "habit": (g == 3) & (rng.random(2000) < 0.2),
    }[cause]
    X = pd.DataFrame({"g": g, "t": t, "x": x, "item": item, "flag": is_hit & (cause == "flag")})
    timed = {"time": "t", "season": 12} if cause in ("time", "season") else {}
    y = 10 + rng.normal(size=2000) + is_hit * rng.uniform(100, 300, 2000)
    assert not len(
        lrl.MetaRegressor("g", factors=["item"], loss="squared", **timed).fit(X, y).outliers_
    )


@pytest.mark.parametrize("call", ["update", "partial_fit", "adapt"])
@pytest.mark.parametrize("count", [1, 2, 4, 8])
@pytest.mark.parametrize("group", [0, -1])
def test_a_later_slip_is_as_if_it_had_not_come(ratings, call, count, group):
    model, X, y = ratings
    rows, wrong = X[:count].assign(g=group), np.append(600, y[1:count])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "adapt replaces")
        expected = getattr(copy.deepcopy(model), call)(rows[1:], y[1:count]) if count > 1 else model
        with aside():
            found = getattr(copy.deepcopy(model), call)(rows, wrong)
    assert found.outliers_.to_numpy().tolist() == [[0, group, 600]]
    assert_allclose(found.predict(rows), expected.predict(rows))


@pytest.mark.parametrize("step", [1, 4, 8])
@pytest.mark.parametrize("factor", [0.01, 30])
def test_a_lasting_change_is_followed(series, step, factor, tmp_path):
    model, X, y = series
    rows, y = X[X["g"] == 5], factor * y[X["g"] == 5]
    past, before = walks()
    is_own = (past["g"] == 5) & (past["t"] < 40)
    expected = model.adapt(pd.concat([past[is_own], rows]), np.append(before[is_own], y)).forecast(
        1
    )
    for first in range(0, 8, step):
        with warnings.catch_warnings(action="ignore", category=lrl.LrlWarning):
            lrl.save(
                model.update(rows[first : first + step], y[first : first + step]),
                tmp_path / "model",
            )
        model = lrl.load(tmp_path / "model")
    assert not len(model.outliers_)
    assert_allclose(model.forecast(1), expected, rtol=1e-6)
    assert model.forecast(1)["prediction"][5] == pytest.approx(y[-1], rel=0.25)


def test_a_spike_in_an_update_stays_aside_and_its_period_is_over(series):
    model, X, y = series
    first, second = (X["t"] == 40), (X["t"] == 41)
    with aside():
        found = model.update(X[first], y[first] * np.where(X["g"][first] == 4, 100, 1))
    assert (found.forecast(1)["t"] == 41).all()
    is_fine = first & (X["g"] != 4)
    found, expected = (
        m.update(X[second], y[second]) for m in (found, model.update(X[is_fine], y[is_fine]))
    )
    assert_allclose(found.forecast(2, 0.9), expected.forecast(2, 0.9))
    assert found.outliers_[["row", "g", "t"]].to_numpy().tolist() == [[4, 4, 40]]


def test_what_befalls_all_series_at_once_counts_at_once(series):
    model, X, y = series
    assert not len(model.update(X[X["t"] == 40], 20 * y[X["t"] == 40]).outliers_)


def test_a_new_group_far_above_all_others_counts(ratings):
    rows = ratings[1][:2].assign(g=-1)
    assert ratings[0].adapt(rows, [600, 610]).predict(rows).min() > 100


def test_they_can_be_kept_and_are_listed_in_the_summary(ratings):
    _, X, y = ratings
    y = np.where(X.index == 11, 600, y)
    kept = lrl.MetaRegressor("g", keep_outliers=True).fit(X, y)
    assert kept.predict(X).mean() == pytest.approx(y.mean(), rel=0.01)
    assert not len(kept.update(X[:1], [1e6]).outliers_)
    with pytest.warns(lrl.LrlWarning, match=r"The target 600 in row 11 .*keep_outliers"):
        model = lrl.MetaRegressor("g").fit(X, y)
    assert "Set aside:\n row  g  target\n 11   1     600" in str(model.summary())
    assert not len(model.adapt(X[8:16], np.full(8, 3)).outliers_)


@pytest.mark.parametrize("cause", ["two flags", "some groups", "two numbers"])
def test_far_targets_that_crowd_at_one_end_of_a_feature_are_kept(cause):
    rng, (g, _) = np.random.default_rng(0), grid(60, 40)
    a, b = rng.random((2, 2400))
    X = (
        pd.DataFrame({"g": g, "a": a, "b": b})
        if cause == "two numbers"
        else pd.DataFrame({"g": g, "a": a < 0.12, "b": b < 0.12})
    )
    y = (
        10
        + rng.normal(size=2400)
        + 40 * ((a < 0.12) & (g < 6 if cause == "some groups" else b < 0.12))
    )
    model = lrl.MetaRegressor("g").fit(X, y)
    assert not len(model.update(X[::7], y[::7]).outliers_)


@pytest.mark.parametrize("hit", [1, 4])
def test_a_peak_that_comes_back_each_year_is_learned(hit):
    rng, (g, t) = np.random.default_rng(0), grid(30, 59)
    y = (
        np.geomspace(20, 500, 30)[g]
        * np.where((t % 12 == 11) & (g < hit), 6, 1)
        * rng.lognormal(0, 0.08, len(g))
    )
    X = pd.DataFrame({"g": g, "t": t})
    with warnings.catch_warnings(action="ignore", category=lrl.LrlWarning):
        model = fitted(X[t < 20], y[t < 20], season=12)
        for now in range(20, 59):
            model = model.update(X[t == now], y[t == now])
    assert len(model.outliers_) == (hit == 1)
    assert model.forecast(1)["prediction"][0] > 2.5 * 20


@pytest.mark.thorough
def test_zeros_between_them_do_not_end_a_run():
    rng, (g, t) = np.random.default_rng(0), grid(40, 40)
    model = fitted(
        pd.DataFrame({"g": g, "t": t}), (rng.random(1600) < 0.4) * rng.lognormal(2, 0.2, 1600)
    )
    with warnings.catch_warnings(action="ignore", category=lrl.LrlWarning):
        for now in range(40, 52):
            model = model.update({"g": 5, "t": now}, 220 * (now % 2))
    assert not len(model.outliers_)
    assert model.forecast(1)["prediction"][5] > 50


@pytest.mark.parametrize("loss", [None, "poisson"])
@pytest.mark.parametrize("seed", range(3))
def test_a_slip_among_rare_events_is_found(loss, seed):
    X, y = pd.DataFrame({"g": grid(100, 30)[0]}), np.random.default_rng(seed).poisson(0.03, 3000)
    y[5] = 9999
    with aside():
        model = lrl.MetaRegressor("g", loss=loss).fit(X, y)
    assert not model.update({"g": 1}, 3).outliers_["row"].tolist()[1:]
    with aside():
        assert model.update({"g": 1}, 9999).predict(X).max() < 0.2


def test_a_very_small_fit_has_a_fence_too():
    X, y = planted("squared", 6)(3)
    with aside():
        assert estimator("squared").fit(X, y).update(X[:1], [9999]).predict(X).max() < 20


@pytest.mark.parametrize("where", ["anywhere", "one group"])
@pytest.mark.parametrize("time", [None, "t"])
def test_a_code_for_no_value_is_found_however_often_it_comes(where, time):
    rng, (g, t) = np.random.default_rng(0), grid(50, 30)
    is_code = rng.random(1500) < 0.1 if where == "anywhere" else (g == 3) & (t > 5) & (t < 20)
    y = np.where(is_code, -9999, 20 + rng.normal(size=1500))
    with aside():
        model = lrl.MetaRegressor("g", time=time).fit(pd.DataFrame({"g": g, "t": t}), y)
    assert sorted(model.outliers_["row"]) == np.flatnonzero(is_code).tolist()


def test_a_fixed_fee_that_a_flag_decides_is_no_code():
    rng, (g, _) = np.random.default_rng(0), grid(50, 30)
    is_late = rng.random(1500) < 0.05
    y = np.where(is_late, 500, 20 + rng.normal(size=1500))
    assert not len(lrl.MetaRegressor("g").fit(pd.DataFrame({"g": g, "late": is_late}), y).outliers_)


def test_a_row_of_a_tally_counts_as_many():
    rng, (g, t) = np.random.default_rng(0), grid(100, 20)
    y, counts = 5 + rng.normal(size=2000) + 95 * ((t == 0) & (g < 20)), np.where(t == 0, 500, 1)
    assert not len(
        lrl.MetaRegressor("g", weights="counts").fit(pd.DataFrame({"g": g}), y, counts).outliers_
    )


def test_a_few_events_in_a_short_exposure_are_none():
    X, y, _ = counts(28, seed=410)(6)
    model = lrl.MetaRegressor("group", loss="poisson", exposure="days")
    assert not len(model.fit(X, y).outliers_)


def test_a_large_count_whose_effects_multiply_is_none():
    rng, g = np.random.default_rng(0), np.arange(300) % 50
    X = pd.DataFrame({"g": g, "a": rng.uniform(-1, 1, 300), "b": rng.uniform(-1, 1, 300)})
    X.loc[0, ["a", "b"]] = 4.0
    y = rng.poisson(np.exp(3 + 0.5 * rng.normal(size=50)[g] + 0.5 * X["a"] + 0.5 * X["b"]))
    assert not len(lrl.MetaRegressor("g", loss="poisson").fit(X, y).outliers_)
