"""The kernel that evaluates trees checks no bounds, so loading must."""

import shutil

import numpy as np
import pytest

import lrl
from tests.models.curved import curved
from tests.models.test_storage import of_array, rewrite

TABLE = curved(60)
X = TABLE.X.assign(sign=np.where(TABLE.X["a"] > 0, "+", None), shop=np.arange(960) % 7)
X["b"] = X["b"].mask(X["c"] > 1)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    model = lrl.MetaRegressor("g", factors=["shop"], trees=True)
    model.fit(X, TABLE.y + X["a"] * (X["shop"] % 2))
    lrl.save(model, path := tmp_path_factory.mktemp("trees") / "model")
    assert np.array_equal(lrl.load(path).predict(X, True), model.predict(X, True))
    return path


@pytest.fixture
def path(original, tmp_path):
    return shutil.copyfile(original, tmp_path / "model")


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("forest0.inputs", lambda a: a + 6),
        ("forest0.inputs", lambda a: a - 1),
        ("forest1.outputs", lambda a: a + 9),
        ("forest2.subsets", lambda a: a + 1),
        ("forest2.subsets", lambda a: -a),
        ("forest3.members", lambda a: a[:-1]),
        ("forest3.members", lambda a: a[:, :8]),
        ("forest0.values", lambda a: a[:, :24]),
        ("forest0.values", lambda a: a + np.inf),
        ("forest0.thresholds", lambda a: a[1:]),
        ("forest0.if_left", lambda a: a.astype(float)),
        ("forest0.missing_left", lambda a: a[:, 1:]),
        ("trees.levels", lambda a: a[:, 1:]),
        ("trees.linear", lambda a: a[1:]),
        ("trees.mixing", lambda a: a[:0]),
        ("examples.cells", lambda a: a + 9),
        ("examples.owners", lambda a: a + 50),
        ("examples.codes", lambda a: a + 7),
        ("examples.cells", lambda a: a[:, 1:]),
    ],
)
def test_a_changed_array_is_refused(path, name, change):
    rewrite(path, f"{name}.npy", of_array(change))
    with pytest.raises(lrl.InputError, match="damaged"):
        lrl.load(path)


def test_any_bits_for_the_leaves_stay_within_the_tree(original, path):
    """No leaf, or several, may then remain. The result is still a sum of stored values."""
    rng = np.random.default_rng(0)
    rewrite(
        path, "forest0.if_left.npy", of_array(lambda a: rng.integers(0, 2**32, a.shape, a.dtype))
    )
    changes = lrl.load(path).predict(X) - lrl.load(original).predict(X)
    assert 0 < np.abs(changes).max() < 5


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'"for_trees": true', b'"for_trees": false'),
        (b'"forests": 4', b'"forests": 1'),
        (b'"forests": 4', b'"forests": 5'),
        (b'"gain": ', b'"gain": "x", "was": '),
    ],
)
def test_a_changed_header_is_refused(path, old, new):
    rewrite(path, "header.json", lambda header: header.replace(old, new))
    with pytest.raises(lrl.InputError, match="damaged"):
        lrl.load(path)
