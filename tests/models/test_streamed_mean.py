"""A stream in small chunks ends with the shared effects and the variances of the whole table."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.base import clone

import lrl
from tests.models.families import classes
from tests.models.mixed import rmse

GROUPS, ROWS = 128, 8
GROUP, PLACE = np.divmod(np.arange(GROUPS * ROWS), ROWS)


def planted():
    """The first 8 groups are alike and high, so a model that stays with them is far off."""
    rng = np.random.default_rng(0)
    level, size = rng.normal(size=(2, GROUPS))
    level[:8] = 1 + 0.3 * level[:8]
    X = pd.DataFrame({"g": GROUP, "x": rng.normal(size=len(GROUP)), "size": size[GROUP]})
    return X, (level[GROUP] + 0.5 * X["x"] + 0.3 * X["size"]).to_numpy(), rng


def streamed(model, X, y, chunks):
    first, *others = pd.Series(y).groupby(chunks).indices.values()
    model = clone(model).fit(X.iloc[first], y[first])
    for rows in others:
        model.partial_fit(X.iloc[rows], y[rows])
    return model


def effects(model):
    """The estimates and their standard errors."""
    return model.summary().effects.iloc[:, 1:3].to_numpy(float).T


@pytest.mark.parametrize(
    "chunks", [GROUP // 8, np.maximum(PLACE - 2, 0)], ids=["new groups", "known groups"]
)
def test_it_agrees_with_statsmodels(chunks):
    X, scores, rng = planted()
    y = scores + 0.5 * rng.normal(size=len(X))
    model = streamed(lrl.MetaRegressor("g"), X, y, chunks)
    expected = smf.mixedlm("y ~ x + size", X.assign(y=y), groups="g").fit()
    (estimates, errors), own_errors = effects(model), expected.bse_fe.to_numpy()
    assert np.all(np.abs(estimates - expected.fe_params) < own_errors / 2)
    assert_allclose(errors, own_errors, rtol=0.2)
    # The first groups have followed, and a new one is as uncertain as the whole table says.
    assert rmse(model.predict(X[:64]), expected.fittedvalues[:64]) < 0.125
    _, spread = model.predict({"g": -1, "x": 0.0, "size": 0.0}, return_std=True)
    assert spread[0] ** 2 == pytest.approx(expected.cov_re.iloc[0, 0] + expected.scale, rel=0.15)


@pytest.mark.parametrize("loss", ["poisson", "binomial", "logistic"])
def test_it_agrees_with_one_fit_under_any_likelihood(loss):
    X, scores, rng = planted()
    if loss == "poisson":
        model, y = lrl.MetaRegressor("g", loss=loss), rng.poisson(np.exp(scores + 2))
    elif loss == "binomial":
        model, y = lrl.MetaRegressor("g", loss=loss, trials="n"), rng.binomial(50, expit(scores))
        X["n"] = 50
    else:
        model, y = lrl.MetaClassifier("g"), rng.binomial(1, expit(scores))
    estimates, errors = effects(streamed(model, X, y, GROUP // 8))
    expected, own_errors = effects(model.fit(X, y))
    assert np.all(np.abs(estimates - expected) < own_errors)
    # Early chunks were weighed under a rough prior, which costs some precision.
    assert np.all((0.8 * own_errors < errors) & (errors < 1.5 * own_errors))


def test_each_class_gets_its_mean():
    X, y, _ = classes(3, GROUPS, d=1)(ROWS)
    model, new = lrl.MetaClassifier("group"), X[:50].assign(group=-1)
    found = streamed(model, X, y, GROUP // 8).predict_proba(new)
    assert_allclose(found, model.fit(X, y).predict_proba(new), atol=0.015)


def test_a_loss_with_a_kink_leaves_a_first_chunk_of_mostly_one_class_behind():
    X, scores, rng = planted()
    y, model = rng.binomial(1, expit(2 * scores)), lrl.MetaClassifier("g", loss="hinge")
    X = X[["g", "x"]]
    found = streamed(model, X, y, GROUP // 8).predict(new := X.assign(g=-1))
    assert np.mean(found == y) > np.mean(model.fit(X, y).predict(new) == y) - 0.03


def test_more_groups_do_not_make_the_mean_of_a_few_levels_certain():
    X, scores, rng = planted()
    item = rng.integers(0, 4, len(X))
    y = 0.2 * scores + np.array([-3, -1, 1, 3])[item] + 0.5 * rng.normal(size=len(X))
    model = streamed(lrl.MetaRegressor("g", factors=["item"]), X.assign(item=item), y, GROUP // 8)
    # The intercept is the mean of four levels with a standard deviation of 2.6.
    assert effects(model)[1][0] == pytest.approx(2.6 / np.sqrt(4), rel=0.3)
