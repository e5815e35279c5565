"""Intervals cover what they claim to: of targets, and of coefficients."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import lrl
from tests.models.mixed import MEAN, NAMES, draw
from tests.models.panels import covered

COEFFICIENTS = ["(intercept)", *NAMES]


def holds(table, names, values):
    """Return whether each value is between its column's two ends."""
    lower, upper = (table[[f"{n} ({end})" for n in names]].to_numpy() for end in ("lower", "upper"))
    return (lower < values) & (values < upper)


@pytest.mark.parametrize(
    "deviations", [[0.2, 0.2, 2.0], np.geomspace(0.1, 3, 10)], ids=["two", "many"]
)
def test_quiet_and_loud_groups_are_each_covered(deviations, tmp_path):
    def table(rows, seed):
        data = draw(120, rows, noise=0.0, seed=seed)
        own = np.resize(deviations, 120)[data.X["group"]]
        return data.X, data.y + own * np.random.default_rng(seed).normal(size=len(own)), own

    lrl.save(lrl.MetaRegressor("group").fit(*table(20, 0)[:2]), tmp_path / "model")
    X, y, own = table(50, 1)
    inside = covered(lrl.load(tmp_path / "model"), X, y)
    assert [inside[own < 0.5].mean(), inside[own > 1].mean()] == pytest.approx([0.9] * 2, abs=0.05)


@pytest.mark.slow
def test_a_new_group_is_covered_after_few_groups_with_many_descriptions():
    rng, shares = np.random.default_rng(0), []

    def table(groups, rows, first):
        Z = rng.normal(size=(groups, 10)).repeat(rows, axis=0)
        X = pd.DataFrame(Z[:, 1:]).assign(g=first + np.arange(groups).repeat(rows))
        return X, Z @ np.append(1, np.full(9, 0.6)) + rng.normal(0, 0.5, len(Z))

    for _ in range(12):
        model = lrl.MetaRegressor("g").fit(*table(25, 8, 0))
        shares.append(covered(model, *table(1000, 1, 100)).mean())
    assert np.mean(shares) == pytest.approx(0.9, abs=0.045)


@pytest.mark.parametrize("trees", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_missing_number_or_level_widens_only_its_own_row(trees):
    data = draw(80, 20)
    X = data.X.assign(shift=np.resize(["day", "night", "day"], 1600))
    y = data.y + 5.0 * (X["shift"] == "night") + 3 * trees * np.abs(X["c"])
    model = lrl.MetaRegressor("group", trees=trees).fit(X, y)
    for column, value in (("a", np.nan), ("c", np.nan), ("shift", None), ("shift", "dawn")):
        assert covered(model, X.assign(**{column: value}), y).mean() > 0.85
    holed = X.assign(a=X["a"].where(X.index != 5))
    ratios = model.predict(holed, True)[1] / model.predict(X, True)[1]
    assert np.flatnonzero(~np.isclose(ratios, 1)).tolist() == [5]


@pytest.mark.parametrize(("blur", "rows"), [(0.0, 8), (0.7, 8), (0.7, 2)])
def test_a_label_that_is_constant_in_each_group_is_no_worse_than_pooled(blur, rows, tmp_path):
    rng = np.random.default_rng(0)

    def table(groups, rows, first):
        g, z = np.arange(groups).repeat(rows), rng.normal(size=groups)
        X = pd.DataFrame({"z": z[g] + blur * rng.normal(size=len(g)), "g": g + first})
        return X, (2 * z - 0.7 + rng.logistic(size=groups) > 0)[g]

    (X, y), (new, labels) = table(150, rows, 0), table(2000, 2, 1000)
    lrl.save(lrl.MetaClassifier("g").fit(X, y), tmp_path / "model")
    model, pooled = lrl.load(tmp_path / "model"), LogisticRegression().fit(X[["z"]], y)
    bound = 1.015 * log_loss(labels, pooled.predict_proba(new[["z"]]))
    assert log_loss(labels, model.predict_proba(new)) < bound
    assert (
        log_loss(labels[1::2], model.adapt(new[::2], labels[::2]).predict_proba(new[1::2]))
        < 0.8 / rows
    )


def test_each_groups_intervals_cover_its_planted_coefficients(regressor, data):
    table = regressor.coefficients(interval=0.8)
    assert list(table.columns[:4]) == [
        "group",
        *(f"(intercept){e}" for e in ("", " (lower)", " (upper)")),
    ]
    assert table[regressor.coefficients().columns].equals(regressor.coefficients())
    assert holds(table, COEFFICIENTS[:3], data.coef[:, :3]).mean(axis=0) == pytest.approx(
        0.8, abs=0.09
    )


@pytest.mark.slow
def test_the_shared_intervals_cover_the_planted_means():
    inside = []
    for seed in range(40):
        data, rng = draw(25, 8, first=100 * seed), np.random.default_rng(seed)
        # An effect of a group's description, of a level, and of what describes a factor's levels.
        item, size = rng.integers(12, size=200), rng.normal(50, 10, 25).repeat(8)
        X = data.X.assign(size=size, kind=np.resize(["p", "q"], 200), item=item)
        X["price"] = rng.normal(size=12)[item]
        y = data.y + 0.1 * size + (X["kind"] == "q") + X["price"] + rng.normal(size=12)[item]
        table = lrl.MetaRegressor("group", factors=["item"]).fit(X, y).mean_coefficients(0.9)
        names = [*COEFFICIENTS, "size", "kind=q", "price"]
        inside.append(holds(table, names, [MEAN[0] + 0.5, *MEAN[1:], 0.1, 0.5, 1.0])[0])
    assert np.mean(inside) == pytest.approx(0.9, abs=0.05)
    assert np.mean(inside, axis=0).min() > 0.74


def test_for_one_group_they_are_those_of_least_squares():
    data = draw(1, 200)
    table = lrl.MetaRegressor().fit(data.X[NAMES], data.y).mean_coefficients(0.95)
    A = np.c_[np.ones(200), data.X[NAMES]]
    variance = np.linalg.lstsq(A, data.y)[1][0] / 196
    margins = 1.972 * np.sqrt(variance * np.diag(np.linalg.inv(A.T @ A)))
    assert (table.to_numpy()[0, 2::3] - table.to_numpy()[0, ::3]) == pytest.approx(
        margins, rel=0.02
    )


def test_a_classifiers_intervals_cover_too(classifier, data):
    assert holds(classifier.coefficients(0.9), COEFFICIENTS, data.coef).mean() > 0.85
    assert holds(classifier.mean_coefficients(0.9), COEFFICIENTS, MEAN).sum() >= 3


@pytest.mark.parametrize("level", [90, 0, "0.9", True])
def test_an_interval_is_a_level(regressor, level):
    with pytest.raises(lrl.InputError, match="between 0 and 1"):
        regressor.coefficients(interval=level)
