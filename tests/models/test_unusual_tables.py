"""Tables on which a plain use of the method would be quietly poor."""

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import lrl

pytestmark = pytest.mark.slow


def rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


def test_a_slope_is_the_one_within_groups_when_that_between_them_is_opposite():
    rng, group = np.random.default_rng(0), np.repeat(np.arange(100), 3)
    level = rng.normal(0, 5, 100)[group]
    x = level + rng.normal(size=300)
    y = 0.2 * x - level + rng.normal(0, 1, 100)[group] + rng.normal(0, 0.5, 300)
    model = lrl.MetaRegressor(0).fit(np.c_[group, x], y)
    assert model.mean_coefficients()["x1"][0] == pytest.approx(0.2, abs=0.1)


def test_a_stream_does_not_spoil_a_fit_whose_groups_differ_far_more_than_the_noise():
    rng, intercepts = np.random.default_rng(0), np.random.default_rng(1).normal(0, 30, 300)

    def rows(groups, size):
        group = np.repeat(groups, size)
        x = rng.normal(size=(len(group), 3))
        return np.c_[group, x], x.sum(axis=1) + intercepts[group] + rng.normal(0, 0.5, len(group))

    model = lrl.MetaRegressor(0).fit(*rows(np.arange(100), 3))
    for first in range(100, 300, 20):
        model.partial_fit(*rows(np.arange(first, first + 20), 3))
    # Three rows leave an intercept's error of 0.5/√3.
    assert rmse(model, *rows(np.arange(100, 300), 10)) < 1.1 * 0.5 * np.sqrt(4 / 3)


def test_a_wild_target_is_named():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(80, 2)), rng.normal(size=80)
    y[7] = 300
    with pytest.warns(lrl.LrlWarning, match="300 in row 7"):
        lrl.MetaRegressor().fit(X, y)


def test_one_group_with_as_many_features_as_rows_does_not_fit_its_noise():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(440, 38)), rng.normal(size=440)
    assert rmse(lrl.MetaRegressor().fit(X[:40], y[:40]), X[40:], y[40:]) < 1.25


def test_probabilities_of_many_classes_are_near_the_true_multinomials():
    rng, group = np.random.default_rng(0), np.tile(np.arange(60), 40)
    x = rng.normal(size=(2400, 3))
    truth = softmax(x @ rng.normal(0, 2, (3, 4)), axis=1)
    y, X = (truth.cumsum(axis=1) > rng.random((2400, 1))).argmax(axis=1), np.c_[group, x]
    ours = lrl.MetaClassifier(0).fit(X[:600], y[:600]).predict_proba(X[600:])
    pooled = LogisticRegression().fit(x[:600], y[:600]).predict_proba(x[600:])
    assert log_loss(y[600:], ours) < 1.06 * log_loss(y[600:], pooled)


def test_a_rare_class_keeps_its_rate():
    rng, group = np.random.default_rng(0), np.repeat(np.arange(300), 8)
    x = rng.normal(size=(2400, 2))
    y = rng.random(2400) < expit(x[:, 0] - 4.5 + rng.normal(0, 2, 300)[group])
    model = lrl.MetaClassifier(0).fit(np.c_[group, x], y)
    strangers = model.predict_proba(np.c_[group + 1000, x])[:, 1]
    assert strangers.mean() == pytest.approx(y.mean(), rel=0.2)


@pytest.mark.parametrize("spread", [[[1, 0], [0, 1]], [[1, 1], [0, 0.1]]])
def test_the_covariance_of_more_groups_than_tuning_sees_is_recovered(spread):
    rng, group = np.random.default_rng(0), np.repeat(np.arange(6000), 5)
    x, slopes = rng.normal(size=(30_000, 2)), rng.normal(size=(6000, 2)) @ spread
    y = (x * slopes[group]).sum(axis=1) + rng.normal(0, 0.5, 30_000)
    D = lrl.MetaRegressor(0).fit(np.c_[group, x], y).directions()[["x1", "x2"]].to_numpy()
    np.testing.assert_allclose(D.T @ D, np.cov(slopes.T), atol=0.12)
