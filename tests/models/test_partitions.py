"""`fit_partitions` on a Dask cluster of processes on the loopback interface."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import lrl
from tests.models.mixed import draw
from tests.models.panels import features, panel
from tests.models.test_series import shops

pytestmark = pytest.mark.slow

DATA = draw(90, 8)


@pytest.mark.parametrize(
    ("kind", "y", "method"),
    [(lrl.MetaRegressor, DATA.y, "predict"), (lrl.MetaClassifier, DATA.label, "predict_proba")],
)
def test_a_cluster_fits_the_model_of_one_machine(client, kind, y, method):
    X, y, weights = DATA.X, pd.Series(y), np.resize([1.0, 3.0], 720)
    cuts = (slice(0, 160), slice(160, 160), slice(160, 720))
    partitions = [partial(tuple, (X[cut], y[cut], weights[cut])) for cut in cuts]
    here = kind("group", weights="relative").fit(X, y, weights)
    there = kind("group", weights="relative").fit_partitions(
        X, y, weights, partitions=partitions, client=client
    )
    assert (there.n_tasks_, there.n_rows_) == (90, 720)
    assert there.certificate_.lower <= here.certificate_.upper
    assert here.certificate_.lower <= there.certificate_.upper
    assert getattr(there, method)(X) == pytest.approx(getattr(here, method)(X), abs=0.02)


def test_groups_outside_the_sample_are_fitted_too(client):
    X, y = DATA.X, DATA.y
    partitions = [partial(tuple, (X[cut], y[cut], None)) for cut in (slice(400), slice(400, 720))]
    model = lrl.MetaRegressor("group", strength=0.1, refine=False, tol=1e-5)
    there = model.fit_partitions(X[:480], y[:480], partitions=partitions, client=client).predict(X)
    assert there == pytest.approx(model.fit(X, y).predict(X), abs=0.1)


def test_a_group_that_is_split_across_partitions_is_refused(client):
    X, y = DATA.X, DATA.y
    partitions = [partial(tuple, (X[cut], y[cut], None)) for cut in (slice(404), slice(404, 720))]
    with pytest.raises(lrl.InputError, match="task '50' has rows in partitions 0 and 1"):
        lrl.MetaRegressor("group").fit_partitions(X, y, partitions=partitions, client=client)


def test_a_cluster_follows_the_drift(client):
    table = panel(30, 16)
    X, y, model = features(table), table["y"], lrl.MetaRegressor("g", time="week")
    partitions = [partial(tuple, (X[cut], y[cut], None)) for cut in (slice(160), slice(160, 480))]
    there = model.fit_partitions(X, y, partitions=partitions, client=client).predict(X, True)
    assert model.drift_
    np.testing.assert_allclose(there, model.fit(X, y).predict(X, True), atol=0.02)


def test_the_scale_suits_a_negative_target_that_the_sample_lacks(client):
    X, y, size = shops()
    y[-50], sample = -1.0, X["g"] % 4 == 0
    partitions = [partial(tuple, (X[own], y[own], None)) for own in (sample, ~sample)]
    model = lrl.MetaRegressor("g", time="t")
    model.fit_partitions(X[sample], y[sample], partitions=partitions, client=client)
    assert model.choice_.scale in ("relative", "root")
    assert np.median(np.abs(model.predict(X) - y) / size) < 0.05


def test_a_cluster_finds_the_zeros_and_the_gross_error(client):
    rng, g = np.random.default_rng(0), np.arange(60).repeat(20)
    X = pd.DataFrame({"g": g, "open": rng.random(1200) < 0.7})
    y = X["open"].to_numpy() * (g > 0) * (50 + 5 * rng.normal(size=60)[g] + rng.normal(size=1200))
    y[1000 + y[1000:].argmax()] = 99_999
    partitions = [partial(tuple, (X[cut], y[cut], None)) for cut in (slice(600), slice(600, 1200))]
    with pytest.warns(lrl.LrlWarning, match="aside"):
        here = lrl.MetaRegressor("g").fit(X, y)
    with pytest.warns(lrl.LrlWarning, match="aside"):
        there = lrl.MetaRegressor("g").fit_partitions(
            X[:800], y[:800], partitions=partitions, client=client
        )
    assert there.choice_.two_parts
    assert len(there.outliers_) == 1
    np.testing.assert_allclose(there.predict(X), here.predict(X), rtol=0.03, atol=1.5)
