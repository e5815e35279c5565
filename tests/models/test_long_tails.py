"""A feature with a long tail cannot blow up a mean whose effects multiply."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import lrl
from tests.models.mixed import rmse

# Each tail's values, the log of what they multiply the mean by, and the name that they get.
TAILS = {
    "power": (lambda rng: rng.lognormal(0, 1.5, 3000), lambda x: np.log(x) / 2, "log(size)"),
    "no effect": (lambda rng: rng.pareto(0.8, 3000), lambda x: 0 * x, "log(size)"),
    "zeros": (
        lambda rng: np.floor(rng.lognormal(1, 2, 3000)),
        lambda x: np.log1p(x) / 3,
        "log(size + 1)",
    ),
    "signs": (
        lambda rng: rng.standard_cauchy(3000),
        lambda x: np.arcsinh(x) / 4,
        "asinh(size / 1)",
    ),
}


def table(values, effect, is_count=True):
    rng, g = np.random.default_rng(0), np.arange(3000) % 60
    size = values(rng)
    mean = np.exp(1 + 0.3 * rng.normal(size=60)[g] + effect(size))
    y = rng.poisson(mean) if is_count else mean * rng.lognormal(-0.045, 0.3, 3000)
    return pd.DataFrame({"g": g, "size": size}), y, mean


@pytest.mark.parametrize("tail", TAILS)
@pytest.mark.parametrize("loss", ["poisson", "lognormal"])
def test_it_counts_by_its_logarithm_and_is_named_so(tail, loss, tmp_path):
    *planted, name = TAILS[tail]
    X, y, mean = table(*planted, loss == "poisson")
    lrl.save(lrl.MetaRegressor("g", loss=loss).fit(X[:1500], y[:1500]), tmp_path / "model")
    model = lrl.load(tmp_path / "model")
    found = model.predict(X)
    assert rmse(np.log(found), np.log(mean)) < 0.15
    assert name in model.coefficients().columns
    assert name in model.summary().effects["term"].tolist()
    for rows in (X[:1].to_numpy(), X[:1].to_dict("records")):
        assert_allclose(model.predict(rows), found[:1])
    assert model.predict(X.assign(size=0)).max() < 2 * mean.max()


@pytest.mark.thorough
def test_the_effect_of_a_logarithm_is_the_power_also_with_holes():
    X, y, _ = table(*TAILS["power"][:2])
    X.loc[::40, "size"] = np.nan
    model = lrl.MetaRegressor("g", loss="poisson").fit(X, y)
    assert model.mean_coefficients()["log(size)"][0] == pytest.approx(0.5, abs=0.03)
    assert_allclose(model.adapt(X, y).predict(X), model.predict(X), rtol=0.01)


def test_a_linear_effect_stays_linear_within_the_range_that_was_seen():
    X, y, _ = table(lambda rng: rng.lognormal(0, 1, 3000), lambda x: x / 10)
    model, top = lrl.MetaRegressor("g", loss="poisson").fit(X, y), X["size"].max()
    name, effect = model.summary().effects.iloc[1, :2]
    assert name.startswith("clip(size, ")
    assert effect == pytest.approx(0.1, abs=0.01)
    assert_allclose(model.predict(X.assign(size=1e4)), model.predict(X.assign(size=top)))


@pytest.mark.thorough
def test_a_plain_fit_and_a_short_tail_stay_as_they_are():
    X, y, _ = table(*TAILS["power"][:2])
    assert lrl.MetaRegressor("g", loss="squared").fit(X, y).encoder_.names == ["size"]
    X, y, _ = table(lambda rng: rng.normal(size=3000), lambda x: x / 3)
    assert lrl.MetaRegressor("g", loss="poisson").fit(X, y).encoder_.names == ["size"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments", [{"trees": True}, {"time": "t"}, {"trees": True, "loss": "poisson"}], ids=str
)
def test_so_it_does_with_trees_or_time_and_under_a_scale_that_was_chosen(arguments):
    X, y, mean = table(*TAILS["power"][:2], "loss" in arguments)
    X["t"] = X.index // 60
    model = lrl.MetaRegressor("g", **arguments).fit(X[:2400], y[:2400])
    assert rmse(np.log(model.predict(X[2400:])), np.log(mean[2400:])) < 0.15


@pytest.mark.parametrize("spread", [1.0, 1.3])
@pytest.mark.thorough
def test_a_small_sample_that_shows_little_of_the_tail_is_safe_too(spread):
    for seed in range(8, 16):
        rng = np.random.default_rng(seed)
        X = pd.DataFrame({"g": np.arange(3000) % 20, "size": rng.lognormal(0, spread, 3000)})
        y = rng.poisson(2 * X["size"] ** 0.5)
        assert (
            lrl.MetaRegressor("g", loss="poisson").fit(X[:100], y[:100]).predict(X).max()
            < 3 * y.max()
        )


def test_further_rows_widen_the_range_of_a_clip():
    X, y, mean = table(lambda rng: rng.lognormal(0, 1, 3000), lambda x: x / 10)
    first, model = X["size"] < 12, lrl.MetaRegressor("g", loss="poisson")
    model.partial_fit(X[first][:1000], y[first][:1000]).partial_fit(X[1000:], y[1000:])
    assert_allclose(np.mean(model.predict(X[~first]) / mean[~first]), 1, atol=0.15)
