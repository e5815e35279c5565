"""`evaluate` under scikit-learn's metadata routing."""

import pandas as pd
import sklearn
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import lrl


class OnPrice(Ridge):
    """The pipeline below, without a pipeline."""

    def fit(self, X, y, sample_weight):
        return super().fit(X[["price"]], y, sample_weight)

    def predict(self, X):
        return super().predict(X[["price"]])


def test_a_pipelines_last_step_gets_the_weights():
    table = pd.DataFrame(lrl.datasets.stores(12, 6))
    price = make_column_transformer((StandardScaler(), ["price"]))
    baselines = {"pipeline": make_pipeline(price, Ridge(1e-9)), "plain": OnPrice(1e-9)}
    with sklearn.config_context(enable_metadata_routing=True):
        found = lrl.evaluate(
            lrl.MetaRegressor("store", weights="relative", strength=0.1),
            table[["store", "price"]],
            table["sales"],
            sample_weight=table["price"] ** 2,
            shots=[2],
            baselines=baselines,
        )
    assert_allclose(found.error["pipeline"], found.error["plain"])
