"""On a log scale, a row far past the training rows is refused, where it would get millions."""

import numpy as np
import pandas as pd
import pytest

import lrl

rng = np.random.default_rng(0)
X = pd.DataFrame({"g": np.arange(160) // 8, "x": rng.normal(size=160)})
MEANS = np.exp(2 + 0.3 * rng.normal(size=20)[X["g"]] + X["x"]).to_numpy()
TARGETS = {"poisson": rng.poisson(MEANS), "lognormal": MEANS * rng.lognormal(0, 0.2, 160)}


@pytest.mark.parametrize("loss", TARGETS)
def test_the_row_is_named_and_the_remedy_works(loss):
    model, asked = lrl.MetaRegressor("g", loss=loss).fit(X, TARGETS[loss]), X[:3].copy()
    asked["x"] = [0, 3, 30]
    assert model.predict(asked[:2])[1] == pytest.approx(MEANS[1] * np.exp(3 - X["x"][1]), rel=0.3)
    for call in (model.predict, model.predict_interval, model.predict_totals):
        with pytest.raises(lrl.InputError, match=r"row 2 .*far past the training.*loss='squared'"):
            call(asked)
    model.set_params(loss="squared", keep_outliers=True).fit(X, TARGETS[loss])
    assert model.predict(asked)[2] < 100 * TARGETS[loss].max()


def test_evaluate_scores_such_a_row(monkeypatch):
    monkeypatch.setattr("lrl.fitted.predicting._RUNAWAY", 0)
    model = lrl.MetaRegressor("g", loss="poisson", strength=1)
    found = lrl.evaluate(model, X, TARGETS["poisson"], shots=[3])
    assert found.error["shared"] < found.error["alone"]
