"""`update` adds rows, and needs none of the earlier ones."""

import gc
import weakref

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import lrl
from tests.models.mixed import draw, posterior, prior, rmse
from tests.models.panels import features, panel

OLD, NEW = panel(40, 12), panel(3, 14, first=100)


def row_by_row(model, X, y, weights=None):
    for k, record in enumerate(X.to_dict("records")):
        model = model.update(record, y[k], None if weights is None else weights[k])
    return model


def test_it_gives_the_posterior_of_all_rows_and_leaves_the_original(regressor, data):
    before, new = regressor.predict(data.X), draw(20, 3, first=140, seed=1)
    updated, asked = regressor.update(new.X, new.y), draw(170, 2, seed=2).X
    X, y = pd.concat([data.X, new.X]), np.r_[data.y, new.y]
    expected = posterior(X, y, asked, *prior(regressor))
    assert_allclose(updated.predict(asked, return_std=True), expected, atol=1e-4)
    assert (updated.n_tasks_, updated.n_rows_) == (160, len(y))
    assert np.array_equal(regressor.predict(data.X), before)


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"time": "week"},
        {"time": "week", "varying": [], "factors": ["kind"]},
        pytest.param({"time": "week", "trees": True}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_row_by_row_is_adapt_on_the_whole_history(arguments):
    def table(rows):
        # Times are tied, groups differ in their noise, and one column describes them.
        loud = np.random.default_rng(0).normal(size=len(rows)) * 2 * (rows["g"] % 4 == 0)
        more = {"week": rows["week"] // 2, "kind": rows.index % 3, "size": rows["g"] % 5}
        return features(rows).assign(**more), (rows["y"] + loud + 2 * abs(rows["x"])).to_numpy()

    (X, y), weights = table(NEW), np.resize([1.0, 0.5, 2.0], len(NEW))
    model = lrl.MetaRegressor("g", **arguments).fit(*table(panel(80, 16, drift=3.0)))
    assert (model.drift_ is not None) == ("time" in arguments)
    # A past time keeps the level that it was given when its rows came.
    asked = pd.concat([X.assign(week=X["week"].max() + ahead) for ahead in (0, 3.5)])
    found, expected = row_by_row(model, X, y, weights), model.adapt(X, y, weights)
    assert_allclose(found.predict(asked, True), expected.predict(asked, True), atol=1e-6)
    assert_allclose(found.coefficients(0.9), expected.coefficients(0.9), atol=1e-6)


def test_wide_sparse_rows_are_added_exactly():
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(1, 21), 15)
    X = sparse.hstack(
        [groups[:, None], sparse.random_array((300, 2000), density=0.01, rng=rng)]
    ).tocsr()
    y = rng.normal(size=21)[groups] + rng.normal(size=300)
    model = lrl.MetaRegressor(0, strength=0.2, refine=False, rank=2, tol=0.1).fit(X[::2], y[::2])
    found, expected = model.update(X[1::2], y[1::2]), model.adapt(X, y)
    assert_allclose(found.predict(X, True), expected.predict(X, True), atol=1e-4)


@pytest.mark.parametrize(("loss", "bound"), [("logistic", 0.03), ("hinge", 0.2)])
@pytest.mark.thorough
def test_other_losses_come_close(loss, bound, data, classifier):
    model = classifier
    if loss != model.loss:
        model = lrl.MetaClassifier("group", loss=loss).fit(data.X, data.label)
    new, asked = draw(20, 20, first=1000), draw(20, 100, first=1000, seed=1)
    found, expected = row_by_row(model, new.X, new.label), model.adapt(new.X, new.label)
    scores = expected.decision_function(asked.X)
    assert rmse(found.decision_function(asked.X), scores) < bound * scores.std()
    assert found.score(asked.X, asked.label) > expected.score(asked.X, asked.label) - 0.015


def test_three_classes_are_updated_too():
    y = np.digitize(OLD["y"], [-1, 1])
    model = lrl.MetaClassifier("g", strength=1, refine=False).fit(features(OLD), y)
    X, y = features(NEW), np.digitize(NEW["y"], [-1, 1])
    found = model.update(X[::2], y[::2]).update(X[1::2], y[1::2])
    assert_allclose(found.predict_proba(X), model.adapt(X, y).predict_proba(X), atol=0.03)


def test_a_new_level_is_not_given_its_known_groups_own_effect():
    rng, X = np.random.default_rng(0), features(OLD)
    item, level = rng.integers(20, size=len(X)), 10.0 * (X["g"] == 0)
    y = level + rng.normal(size=20)[item] + 0.1 * rng.normal(size=len(X))
    model = lrl.MetaRegressor("g", factors=["item"], varying=[]).fit(X.assign(item=item), y)
    rows = X[:4].assign(item=99)
    updated = model.update(rows, model.predict(rows))
    assert updated.factor_effects("item")["(effect)"].iloc[-1] == pytest.approx(0, abs=1e-6)


def test_weekly_updates_of_all_groups_let_go_of_the_old_state():
    model, held = lrl.MetaRegressor("g").fit(features(OLD), OLD["y"]), []
    for _, week in OLD.groupby("week"):
        model = model.update(features(week), week["y"])
        held += [weakref.ref(block) for block in model._fitted.model.effects.blocks]
    gc.collect()
    assert sum(block() is not None for block in held) == 1


def test_many_small_updates_keep_every_group(regressor):
    new = draw(60, 4, first=1000)
    order = np.random.default_rng(0).permutation(240)
    found = row_by_row(regressor, new.X.iloc[order], new.y[order])
    assert found.n_tasks_ == len(found.coefficients()) == 210
    assert_allclose(found.predict(new.X), regressor.adapt(new.X, new.y).predict(new.X), atol=1e-6)


def test_partial_fit_adds_rows_and_names_unseen_levels():
    X = features(OLD).assign(colour=np.resize(["red", "blue"], len(OLD)))
    model = lrl.MetaRegressor("g").fit(X, OLD["y"])
    updated = model.update(X[::12], OLD["y"][::12])
    assert rmse(model.partial_fit(X[::12], OLD["y"][::12]).predict(X), updated.predict(X)) < 0.05
    is_green = np.arange(len(X)) % 3 == 0
    with pytest.raises(lrl.InputError, match=r"'colour' clearly moves .* level 'green'.*factors="):
        model.partial_fit(
            X.assign(colour=X["colour"].mask(is_green, "green")), OLD["y"] + 3 * is_green
        )
