import unicodedata

import numpy as np
import polars as pl

import lrl


def stores():
    table = pl.DataFrame(lrl.datasets.stores(40))
    return table.drop("sales"), table["sales"]


def test_no_direction_is_spent_on_raising_all_levels_together():
    model = lrl.MetaRegressor("store").fit(*stores())
    levels = [name.startswith("promotion=") for name in model.encoder_.names] + [False]
    np.testing.assert_allclose(model.representation_.matrix() @ levels, 0, atol=1e-12)


def test_an_accent_is_the_same_however_it_is_composed():
    X, y = stores()
    composed, decomposed = (
        X.with_columns(store=pl.col("store") + unicodedata.normalize(form, "é"))
        for form in ("NFC", "NFD")
    )
    assert lrl.MetaRegressor("store").fit(decomposed, y).knows(composed).all()


def test_groups_are_listed_in_the_order_of_their_ids():
    X, y = stores()
    X = X.with_columns(pl.col("store").str.slice(1).cast(int))
    assert lrl.MetaRegressor("store").fit(X, y).coefficients()["store"].to_list() == [*range(1, 41)]
