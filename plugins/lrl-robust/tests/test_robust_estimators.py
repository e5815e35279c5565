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
