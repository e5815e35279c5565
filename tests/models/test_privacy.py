"""A saved model holds no training row."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import lrl

RNG, G = np.random.default_rng(0), np.repeat(np.arange(100), 3)
X = pd.DataFrame(RNG.normal(size=(300, 5)), columns=list("abcde")).assign(g=G)
Y = RNG.normal(size=100)[G] + 3 * np.cos(2 * X["a"]) + 0.3 * RNG.normal(size=300)


def stored_rows(model, path, least):
    """Yield the rows of each stored matrix that has at least so many columns."""
    lrl.save(model, path)
    with np.load(path) as file:
        for name in file.files:
            if name.endswith(".data") and "evidence" in name:
                parts = (file[name[:-4] + part] for part in ("data", "indices", "indptr"))
                yield sparse.csr_array(tuple(parts)).toarray()
            elif np.ndim(file[name]) == 2 and file[name].shape[1] >= least:
                yield file[name]


def multiples(stored, rows):
    """Count the rows of which the first columns of a stored one are a multiple."""
    stored, rows = (
        A / np.linalg.norm(A, axis=1)[:, None].clip(1e-300)
        for A in (1.0 * stored[:, : rows.shape[1]], rows)
    )
    return int(np.sum(np.abs(stored.astype(float) @ rows.T).max(axis=0, initial=0) > 1 - 1e-7))


@pytest.mark.parametrize(
    "learn",
    [
        lambda: lrl.MetaRegressor("g").fit(X, Y),
        lambda: lrl.MetaRegressor("g", trees=True).fit(X, Y),
        lambda: lrl.MetaRegressor("g").partial_fit(X, Y),
        lambda: lrl.MetaRegressor("g").fit(X.assign(g=G + 100), Y).update(X, Y),
        lambda: lrl.MetaClassifier("g", loss="hinge").fit(X, Y > 1),
        lambda: lrl.MetaClassifier("g").fit(X, np.digitize(Y, [0, 2])),
    ],
    ids=["plain", "trees", "young", "updated", "hinge", "classes"],
)
def test_no_array_has_an_encoded_row(learn, tmp_path):
    model = learn()
    rows = model.encoder_.transform(lrl.tables.frames.as_table(X))[:, :-1]
    assert multiples(rows, rows) == 300
    assert {multiples(found, rows) for found in stored_rows(model, tmp_path / "m", 5)} == {0}


def test_no_array_has_a_sparse_row(tmp_path):
    words = sparse.random(300, 2000, 0.01, format="csr", random_state=0)
    table = sparse.hstack([words, sparse.csr_array(1.0 * G[:, None])], "csr")
    model = lrl.MetaRegressor(2000, strength=1.0, refine=False, rank=4).fit(table, Y)
    found = [multiples(rows, words.toarray()) for rows in stored_rows(model, tmp_path / "m", 2000)]
    assert set(found) == {0}
