import numpy as np
import pandas as pd
import pytest

import lrl


@pytest.fixture(scope="package")
def stores():
    table = pd.DataFrame(lrl.datasets.stores(60))
    return table.drop(columns="sales"), table["sales"]


@pytest.fixture(scope="package")
def model(stores):
    return lrl.MetaRegressor("store", refine=False).fit(*stores)


@pytest.fixture(scope="package")
def evaluation(model, stores):
    return lrl.evaluate(model, *stores)


@pytest.fixture(scope="package")
def awkward():
    """A classifier whose every name means something to HTML, XML or matplotlib."""
    markup = "<script>ran=1</script>"
    names = [
        "$x^$",
        markup,
        "_hidden",
        "平均気温",
        "درجة",
        "a\x00b\nc",
        "first" + "W" * 999 + "last",
    ]
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(300, 7)), columns=names)
    scores = X.to_numpy()[:, :3] * np.repeat(rng.normal(size=(20, 3)), 15, axis=0)
    y = pd.Series(np.array(["$a_$", "<b>", "_c"])[scores.argmax(axis=1)], name=f"</title>{markup}")
    X["<i>"] = np.repeat([f"$_{k}^$<u>" for k in range(20)], 15)
    return lrl.MetaClassifier("<i>", refine=False, strength=0.1).fit(X, y)
