"""The classifier against scikit-learn's, Laplace's approximation by hand, and the truth."""

import datetime

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.svm import LinearSVC

import lrl
from tests.models.mixed import NAMES, design, draw
from tests.models.sampling import posterior

QUICK = {"strength": 0.3, "refine": False}


def test_a_group_is_a_logistic_regression_about_the_mean(classifier):
    new, asked = draw(1, 15, first=1000), draw(1, 9, first=1000, seed=1).X
    mean, D = (
        classifier.mean_coefficients().to_numpy()[0],
        classifier.directions().to_numpy()[:, 2:],
    )
    A, Z, signs = design(new.X) @ D.T, design(asked) @ D.T, 2.0 * new.label - 1
    U, weights, _ = posterior(
        lambda U: np.logaddexp(0, -signs * (design(new.X) @ mean + U @ A.T)).sum(axis=1), 4
    )
    model = classifier.adapt(new.X, new.label)
    own = model.coefficients().set_index("group").loc[1000]
    assert own.to_numpy() == pytest.approx(mean + weights @ U @ D, abs=0.01)
    expected = weights @ expit(design(asked) @ mean + U @ Z.T)
    assert model.predict_proba(asked)[:, 1] == pytest.approx(expected, abs=0.005)


def test_with_no_task_it_is_a_light_logistic_regression():
    data = draw(1, 300)
    X = data.X[NAMES]
    expected = LogisticRegression().fit(X, data.label).predict_proba(X)
    model = lrl.MetaClassifier().fit(X, data.label)
    assert model.predict_proba(X) == pytest.approx(expected, abs=0.02)


def test_probabilities_are_calibrated_and_sharpen_with_rows(classifier):
    asked, losses = draw(300, 20, first=1000, seed=1), []
    for rows in (0, 5, 100):
        new = draw(300, rows, first=1000)
        model = classifier.adapt(new.X, new.label) if rows else classifier
        p = model.predict_proba(asked.X)[:, 1]
        for band in np.array_split(np.argsort(p), 5):
            assert p[band].mean() == pytest.approx(expit(asked.truth[band]).mean(), abs=0.05)
        losses.append(log_loss(asked.label, p))
    assert np.all(np.diff(losses) < 0)
    assert losses[-1] < 1.06 * log_loss(asked.label, expit(asked.truth))


def test_a_new_group_of_one_class_leans_to_it_but_stays_in_doubt(classifier):
    new, asked = draw(1, 5, first=1000).X, draw(1, 200, first=1000, seed=1).X
    no, yes = (classifier.adapt(new, [label] * 5).predict_proba(asked) for label in (False, True))
    assert no[:, 1].mean() < classifier.predict_proba(asked)[:, 1].mean() < yes[:, 1].mean() < 0.9
    assert min(no.min(), yes.min()) > 0


def test_columns_stay_aligned_when_a_group_lacks_a_class():
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(30), 30)
    X = pd.DataFrame({"x": rng.uniform(-3, 3, 900), "group": groups})
    y = np.digitize(X["x"] + rng.normal(0, 0.3, 900), [-1, 1])
    y = np.where((groups % 2 == 1) & (y == 1), 2 * (X["x"] > 0), y)
    model = lrl.MetaClassifier("group").fit(X, y)
    asked = pd.DataFrame({"x": [-2.5, 0, 2.5] * 2, "group": [0, 0, 0, 1, 1, 1]})
    p = model.predict_proba(asked)
    assert model.classes_.tolist() == [0, 1, 2]
    assert p.sum(axis=1) == pytest.approx(1)
    assert p.argmax(axis=1)[[0, 1, 2, 3, 5]].tolist() == [0, 1, 2, 0, 2]
    assert p[4, 1] < p[1, 1] / 2
    assert model.predict_proba(asked[3:]) == pytest.approx(p[3:])


def test_many_classes_learn_what_is_particular_to_a_group():
    rng, groups = np.random.default_rng(0), np.tile(np.arange(30), 60)
    X = pd.DataFrame(rng.normal(size=(1800, 3)), columns=NAMES).assign(group=groups)
    logits = 2 * X[NAMES].to_numpy() + rng.normal(0, 2, (30, 3))[groups]
    y = np.array(["x", "y", "z"])[(logits + rng.gumbel(size=logits.shape)).argmax(axis=1)]
    model = lrl.MetaClassifier("group").fit(X[:900], y[:900])
    pooled = LogisticRegression().fit(X[NAMES][:900], y[:900]).predict_proba(X[NAMES][900:])
    ours, best = model.predict_proba(X[900:]), softmax(logits[900:], axis=1)
    assert log_loss(y[900:], ours) < (log_loss(y[900:], pooled) + log_loss(y[900:], best)) / 2

    own = model.coefficients().set_index(["group", "(class)"]).loc[7]
    assert own.index.tolist() == model.mean_coefficients()["(class)"].tolist() == ["x", "y", "z"]
    scores, rows = design(X[groups == 7]) @ own.to_numpy().T, X[groups == 7]
    assert np.corrcoef(scores.ravel(), model.decision_function(rows).ravel())[0, 1] > 0.999


@pytest.mark.parametrize(
    "labels",
    [
        ("no", "yes"),
        (-3, 7),
        (1.0, 2.0),
        (datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)),
        ((0, "a"), (1, "b")),
        (1, "one"),
    ],
    ids=str,
)
def test_labels_of_any_type_come_back_as_they_were(labels, tmp_path):
    data = draw(8, 10)
    y = pd.Series([labels[k] for k in data.label.astype(int)])
    plain = lrl.MetaClassifier("group", **QUICK).fit(data.X, data.label).predict(data.X)
    model = lrl.MetaClassifier("group", **QUICK).fit(data.X, y)
    lrl.save(model, tmp_path / "model")
    for each in (model, lrl.load(tmp_path / "model")):
        assert each.predict(data.X).tolist() == [labels[k] for k in plain.astype(int)]
        assert each.score(data.X, y) == np.mean(plain == data.label)


def test_the_score_skips_missing_labels_and_counts_unknown_ones_as_wrong(classifier, data):
    y = classifier.predict(data.X[:5]).astype(object)
    y[:2] = None, "other"
    assert classifier.score(data.X[:5], y) == 3 / 4
    assert classifier.score(data.X[:5], y, [9, 2, 1, 1, 1]) == 3 / 5


def test_hinge_beats_a_pooled_machine_and_gives_no_probabilities(data):
    model = lrl.MetaClassifier("group", loss="hinge").fit(data.X, data.label)
    new, asked = draw(100, 20, first=1000), draw(100, 30, first=1000, seed=1)
    pooled = LinearSVC().fit(data.X[NAMES], data.label).score(asked.X[NAMES], asked.truth > 0)
    assert model.adapt(new.X, new.label).score(asked.X, asked.truth > 0) > pooled + 0.02
    assert not hasattr(model, "predict_proba")


def test_a_class_that_fit_never_saw_is_refused(classifier, data):
    with pytest.raises(lrl.InputError, match=r"row 1 .*'maybe' is not one of the known classes"):
        classifier.adapt(data.X[:2], [True, "maybe"])
