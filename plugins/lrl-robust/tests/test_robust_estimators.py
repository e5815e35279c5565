import numpy as np
import polars as pl
import pytest

import lrl


@pytest.mark.parametrize("tau", [0.2, 0.8])
def test_a_saved_quantile_model_keeps_its_share_below_it(tau, tmp_path):
    old, later = (pl.DataFrame(lrl.datasets.stores(30, rows=60, seed=seed)) for seed in (0, 1))
    loss = lrl.component("loss", "quantile", level=tau)
    model = lrl.MetaRegressor("store", loss=loss).fit(old.drop("sales"), old["sales"])
    lrl.save(model, tmp_path / "model")
    predicted = lrl.load(tmp_path / "model").predict(later)
    assert np.mean(later["sales"].to_numpy() < predicted) == pytest.approx(tau, abs=0.06)


@pytest.mark.parametrize("loss", ["huber", "quantile"])
def test_a_factor_is_fitted_under_the_loss_and_so_resists_outliers(loss):
    rng, user = np.random.default_rng(0), np.repeat(np.arange(150), 12)
    item, x = rng.integers(0, 60, len(user)), rng.normal(size=len(user))
    truth = rng.normal(size=150)[user] + rng.normal(size=60)[item] + x
    y = truth + rng.normal(size=len(user)) * np.where(rng.random(len(user)) < 0.05, 10, 0.3)
    X = pl.DataFrame({"user": user, "item": item, "x": x})
    models = (lrl.MetaRegressor("user", factors=["item"], loss=name) for name in (loss, "squared"))
    robust, squared = (np.std(model.fit(X, y).predict(X) - truth) for model in models)
    assert robust < 0.7 * squared


@pytest.mark.parametrize("loss", ["huber", "quantile"])
def test_trees_are_boosted_under_the_loss_and_so_resist_outliers(loss):
    rng, user = np.random.default_rng(0), np.repeat(np.arange(150), 12)
    x = rng.normal(size=len(user))
    truth = rng.normal(size=150)[user] + 2 * np.sin(2 * x)
    y = truth + rng.normal(size=len(user)) * np.where(rng.random(len(user)) < 0.05, 10, 0.3)
    X = pl.DataFrame({"user": user, "x": x})
    models = (lrl.MetaRegressor("user", loss=name, trees=True) for name in (loss, "squared"))
    robust, squared = (np.std(model.fit(X, y).predict(X) - truth) for model in models)
    assert robust < min(0.4, 0.7 * squared)
