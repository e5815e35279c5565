"""Rows that come later teach as much as they would have with the earlier ones."""

import copy
import functools
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import lrl
from tests.models.mixed import rmse

G = np.repeat(np.arange(100), 20)


@pytest.fixture(scope="module")
def models():
    rng = np.random.default_rng(0)
    X, own = pd.DataFrame({"g": G, "x": rng.normal(size=2000)}), rng.normal(size=(100, 3))[G]
    felt = 2 * own + np.outer(X["x"], [-1, 0, 1]) + rng.gumbel(size=own.shape)
    counts = rng.poisson(np.exp(1 + 1.5 * own[:, 0] + 0.4 * X["x"]))
    return {
        "counts": lrl.MetaRegressor("g", loss="poisson", keep_outliers=True).fit(X, counts),
        "labels": lrl.MetaClassifier("g").fit(X, 1 * (felt[:, 2] > felt[:, 1])),
        "classes": lrl.MetaClassifier("g").fit(X, felt.argmax(axis=1)),
    }


@pytest.mark.parametrize("spread", [0, 1])
@pytest.mark.parametrize(
    ("kind", "ys"),
    [
        ("counts", [0] * 10 + [50] * 10),
        ("counts", [1] * 30 + [500]),
        ("counts", [50] * 10 + [0] * 30),
        ("labels", [0] * 100 + [1] * 20),
        ("labels", [0] * 20 + [1] * 20),
        ("classes", [0] * 20 + [1] * 20),
    ],
)
@pytest.mark.thorough
def test_update_agrees_with_adapt_after_a_jump(models, kind, ys, spread):
    rows = [{"g": -1, "x": x} for x in spread * np.random.default_rng(1).normal(size=len(ys))]
    model, whole, asked = models[kind], models[kind].adapt(rows, ys), {"g": -1, "x": 0.0}
    for row, y in zip(rows, ys, strict=True):
        model = model.update(row, y)
    found, expected = (
        m.predict(asked)[0] if kind == "counts" else m.predict_proba(asked)[0, 1]
        for m in (model, whole)
    )
    assert found == pytest.approx(expected, rel=0.2 if spread else 0.02)


@functools.cache
def with_items(loss):
    """Return a model with a factor, and each group's target for a new item whose effect is 1.5."""
    rng = np.random.default_rng(0)
    item, level = rng.integers(0, 30, 2000), 0.5 * rng.normal(size=100)

    def targets(scores):
        return (
            scores + rng.normal(size=len(scores))
            if loss == "squared"
            else rng.poisson(np.exp(scores))
        )

    X = pd.DataFrame({"g": G, "item": item})
    model = lrl.MetaRegressor("g", factors=["item"], loss=loss)
    model.fit(X, targets(level[G] + rng.normal(size=30)[item]))
    return model, np.append(0, targets(level[1:] + 1.5))


@pytest.mark.parametrize("loss", ["squared", "poisson"])
@pytest.mark.parametrize("call", ["update", "partial_fit", "adapt"])
def test_a_new_level_goes_on_learning(call, loss):
    model, targets = copy.deepcopy(with_items(loss))
    for g, y in enumerate(targets):
        with warnings.catch_warnings(action="ignore" if call == "adapt" else "error"):
            model = getattr(model, call)({"g": g, "item": 99}, y)
    effects = model.factor_effects("item").set_index("item")["(effect)"]
    assert effects[99] + model.mean_coefficients()["(intercept)"][0] == pytest.approx(1.5, abs=0.25)


@pytest.mark.parametrize("loss", ["squared", "poisson"])
@pytest.mark.parametrize("call", ["update", "partial_fit"])
def test_with_no_task_the_mean_goes_on_learning(call, loss):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 2))
    y = rng.poisson(np.exp(X @ [0.5, -0.3] + 1))
    model, whole = (lrl.MetaRegressor(loss=loss).fit(X[:n], y[:n]) for n in (20, 2000))
    for part in np.array_split(np.arange(20, 2000), 30):
        model = getattr(model, call)(X[part], y[part])
    assert_allclose(model.mean_coefficients(), whole.mean_coefficients(), atol=0.02)
    assert rmse(model.predict(X), whole.predict(X)) < 0.05 * y.std()


@pytest.mark.parametrize("first", ["fit", "partial_fit", "saved"])
def test_batches_about_the_same_groups_teach_as_much_as_one_table(first, tmp_path):
    rng, each = np.random.default_rng(0), 3 if first == "fit" else 1
    g, level = np.repeat(np.arange(200), each), rng.normal(size=200)
    x = rng.normal(size=(12, len(g)))
    y, model = level[g] + x + 2 * rng.normal(size=x.shape), lrl.MetaRegressor("g")
    for batch in range(12):
        call = model.fit if first == "fit" and not batch else model.partial_fit
        model = call(pd.DataFrame({"g": g, "x": x[batch]}), y[batch])
        if first == "saved":
            lrl.save(model, tmp_path / "model")
            model = lrl.load(tmp_path / "model")
    whole = lrl.MetaRegressor("g").fit(
        pd.DataFrame({"g": np.tile(g, 12), "x": x.ravel()}), y.ravel()
    )
    asked = pd.DataFrame({"g": range(200), "x": 0.0})
    assert rmse(model.predict(asked), level) < 1.1 * rmse(whole.predict(asked), level)


@pytest.mark.parametrize("classes", [0, 2, 3])
@pytest.mark.slow
def test_a_young_stream_that_is_saved_at_every_call_is_still_tuned(classes, tmp_path):
    rng, g = np.random.default_rng(0), np.repeat(np.arange(150), 12)
    X = pd.DataFrame({"g": g, "a": rng.normal(size=1800), "b": rng.normal(size=1800)})
    y = X["a"] + 3 * rng.normal(size=150)[g] * X["b"] + 0.5 * rng.normal(size=1800)
    y = np.digitize(y, [-1, 1][: classes - 1]) if classes else y.to_numpy()
    alone, saved = ((lrl.MetaClassifier if classes else lrl.MetaRegressor)("g") for _ in range(2))
    for part in np.split(np.arange(1200), 25):
        alone.partial_fit(X.iloc[part], y[part])
        lrl.save(saved.partial_fit(X.iloc[part], y[part]), tmp_path / "model")
        saved = lrl.load(tmp_path / "model")
    given, asked = (X.index >= 1200) & (X.index % 12 < 4), (X.index >= 1200) & (X.index % 12 >= 4)
    found, expected = (
        m.adapt(X[given], y[given]).score(X[asked], y[asked]) for m in (saved, alone)
    )
    assert found > expected - 0.05


@pytest.mark.parametrize("deviation", [3, 8])
@pytest.mark.thorough
def test_update_follows_a_jump_among_a_factors_levels(deviation):
    rng = np.random.default_rng(0)
    item = rng.integers(0, 20, 2000)
    scores = deviation * rng.normal(size=100)[G] + 2 * rng.normal(size=20)[item]
    model = lrl.MetaClassifier("g", factors=["item"])
    model.fit(pd.DataFrame({"g": G, "item": item}), 1 * (rng.logistic(size=2000) < scores))
    new, y = pd.DataFrame({"g": -1, "item": rng.integers(0, 20, 80)}), np.repeat([1, 0], [20, 60])
    whole = model.adapt(new, y)
    for k in range(80):
        model = model.update(new[k : k + 1], y[k : k + 1])
    found, expected = (m.predict_proba(new)[:, 1].mean() for m in (model, whole))
    assert found == pytest.approx(expected, rel=0.2)
