"""More coefficients than the limit are refused before any work is done on them."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import lrl


def wide(groups, d):
    """Rows of three a group, with the group in column 0. Every other column is in use."""
    rng, n = np.random.default_rng(0), max(3 * groups, d)
    X = sparse.csr_array((rng.normal(size=n), np.arange(n) % d, np.arange(n + 1)), (n, d))
    ids = sparse.csr_array(1.0 * groups + np.arange(n)[:, None] % groups)
    return sparse.hstack([ids, X], format="csr"), rng.normal(size=n)


def forbid_work(monkeypatch):
    for name in ("fitted.scales.chosen", "mixed.model.Model._learning"):
        monkeypatch.setattr(f"lrl.{name}", lambda *_: pytest.fail("The work has begun."))


@pytest.fixture(scope="module")
def model():
    return lrl.MetaRegressor(0, strength=1, rank=1, refine=False).fit(*wide(1, 2100))


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    ("classes", "d", "size"), [(2, 30_000, 600_020_000), (12, 3000, 720_240_000)]
)
def test_a_first_fit_is_refused(monkeypatch, method, classes, d, size):
    forbid_work(monkeypatch)
    X, y = wide(20_000, d)
    with pytest.raises(lrl.InputError, match=f"make {size:,} coefficients"):
        getattr(lrl.MetaClassifier(0), method)(X, np.arange(len(y)) // 7 % classes)


@pytest.mark.parametrize("method", ["adapt", "update", "partial_fit"])
def test_further_rows_are_refused(model, monkeypatch, method):
    forbid_work(monkeypatch)
    monkeypatch.setattr("lrl.mixed.groups.effects.MOST_COEFFICIENTS", 2**20)
    with pytest.raises(lrl.InputError, match="make 1,050,500 coefficients"):
        getattr(model, method)(*wide(500, 2100))


def test_series_whose_states_are_too_large_are_refused(monkeypatch):
    forbid_work(monkeypatch)
    rows = np.arange(60_000)
    X = pd.DataFrame({"series": rows // 3, "t": rows % 3, "kind": (rows % 250).astype(str)})
    X["kind"] = "kind " + X["kind"]
    with pytest.raises(lrl.InputError, match="states of these series"):
        lrl.MetaRegressor("series", time="t", varying=["kind"]).fit(X, np.sin(rows))
