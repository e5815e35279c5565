import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import GammaRegressor
from sklearn.metrics import mean_gamma_deviance

import lrl
from lrl.testing import checks


def amounts(rows, spread, unit=1.0, seed=0):
    """Eighty groups, whose amounts have a coefficient of variation of one half."""
    levels, rng = spread * np.random.default_rng(9).normal(size=80), np.random.default_rng(seed)
    group, x = np.repeat(np.arange(80), rows), rng.normal(size=80 * rows)
    mean = unit * np.exp(levels[group] + 0.6 * x)
    return pl.DataFrame({"group": group, "x": x}), rng.gamma(4, mean / 4), mean


@pytest.mark.parametrize("check", checks("loss", "gamma"), ids=str)
def test_conformance(check):
    check()


def test_groups_that_do_not_differ_get_the_effects_of_one_gamma_regression():
    X, y, _ = amounts(20, spread=0.0)
    found = lrl.MetaRegressor("group", loss="gamma").fit(X, y).mean_coefficients().row(0)
    pooled = GammaRegressor(alpha=0).fit(X.select("x").to_numpy(), y)
    assert found == pytest.approx([pooled.intercept_, *pooled.coef_], abs=0.01)


@pytest.mark.parametrize("unit", [1e-6, 1.0, 1e9])
def test_a_saved_model_predicts_means_and_covers_them_in_any_unit(unit, tmp_path):
    (X, y, _), (later, truth, mean) = amounts(8, 1.0, unit), amounts(50, 1.0, unit, seed=1)
    lrl.save(lrl.MetaRegressor("group", loss="gamma").fit(X, y), tmp_path / "model")
    model = lrl.load(tmp_path / "model")
    predicted, (lower, upper) = model.predict(later), model.predict_interval(later)
    assert mean_gamma_deviance(truth, predicted) < 1.2 * mean_gamma_deviance(truth, mean)
    assert np.mean(truth / predicted) == pytest.approx(1, abs=0.05)
    assert lower.min() > 0
    assert np.mean((lower < truth) & (truth < upper)) == pytest.approx(0.9, abs=0.025)


def test_a_target_of_zero_is_refused_by_its_row():
    X, y, _ = amounts(3, 1.0)
    y[7] = 0
    with pytest.raises(lrl.InputError, match=r"(?i)row 7.*no possible target of Gamma"):
        lrl.MetaRegressor("group", loss="gamma").fit(X, y)
