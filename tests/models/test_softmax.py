"""Three classes or more, against statsmodels, scikit-learn and a direct minimisation."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import log_softmax, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import lrl
from tests.models.families import classes
from tests.models.sampling import posterior

DRAW = classes(4, groups=40, spread=1.0, slopes=0.4)
(X, Y, _), (LATER, TRUTH, _) = DRAW(25), DRAW(50)


def pooled_loss(X, y, later, truth):
    rival = LogisticRegression(C=100, max_iter=1000).fit(X.drop(columns="group"), y)
    return log_loss(truth, rival.predict_proba(later.drop(columns="group")))


def loss(model, later=LATER, truth=TRUTH):
    return log_loss(truth, model.predict_proba(later))


@pytest.fixture(scope="module")
def model():
    return lrl.MetaClassifier("group").fit(X, Y)


@pytest.mark.parametrize("task", ["group", None])
@pytest.mark.thorough
def test_groups_that_do_not_differ_get_the_multinomial_regression_and_its_intervals(task):
    X, y, _ = classes(3, spread=0, d=2)(60)
    found = lrl.MetaClassifier(task).fit(X if task else X[["x0", "x1"]], y).mean_coefficients(0.9)
    means, lower, upper = found.drop(columns="(class)").to_numpy().reshape(3, 3, 3).T
    rival = sm.MNLogit(y, sm.add_constant(X[["x0", "x1"]].to_numpy())).fit(disp=0)
    # Those effects are against the first class, and lrl's against the mean of all.
    centring = (np.eye(3) - 1 / 3)[:, 1:]
    both = np.kron(centring, np.eye(3))
    errors = np.sqrt(np.diag(both @ rival.cov_params() @ both.T)).reshape(3, 3).T
    assert (np.abs(means - rival.params @ centring.T) < 0.3 * errors).all()
    assert_allclose(upper - lower, 2 * 1.645 * errors, rtol=0.5 if task else 0.02)


@pytest.mark.parametrize("call", ["adapt", "update"])
@pytest.mark.thorough
def test_a_groups_coefficients_are_their_posterior_mean(model, call):
    rows, y = LATER[LATER["group"] == 3].assign(group=99), TRUTH[LATER["group"] == 3]
    Z, B = model.encoder_.transform(lrl.tables.frames.as_table(rows)), model.representation_
    L = B.factor() / np.sqrt(model.choice_.strength)

    def scores(U):
        return Z @ (B.mean.T + L @ U.reshape(len(U), -1, 4))

    def losses(U):
        return -log_softmax(scores(U), axis=2)[:, np.arange(len(y)), y].sum(axis=1)

    U, weights, mode = posterior(losses, 4 * L.shape[1])
    mean, mode = scores(np.array([weights @ U, mode]))
    table = getattr(model, call)(rows, y).coefficients().query("group == 99")
    names = ["x0", "x1", "x2", "x3"]
    found = rows[names].to_numpy() @ table[names].to_numpy().T + table["(intercept)"].to_numpy()
    assert np.abs(found - mean).max() < np.abs(mode - mean).max() / 3


def test_probabilities_are_the_softmax_of_the_scores(model):
    assert_allclose(model.predict_proba(LATER), softmax(model.decision_function(LATER), axis=1))
    assert loss(model) < 0.85 * pooled_loss(X, Y, LATER, TRUTH)


@pytest.mark.parametrize("k", [10, pytest.param(20, marks=pytest.mark.slow)])
@pytest.mark.parametrize("spread", [0.0, 0.7])
@pytest.mark.thorough
def test_many_classes_are_no_worse_than_one_multinomial_model(k, spread):
    draw = classes(k, groups=40, spread=spread, d=3)
    (X, y, _), (later, truth, _) = draw(30), draw(100)
    model = lrl.MetaClassifier("group").fit(X, y)
    assert loss(model, later, truth) < pooled_loss(X, y, later, truth) * (0.99 if spread else 1.002)


def test_ordered_ratings_are_no_worse_than_one_multinomial_model():
    rng = np.random.default_rng(3)
    levels, group, x = rng.normal(size=50), np.tile(np.arange(50), 120), rng.normal(size=6000)
    y = np.digitize(levels[group] + 4 * x + rng.logistic(size=6000), [-5, -2, 2, 5])
    X = pd.DataFrame({"group": group, "x": x})
    parts = X[:1200], y[:1200], X[1200:], y[1200:]
    assert loss(lrl.MetaClassifier("group").fit(*parts[:2]), *parts[2:]) < pooled_loss(*parts)


def test_update_is_near_adapt_and_a_file_keeps_it(model, tmp_path):
    new, first = LATER.assign(group=LATER["group"] + 100), np.arange(len(LATER)) % 2 == 0
    lrl.save(model.update(new[first], TRUTH[first]), tmp_path / "model")
    updated = lrl.load(tmp_path / "model").update(new[~first], TRUTH[~first])
    gaps = updated.predict_proba(new) - model.adapt(new, TRUTH).predict_proba(new)
    assert np.abs(gaps).mean() < 0.01
    assert np.array_equal(updated.predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize("arguments", [{"refine": False}, {"solver": "sdca"}], ids=str)
@pytest.mark.slow
def test_other_methods_predict_about_as_well(model, arguments):
    found = lrl.MetaClassifier("group", **arguments).fit(X, Y)
    assert loss(found) < 1.05 * loss(model)
    assert found.certificate_.gap < 1e-3


@pytest.mark.slow
def test_a_stream_predicts_about_as_well():
    draw, model = classes(3, groups=240, spread=1.0, d=2), lrl.MetaClassifier("group")
    (X, y, _), later = draw(10), draw(20)[:2]
    for rows in np.split(np.arange(len(y)), [1300, 1700, 2100]):
        model.partial_fit(X.iloc[rows], y[rows])
    assert loss(model, *later) < 1.02 * loss(lrl.MetaClassifier("group").fit(X, y), *later)


@pytest.mark.slow
def test_wide_sparse_rows_are_about_as_good_as_one_multinomial_model():
    rng = np.random.default_rng(0)
    words = sparse.csr_array(sparse.random(3000, 5000, 0.004, random_state=0) > 0, dtype=float)
    words = sparse.hstack([words, sparse.csr_array(1.0 * (rng.random((3000, 20)) < 0.2))], "csr")
    y = (words[:, -20:] @ rng.normal(size=(20, 3)) * 1.5 + rng.gumbel(size=(3000, 3))).argmax(
        axis=1
    )
    X = sparse.hstack([sparse.csr_array(np.arange(3000.0)[:, None] % 20), words], "csr")
    model, rival = lrl.MetaClassifier(0, rank=8).fit(X[:1500], y[:1500]), LogisticRegression()
    expected = loss(rival.fit(words[:1500], y[:1500]), words[1500:], y[1500:])
    assert loss(model, X[1500:], y[1500:]) < 1.03 * expected


@pytest.mark.slow
@pytest.mark.parametrize("part", ["trees", "factors", "time"])
def test_each_further_part_finds_what_was_planted_for_it(part, tmp_path):
    (X, _, chances), rng = classes(3, groups=40, d=2)(60), np.random.default_rng(1)
    X = X.assign(item=rng.integers(0, 40, len(X)), week=np.tile(np.arange(60), 40))
    planted = {
        "trees": 2 * np.cos(2 * X[["x0"]].to_numpy() + np.array([0, 2, 4])),
        "factors": 1.5 * rng.normal(size=(40, 3))[X["item"]],
        "time": 0.5 * rng.normal(size=(40, 60, 3)).cumsum(axis=1).reshape(-1, 3),
    }
    y = (np.log(chances) + planted[part] + rng.gumbel(size=chances.shape)).argmax(axis=1)
    seen = X["week"] < 54 if part == "time" else rng.random(len(y)) < 0.7
    X = X.drop(columns="week") if part == "trees" else X
    given = {"trees": True, "factors": ["item"], "time": "week"}
    plain, model = (
        lrl.MetaClassifier("group", **a).fit(X[seen], y[seen]) for a in ({}, {part: given[part]})
    )
    lrl.save(model, tmp_path / "model")
    model, later = lrl.load(tmp_path / "model"), (X[~seen], y[~seen])
    assert loss(model, *later) < 0.92 * loss(plain, *later)
    assert loss(model.update(*later), *later) < loss(model, *later)


@pytest.mark.slow
def test_the_pooled_baseline_is_multinomial(model):
    X, y, _ = classes(6, groups=30, spread=0, d=2)(30)
    rival = {"rival": LogisticRegression(C=10, max_iter=500)}
    found = lrl.evaluate(lrl.MetaClassifier("group"), X, y, shots=[0], baselines=rival)
    assert found.error["pooled"] < 1.005 * found.error["rival"]
    assert "4 classes" in lrl.report.html(model, found)


def test_classes_that_are_constant_within_groups_give_new_groups_the_pooled_chances():
    X, y, _ = classes(3, groups=30, spread=1e3, d=1)(6)
    model = lrl.MetaClassifier("group", varying=[]).fit(X, y)
    assert model.score(X, y) == 1
    assert_allclose(
        model.predict_proba(X.assign(group=-1)).mean(axis=0), np.bincount(y) / len(y), atol=0.1
    )
