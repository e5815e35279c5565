"""Targets that are 0 more often than their sizes explain get two parts."""

import copy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import lrl
from lrl.losses.positive_count import PositiveCount
from tests.models.mixed import rmse
from tests.models.targets import estimator, planted
from tests.models.test_series import fitted, grid

DRAW = planted("counts with zeros", 80)
X, Y = DRAW(20)


@pytest.fixture(scope="module")
def model():
    return estimator("counts with zeros").fit(X, Y)


def test_the_parts_have_the_planted_effects_and_say_what_they_are(model):
    summary = model.summary()
    assert model.choice_.two_parts
    assert_allclose(summary.effects["estimate"], [1.5, 0.4], atol=0.15)
    assert "where it is above 0" in summary.title
    assert "whether it is above 0" in str(summary)
    assert model.mean_coefficients()["(part)"][0] == "size above 0"
    odds = np.mean(Y > 0) / np.mean(Y == 0)
    assert summary.zeros.effects["estimate"][0] == pytest.approx(np.log(odds), abs=0.1)


@pytest.mark.slow
def test_evaluate_and_the_report_take_two_parts(model):
    found = lrl.evaluate(estimator("counts with zeros"), X, Y, shots=[8])
    assert found.error["shared"] < found.error["alone"]
    assert found.coverage > 0.88
    assert "where it is above 0" in lrl.report.html(model, found)


@pytest.mark.parametrize(
    ("loss", "target"),
    [
        ("poisson", lambda rng, s, n: rng.poisson(np.exp(s - 0.5))),
        ("poisson", lambda rng, s, n: rng.poisson(rng.gamma(0.5, 2 * np.exp(s)))),
        (None, lambda rng, s, n: rng.poisson(np.exp(s / 3))),
        (None, lambda rng, s, n: 1.0 * (s > 0)),
        (None, lambda rng, s, n: np.rint(s + rng.normal(size=len(s)))),
        ("squared", lambda rng, s, n: np.exp(s) * (rng.random(len(s)) < 0.5)),
    ],
    ids=["rare counts", "overdispersed", "plain counts", "0 or 1", "either sign", "asked for"],
)
def test_zeros_that_need_no_part_get_none(loss, target):
    model = lrl.MetaRegressor("g", loss=loss).fit(*planted(({}, target), 100)(15))
    assert not model.choice_.two_parts
    assert model.summary().zeros is None


@pytest.mark.parametrize("arguments", [{}, {"time": "t"}, {"loss": "lognormal"}], ids=str)
def test_a_flag_that_decides_the_zeros_is_learned(arguments):
    rng, (g, t) = np.random.default_rng(0), grid(30, 60)
    size, is_open = np.geomspace(100, 5000, 30)[g], rng.random(1800) < 0.85
    X, y = (
        pd.DataFrame({"g": g, "t": t, "open": is_open}),
        is_open * size * rng.lognormal(0, 0.1, 1800),
    )
    model, later = lrl.MetaRegressor("g", **arguments).fit(X[t < 50], y[t < 50]), t >= 50
    shut, busy = later & ~is_open, later & is_open
    assert (model.predict(X[shut]) < 0.01 * size[shut]).all()
    assert not np.any(model.predict_interval(X[shut]))
    assert rmse(model.predict(X[busy]) / size[busy], 1) < 0.04
    assert (model.predict_interval(X[busy])[0] > 0.7 * size[busy]).all()


@pytest.mark.slow
def test_intermittent_demand_of_mixed_sizes_has_its_total():
    rng, (g, t) = np.random.default_rng(0), grid(200, 48)
    size = np.geomspace(1, 30, 200)[g]
    y = (rng.random(len(g)) < 0.25) * (1 + rng.poisson(size))
    X, past = pd.DataFrame({"g": g, "t": t}), t < 42
    found = fitted(X[past], y[past]).forecast(6, 0.9, total_by="g")
    assert found["prediction"].sum() == pytest.approx(0.25 * (1 + size[~past]).sum(), rel=0.07)
    assert np.mean(y[~past].reshape(200, 6).sum(axis=1) <= found["upper"]) > 0.9


