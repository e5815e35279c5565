"""Which columns have an effect for each group, and which have one for all."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV

import lrl
from tests.models.mixed import draw, rmse

pytestmark = pytest.mark.slow


def differing(model):
    table = model.coefficients().iloc[:, 1:]
    return [name for name in table if np.ptp(table[name]) > 1e-9]


@pytest.mark.parametrize("options", [{}, {"refine": False}])
@pytest.mark.parametrize("varying", [["a", "b"], []])
def test_only_the_columns_named_vary(data, varying, options):
    model = lrl.MetaRegressor("group", varying=varying, **options).fit(data.X, data.y)
    assert differing(model) == ["(intercept)", *varying]
    assert model.choice_.varying == tuple(varying)
    assert model.mean_coefficients()["c"][0] == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize(("name", "message"), [("z", "'z'"), ("group", "groups the rows")])
def test_varying_must_name_features(data, name, message):
    with pytest.raises(lrl.InputError, match=message):
        lrl.MetaRegressor("group", varying=[name]).fit(data.X, data.y)


def test_what_describes_a_group_has_one_effect_unless_asked():
    data = draw(200, 6)
    size, arm = data.X["group"] % 7, data.X["group"] % 2
    X = data.X.assign(size=size.mask(data.X.index % 11 == 0), arm=np.array(["A", "B"])[arm])
    model = lrl.MetaRegressor("group").fit(X, y := data.y + 0.5 * size + 2 * arm)
    assert model.choice_.varying == ("a", "b", "c")
    assert differing(model) == ["(intercept)", "a", "b", "c"]
    mean = model.mean_coefficients().iloc[0]
    assert mean["arm=B"] - mean["arm=A"] == pytest.approx(2, abs=0.35)
    assert "size" in differing(model.set_params(varying=["size"]).fit(X, y))


def test_a_column_that_changes_only_in_later_groups_is_noticed(client):
    data = draw(300, 8)
    X = data.X.assign(c=data.X["c"].where(data.X["group"] >= 150, data.X["group"] % 5))
    first, later = ((X[rows], data.y[rows], None) for rows in (slice(1200), slice(1200, None)))
    model, partitions = lrl.MetaRegressor("group"), [partial(tuple, first), partial(tuple, later)]
    assert "c" in model.fit_partitions(*first, partitions=partitions, client=client).choice_.varying
    with pytest.warns(lrl.LrlWarning, match="'c' did not change within any task.*varying="):
        model.fit(*first).partial_fit(*later)


@pytest.mark.parametrize("options", [{}, {"rank": 2}, {"refine": False}])
def test_a_large_category_is_shrunk_like_a_factor_and_stays_small(options, tmp_path):
    rng, user = np.random.default_rng(0), np.arange(6000) // 2
    item, levels = rng.integers(0, 1000, 6000), rng.normal(size=1000)
    X = pd.DataFrame({"user": user, "item": [f"i{k}" for k in item]})
    truth = levels[item] + rng.normal(size=3000)[user]
    y = truth + rng.normal(size=6000)
    model = lrl.MetaRegressor("user", **options).fit(X, y)
    factor = lrl.MetaRegressor("user", factors=["item"]).fit(X, y)
    assert rmse(model.predict(X), truth) < 1.05 * rmse(factor.predict(X), truth)
    lrl.save(model, tmp_path / "model")
    assert (tmp_path / "model").stat().st_size < 1e6


def test_a_large_category_varies_if_groups_differ_in_it():
    rng, group = np.random.default_rng(0), np.repeat(np.arange(60), 200)
    level, effects = rng.integers(0, 40, len(group)), rng.normal(size=(60, 40))
    X, truth = (
        pd.DataFrame({"group": group, "level": [f"l{k}" for k in level]}),
        effects[group, level],
    )
    model = lrl.MetaRegressor("group").fit(X, truth + rng.normal(size=len(group)))
    assert model.choice_.varying == ("level",)
    assert rmse(model.predict(X), truth) < 0.5


@pytest.mark.parametrize(("d", "classify"), [(250, False), (300, False), (300, True)])
def test_many_features_do_no_worse_than_a_ridge_that_ignores_the_groups(d, classify):
    rng = np.random.default_rng(d)
    group, x = np.arange(3500) % 25, rng.normal(size=(3500, d))
    y = x @ rng.normal(0, 2 / d**0.5, d) + rng.normal(0, 0.5, 25)[group] + rng.normal(size=3500)
    X, seen, new = np.c_[group, x], slice(500), slice(500, None)
    if classify:
        grid = {"C": np.logspace(-3, 1, 9)}
        y, peer = y > 0, GridSearchCV(LogisticRegression(), grid, scoring="neg_log_loss")
        found = lrl.MetaClassifier(0).fit(X[seen], y[seen]).predict_proba(X[new])
        best = peer.fit(x[seen], y[seen]).predict_proba(x[new])
        assert log_loss(y[new], found) < 1.02 * log_loss(y[new], best)
    else:
        found = lrl.MetaRegressor(0).fit(X[seen], y[seen]).predict(X[new])
        best = RidgeCV(np.logspace(0, 5, 11)).fit(x[seen], y[seen]).predict(x[new])
        assert rmse(found, y[new]) < 1.01 * rmse(best, y[new])
