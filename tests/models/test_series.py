"""With nothing set, series of any size, season and history are forecast as planners expect."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import lrl
from tests.models.mixed import rmse


def grid(groups, times):
    return np.divmod(np.arange(groups * times), times)


def fitted(X, y, **arguments):
    return lrl.MetaRegressor("g", time="t", **arguments).fit(X, y)


def shops(seed=0, signs=False):
    """Return series of sizes 1 to 100,000, in which a deal adds 30%, and their sizes."""
    rng, (g, t) = np.random.default_rng(seed), grid(40, 40)
    size, deal = np.logspace(0, 5, 40)[g], 1 * (rng.random(len(g)) < 0.25)
    moves = 0.03 * rng.normal(size=(40, 40)).cumsum(axis=1).ravel() + 0.05 * rng.normal(size=len(g))
    y = size * (
        0.3 * deal + 0.2 * (g % 3 - 1) + moves if signs else (1 + 0.3 * deal) * np.exp(moves)
    )
    return pd.DataFrame({"g": g, "t": t, "deal": deal}), y, size


@pytest.fixture(scope="module")
def sized():
    X, y, _ = shops()
    return fitted(X[X["t"] < 36], y[X["t"] < 36])


@pytest.mark.parametrize("signs", [False, True])
@pytest.mark.thorough
def test_small_series_do_not_feel_large_ones(sized, signs):
    X, y, size = shops(signs=signs)
    past, small = X["t"] < 36, (X["t"] >= 36) & (X["g"] < 14)
    model = fitted(X[past], y[past]) if signs else sized
    assert model.choice_.scale in (["relative"] if signs else ["log", "root"])
    # The true process errs by about 0.08 of a series' size.
    assert rmse(model.predict(X[small]) / size[small], y[small] / size[small]) < 0.12
    lower, upper = model.predict_interval(X[~past])
    assert np.mean((lower <= y[~past]) & (y[~past] <= upper)) == pytest.approx(0.9, abs=0.07)
    assert model.mean_coefficients()["(scale)"][0] == model.choice_.scale


@pytest.mark.parametrize("signs", [False, True])
@pytest.mark.thorough
def test_updates_end_where_all_rows_at_once_do_on_any_scale(signs, tmp_path):
    (X, y, _), new = shops(signs=signs), shops(1, signs)
    lrl.save(fitted(X, y), tmp_path / "model")
    first = model = lrl.load(tmp_path / "model")
    X, y = new[0].assign(g=new[0]["g"] + 100), new[1]
    for rows in (X["t"] < 1, X["t"].between(1, 4), X["t"].between(5, 29)):
        model = model.update(X[rows], y[rows])
    whole, later = first.adapt(X[X["t"] < 30], y[X["t"] < 30]), X[X["t"] >= 29]
    assert_allclose(model.predict(later, True), whole.predict(later, True), rtol=1e-6)


@pytest.mark.thorough
def test_a_target_that_was_never_negative_is_not_forecast_so():
    rng, (g, t) = np.random.default_rng(0), grid(30, 30)
    y = np.maximum(30 - t + 3 * rng.normal(size=900), 0)
    for loss in (None, "squared"):
        model = fitted(pd.DataFrame({"g": g, "t": t}), y, loss=loss)
        assert model.forecast(24, interval=0.99)[["prediction", "lower"]].to_numpy().min() >= 0
    owing = model.update([{"g": 0, "t": t} for t in (30, 31, 32)], [-20.0, -40, -60])
    assert owing.predict({"g": 0, "t": 33})[0] < -10


def test_a_new_series_borrows_its_season():
    rng, (g, t) = np.random.default_rng(0), grid(80, 48)
    X = pd.DataFrame({"g": g, "t": pd.period_range("2020-01", periods=48, freq="M")[t]})
    shape, strength = rng.normal(size=12), rng.normal(1, 0.5, 80)
    truth = 20 + rng.normal(size=80)[g] + 2 * strength[g] * shape[t % 12]
    y = truth + 0.3 * rng.normal(size=len(g))
    model, shots, asked = (
        fitted(X[g < 60], y[g < 60]),
        (g >= 60) & (t >= 30) & (t < 36),
        (g >= 60) & (t >= 36),
    )
    assert model.choice_.seasons == ("year",)
    # Six months show how strong the season is in a series, and so tell of the other six.
    typical = 20 + 2 * shape[t % 12]
    assert rmse(model.adapt(X[shots], y[shots]).predict(X[asked]), truth[asked]) < 0.35
    assert rmse(model.predict(X[asked]), typical[asked]) < 0.3


def test_each_series_moves_at_its_own_pace():
    rng, (g, t) = np.random.default_rng(0), grid(60, 62)
    walks = rng.normal(size=(60, 62)).cumsum(axis=1).ravel()
    truth = np.where(g % 2, walks, 0.0)
    y, X = (
        truth + np.where(g % 2, 0.1, 1.0) * rng.normal(size=len(g)),
        pd.DataFrame({"g": g, "t": t}),
    )
    found = fitted(X[t < 60], y[t < 60]).predict(X[t == 60])
    # The best forecast of a walk is its last value, and that of noise is its mean.
    assert rmse(found[1::2], y[t == 59][1::2]) < 0.2
    assert rmse(found[::2], 0) < 0.25


@pytest.mark.thorough
def test_a_past_step_stays_a_step_and_growth_goes_on():
    rng, (g, t) = np.random.default_rng(1), grid(50, 40)
    X, level = pd.DataFrame({"g": g, "t": t}), 100 + 5 * rng.normal(size=50)
    y, ahead = level[g] + rng.normal(size=2000), pd.DataFrame({"g": range(50), "t": 65})
    assert rmse(fitted(X, y - 50 * (t >= 20)).predict(ahead), level - 50) < 1
    assert rmse(fitted(X, y + t).predict(ahead.assign(t=45)), level + 45) < 1


@pytest.mark.parametrize("seed", range(3))
def test_wandering_counts_do_not_explode(seed):
    rng, (g, t) = np.random.default_rng(seed), grid(60, 40)
    level = 3 + 0.15 * rng.normal(size=(60, 40)).cumsum(axis=1)
    model = fitted(
        pd.DataFrame({"g": g, "t": t}), rng.poisson(np.exp(level.ravel())), loss="poisson"
    )
    ratios = model.predict(pd.DataFrame({"g": range(60), "t": 143})) / np.exp(
        level[:, -1] + 0.15**2 * 52
    )
    assert 0.25 < ratios.min() < ratios.max() < 3


def test_a_late_row_counts_nearly_as_if_it_had_come_in_time(sized):
    X, y, _ = shops()
    rows, late = (X["g"] == 7) & (X["t"] < 36), (X["g"] == 7) & (X["t"] == 33)
    y, ahead = np.where(late, 1.1 * y, y), X[(X["g"] == 7) & (X["t"] == 37)]
    X, ahead = X.assign(g=X["g"] + 100), ahead.assign(g=107)
    without = sized.adapt(X[rows & ~late], y[rows & ~late])
    found, expected = without.update(X[late], y[late]), sized.adapt(X[rows], y[rows])
    assert found.n_rows_ == expected.n_rows_
    before, after, whole = (model.predict(ahead)[0] for model in (without, found, expected))
    assert abs(after - whole) < 0.7 * abs(before - whole)


@pytest.mark.parametrize("stray", [56, 36_000])
def test_a_mistyped_date_does_not_hold_a_series_in_the_future(sized, stray):
    X, y, _ = shops()
    own = X["g"] == 20
    clean, model = sized, sized.update({"g": 20, "t": stray, "deal": 0}, y[own][35])
    first, *others = (own & (X["t"] == t) for t in (36, 37, 38))
    with pytest.warns(lrl.LrlWarning, match=f"'20', 't' leaps far ahead, to {stray}"):
        model = model.update(X[first], 1.5 * y[first])
    clean = clean.update(X[first], 1.5 * y[first])
    for rows in others:
        clean, model = (each.update(X[rows], 1.5 * y[rows]) for each in (clean, model))
    ahead = X[own & (X["t"] == 39)]
    assert clean.predict(ahead) > 1.2 * sized.predict(ahead)
    assert_allclose(model.predict(ahead, True), clean.predict(ahead, True), rtol=0.1)


def test_the_lognormal_mean_and_interval_have_their_closed_forms():
    rng, (g, _) = np.random.default_rng(0), grid(100, 60)
    x, level = rng.normal(size=6000), rng.normal(size=100)[g]
    X, y = pd.DataFrame({"g": g, "x": x}), np.exp(level + 0.5 * x + 0.6 * rng.normal(size=6000))
    model = lrl.MetaRegressor("g", loss="lognormal").fit(X, y)
    found = np.log([*model.predict(X, True), *model.predict_interval(X)]) - level - 0.5 * x
    expected = 0.18, 0.18 + np.log(np.expm1(0.36)) / 2, -1.645 * 0.6, 1.645 * 0.6
    assert_allclose(found.mean(axis=1), expected, atol=0.04)
    assert model.mean_coefficients()["x"][0] == pytest.approx(0.5, abs=0.03)
    assert "log of the target" in model.summary().title
    for learn, y, cause in ((model.update, 0.0, "not above 0"), (model.fit, -1.0, "negative")):
        with pytest.raises(lrl.InputError, match=f"row 2.* {cause}"):
            learn(X[:4], [1.0, 2.0, y, 3.0])


@pytest.mark.slow
def test_trees_choose_the_logarithm_where_effects_multiply():
    rng, (g, _) = np.random.default_rng(0), grid(60, 20)
    x, size = rng.normal(size=1200), np.logspace(0, 4, 60)[g]
    X, y = pd.DataFrame({"g": g, "x": x}), size * np.exp(0.5 * x + 0.1 * rng.normal(size=1200))
    model = lrl.MetaRegressor("g", trees=True, keep_outliers=True).fit(X, y)
    assert model.choice_.scale == "log"
    assert rmse(np.log(model.predict(X)), np.log(size) + 0.5 * x) < 0.05
    assert lrl.MetaRegressor("g", trees=True, loss="squared").fit(X, y).choice_.scale == "plain"
    # A 0 is no disaster for a large group, and a negative target is refused by its cause.
    row = {"g": 59, "x": 0.0}
    assert 0.8 < model.update(row, 0.0).predict(row)[0] / model.predict(row)[0] < 1
    with pytest.raises(lrl.InputError, match="negative, but the model is on the log scale"):
        model.update(row, -1.0)


def test_zeros_in_a_table_too_small_to_try_scales_on_stay_zeros():
    X, y = (
        pd.DataFrame({"g": np.arange(4).repeat(3)}),
        np.r_[0, 0, 0, 0, 300, 0, 500, 0, 200, 0, 0, 400],
    )
    model = lrl.MetaRegressor("g", trees=True).fit(X, y)
    assert model.predict(X).mean() == pytest.approx(y.mean(), rel=0.05)


def test_a_file_does_not_give_back_the_rows(tmp_path):
    rng, (g, t) = np.random.default_rng(0), grid(30, 40)
    X = pd.DataFrame({"g": g, "t": t, "salary": rng.normal(size=1200)})
    y = 0.2 * rng.normal(size=(30, 40)).cumsum(axis=1).ravel() + rng.normal(size=1200)
    nudged = y + 0.02 * (t == 5)
    model, paths = fitted(X, y), []
    for k, targets in enumerate((y, nudged)):
        lrl.save(model.adapt(X, targets), tmp_path / str(k))
        with np.load(tmp_path / str(k)) as file:
            by_row = [file[name] for name in file.files if np.shape(file[name])[:1] == (1200,)]
            paths.append(by_row[0][:, 0] + file["block0.coef"][0, g, -1])
    assert len(by_row) == 1
    assert np.abs(np.corrcoef(by_row[0].T, X["salary"])[-1, :-1]).max() < 0.1
    # Other rows give the same path, so the path cannot tell which they were.
    assert np.isclose(*paths, atol=1e-3).mean() > 0.9


def test_updates_end_where_all_rows_do_when_a_column_is_split():
    rng, (g, t) = np.random.default_rng(0), grid(200, 12)
    busy = rng.normal(size=200)[g]
    X = pd.DataFrame({"g": g, "t": t, "price": busy + rng.normal(size=2400)})
    y = 3 * busy - X["price"] + 0.3 * rng.normal(size=(200, 12)).cumsum(axis=1).ravel()
    model = fitted(X[t < 8], y[t < 8], loss="squared")
    assert model.choice_.split == ("price",)
    ahead, found = X.assign(t=t + 12), model.update(X[t >= 8], y[t >= 8])
    assert_allclose(found.predict(ahead, True), model.adapt(X, y).predict(ahead, True), atol=1e-8)


@pytest.mark.slow
def test_trees_learn_what_befell_a_brand_in_a_week_and_do_not_forecast_it(tmp_path):
    rng, (g, t) = np.random.default_rng(0), grid(160, 44)
    x, brand = rng.normal(size=len(g)), g % 4
    usual, runs = rng.normal(size=160)[g] + np.sin(2 * x), 0.5 * rng.normal(size=(4, 44))[brand, t]
    X = pd.DataFrame({"g": g, "t": t, "x": x, "brand": np.array(list("abcd"))[brand]})
    y, is_held = usual + runs + 0.2 * rng.normal(size=len(g)), rng.random(len(g)) < 0.1
    known, held, later = (t < 36) & ~is_held, (t < 36) & is_held, t >= 36
    lrl.save(fitted(X[known], y[known], trees=True), tmp_path / "model")
    model = lrl.load(tmp_path / "model")
    assert model.choice_.trees[-1].name == "periods"
    assert model.tree_columns(X[:1]).columns[-1] == "(tree periods)"
    assert rmse(model.predict(X[held]), (usual + runs)[held]) < 0.25
    assert rmse(model.predict(X[later]), usual[later]) < 0.3
    lower, upper = model.predict_interval(X[later])
    assert np.mean((lower <= y[later]) & (y[later] <= upper)) > 0.8
