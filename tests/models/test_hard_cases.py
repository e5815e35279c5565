"""Tables that break other tools. Each gives the right value, with default arguments."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import BayesianRidge, LinearRegression, LogisticRegression

import lrl
from tests.models.mixed import NAMES, NOISE, design, draw, prior, regret, rmse

pytestmark = pytest.mark.slow


def fit(data, X=None):
    return lrl.MetaRegressor("group").fit(data.X if X is None else X, data.y)


def test_a_hundred_groups_of_three_rows_with_ten_features():
    kind = {"mean": np.linspace(-1, 1, 11), "factor": np.c_[np.eye(11, 1), np.r_[0, [0.3] * 10]]}
    data, asked = draw(100, 3, **kind), draw(100, 20, seed=1, **kind)
    model, pooled = fit(data), LinearRegression().fit(design(data.X), data.y)
    ours, theirs = model.predict(asked.X), pooled.predict(design(asked.X))
    assert rmse(ours, asked.y) < 0.75 * rmse(theirs, asked.y)
    assert regret(model, **kind) < 1.4


@pytest.mark.parametrize("sizes", [[1, 12], [2, 3, 4], [1, 1, 1, 1, 6]], ids=str)
def test_groups_of_one_row_or_fewer_rows_than_folds(sizes):
    assert regret(fit(draw(200, np.resize(sizes, 200)))) < 1.12


def test_if_every_group_has_one_row_the_mean_is_the_pooled_model():
    data, asked = draw(300, 1), draw(300, 10, seed=1)
    pooled = BayesianRidge().fit(design(data.X), data.y).predict(design(asked.X))
    model = fit(data)
    assert model.predict(asked.X.assign(group=-1)) == pytest.approx(pooled, abs=0.02)
    assert rmse(model.predict(asked.X), asked.y) < rmse(pooled, asked.y)


@pytest.mark.parametrize("groups", [1, 2])
def test_one_or_two_groups_get_their_own_least_squares(groups):
    data = draw(groups, 80)
    predictions = fit(data).predict(data.X)
    for rows in data.X.groupby("group").indices.values():
        A = design(data.X.iloc[rows])
        assert rmse(predictions[rows], A @ np.linalg.lstsq(A, data.y[rows])[0]) < 0.1


@pytest.mark.parametrize("rows", [[1], [2], [1, 1], [1, 2], [2, 2, 2, 2, 2]], ids=str)
def test_a_handful_of_rows_predicts_near_them(rows):
    data = draw(len(rows), rows)
    centre, spread = fit(data).predict(data.X, return_std=True)
    assert rmse(centre, data.y) <= data.y.std() + 1e-9
    assert np.all((spread > 0) & (spread < np.inf))


def test_groups_that_do_not_differ_give_the_pooled_model():
    data = draw(100, 10, factor=np.zeros((4, 1)))
    X = data.X[NAMES]
    assert (
        rmse(fit(data).predict(data.X), LinearRegression().fit(X, data.y).predict(X)) < 0.1 * NOISE
    )
    ours = lrl.MetaClassifier("group").fit(data.X, data.label).predict_proba(data.X)
    assert rmse(ours, LogisticRegression().fit(X, data.label).predict_proba(X)) < 0.03


def test_an_oblique_direction_is_recovered():
    direction = np.array([0, 0.5, -0.5, 0.1, 0.3, 0.4, -0.5])
    data = draw(150, 8, mean=np.ones(7), factor=direction[:, None])
    first = fit(data).directions(1).to_numpy()[0]
    assert first[1] > 0.9
    assert first[2:] * np.sign(first[3]) == pytest.approx(direction, abs=0.12)


def test_a_constant_feature_changes_nothing(regressor, data):
    model = fit(data, data.X.assign(number=0.1, text="same", empty=np.nan))
    asked = data.X.assign(number=5.0, text="other", empty=1.0)
    assert rmse(model.predict(asked), regressor.predict(data.X)) < 0.05
    assert not model.coefficients()[["number", "text=same", "empty"]].any(axis=None)


def test_a_duplicated_feature_shares_its_slope(regressor, data):
    X = data.X.assign(copy=data.X["a"])
    model = fit(data, X)
    assert rmse(model.predict(X), regressor.predict(data.X)) < 0.07
    table = model.coefficients()
    assert table["a"].to_numpy() == pytest.approx(table["copy"].to_numpy(), abs=1e-3)


def test_a_feature_that_is_constant_within_groups_serves_an_unknown_one(data):
    size = np.random.default_rng(0).normal(size=150)[data.X["group"]]
    model = lrl.MetaRegressor("group").fit(data.X.assign(size=size), data.y + 3 * size)
    assert model.mean_coefficients()["size"][0] == pytest.approx(3, abs=0.25)
    assert rmse(model.predict(data.X.assign(size=size)), data.truth + 3 * size) < 0.6 * NOISE


def test_a_target_with_no_noise_or_no_variation():
    data = draw(40, 8, noise=0)
    assert rmse(fit(data).predict(data.X), data.y) < 0.01
    centre, spread = lrl.MetaRegressor("group").fit(data.X, [7] * 320).predict(data.X, True)
    assert centre == pytest.approx(7)
    assert spread == pytest.approx(0, abs=1e-3)


def test_separable_classes_give_probabilities_inside_the_interval():
    data = draw(20, 10)
    p = lrl.MetaClassifier("group").fit(data.X, data.X["a"] > 0).predict_proba(data.X)
    assert np.mean((p[:, 1] > 0.5) == (data.X["a"] > 0)) > 0.97
    assert p.min() > 0


def test_one_row_and_reordered_columns_predict_as_the_table_does(regressor, data):
    expected = regressor.predict(data.X, return_std=True)
    row = data.X.iloc[[40], ::-1].assign(extra="ignored")
    assert np.ravel(regressor.predict(row, return_std=True)) == pytest.approx(
        np.array(expected)[:, 40]
    )


def test_a_category_never_seen_gets_the_average_effect(data):
    colour = np.resize(["red", "red", "red", "blue"], len(data.y))
    model = lrl.MetaRegressor("group").fit(
        data.X.assign(colour=colour), data.y + 4 * (colour == "blue")
    )
    red, blue, new = (model.predict(data.X.assign(colour=c)) for c in ("red", "blue", "green"))
    assert np.mean(blue - red) == pytest.approx(4, abs=0.1)
    assert new == pytest.approx(0.75 * red + 0.25 * blue, abs=0.01)


def test_each_column_of_a_y_with_holes_is_a_task():
    rng, coef = np.random.default_rng(0), draw(60, 1).coef
    X = pd.DataFrame(rng.normal(size=(40, 3)), columns=NAMES)
    truth = pd.DataFrame(np.c_[np.ones(40), X] @ coef.T).add_prefix("judge")
    Y = (truth + rng.normal(0, NOISE, truth.shape)).mask(rng.random(truth.shape) < 0.7)
    model = lrl.MetaRegressor("task").fit(*lrl.stack_targets(X, Y))
    assert model.n_rows_ == Y.count().sum()
    filled = np.column_stack([model.predict(X.assign(task=name)) for name in Y])
    assert rmse(filled, truth.to_numpy()) < 0.6 * NOISE


def test_an_unknown_group_gets_the_mean(regressor, data):
    expected = design(data.X) @ prior(regressor)[0]
    assert regressor.predict(data.X.assign(group="new")) == pytest.approx(expected)