def test_the_mean_stays_proportional_to_an_exposure():
    rng, (g, _) = np.random.default_rng(0), grid(60, 60)
    hours = np.exp(rng.uniform(-2, 2, 3600))
    y = rng.poisson(2 * hours) * (rng.random(3600) < 0.6)
    model = lrl.MetaRegressor("g", loss="poisson", exposure="hours").fit(
        pd.DataFrame({"g": g, "hours": hours}), y
    )
    asked = np.array([0, 0.01, 0.5, 5, 500])
    assert_allclose(model.predict(pd.DataFrame({"g": -1, "hours": asked})), 1.2 * asked, rtol=0.15)


def test_both_parts_go_on_learning_and_are_saved(model, tmp_path):
    new, y = DRAW(12, new=True)
    first = np.arange(len(y)) % 12 < 5
    lrl.save(model.update(new[first], y[first]), tmp_path / "model")
    updated, whole = (
        lrl.load(tmp_path / "model").update(new[~first], y[~first]),
        model.adapt(new, y),
    )
    assert rmse(np.log(updated.predict(new)), np.log(whole.predict(new))) < 0.03
    assert np.array_equal(updated.sample_y(X, 3), model.sample_y(X, 3))
    streamed = copy.deepcopy(model).partial_fit(new, y)
    assert rmse(np.log(streamed.predict(new)), np.log(whole.predict(new))) < 0.15


def test_a_group_of_only_zeros_is_known_and_forgets_its_sizes(model):
    rows = pd.DataFrame({"g": [0] * 20 + [-1] * 20, "x": 0.0})
    adapted = model.adapt(rows, np.zeros(40))
    assert adapted.knows(rows).all()
    assert adapted.n_tasks_ == 81
    assert np.ptp(adapted.predict(rows)) < 1e-9
    assert adapted.predict(rows)[0] < model.predict(rows)[-1]


@pytest.mark.thorough
def test_a_new_level_that_comes_with_only_zeros_is_known_to_both_parts():
    items = X.assign(item=X.index % 7)
    model = estimator("counts with zeros", factors=["item"]).fit(items, Y)
    row = {"g": 0, "x": 0.0, "item": 99}
    assert model.update([row] * 5, np.zeros(5)).predict(row) < model.predict(row)


@pytest.mark.slow
def test_a_young_stream_finds_the_two_parts():
    draw = planted("amounts with zeros", 100)
    (X, y), model = draw(12), estimator("amounts with zeros")
    for rows in np.split(np.arange(1200), 10):
        model.partial_fit(X.iloc[rows], y[rows])
    assert model.choice_.two_parts
    assert model.predict(X).sum() == pytest.approx(y.sum(), rel=0.1)


@pytest.mark.parametrize("size", [1.0, 3.0, 1e15])
def test_the_loss_of_a_positive_count_is_its_likelihood(size):
    loss, scores = PositiveCount(size), np.linspace(-8, 5, 27)
    means = np.exp(scores)
    count = stats.poisson(means) if size > 1e9 else stats.nbinom(size, size / (size + means))
    for y in (1.0, 2.0, 30.0):
        value, slope, bend = (
            np.array([[getattr(loss, name)(a + h, y) for a in scores] for h in (0, -1e-5, 1e-5)])
            for name in ("value", "derivative", "curvature")
        )
        assert np.ptp(value[0] + count.logpmf(y) - count.logsf(0)) < 1e-6
        assert_allclose(slope[0], (value[2] - value[1]) / 2e-5, atol=1e-5, rtol=1e-6)
        assert_allclose(bend[0], (slope[2] - slope[1]) / 2e-5, atol=1e-5, rtol=1e-6)
        duals = [a * b - loss.conjugate(b, y) for a, b in zip(scores, slope[0], strict=True)]
        assert_allclose(duals, value[0], atol=1e-6)
