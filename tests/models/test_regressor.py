"""The regressor against closed forms, a direct maximum of the likelihood, and the truth."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from sklearn.linear_model import BayesianRidge

import lrl
from tests.models.mixed import FACTOR, MEAN, NAMES, NOISE, design, draw, posterior, prior, regret

Z90 = 1.6449


def coverage(model, asked):
    centre, spread = model.predict(asked.X, return_std=True)
    return np.mean(abs(asked.y - centre) < Z90 * spread)


def test_predictions_and_deviations_are_the_gaussian_posterior(regressor, data):
    asked = draw(160, 2, seed=1).X.sample(frac=1, random_state=0)
    assert regressor.knows(asked).tolist() == (asked["group"] < 150).tolist()
    expected = posterior(data.X, data.y, asked, *prior(regressor))
    np.testing.assert_allclose(regressor.predict(asked, return_std=True), expected, atol=1e-4)


def test_the_planted_parameters_are_recovered(regressor):
    mean, C, variance, doubt, _ = prior(regressor)
    # Each group tells of the mean with about the variance C, and a little of the noise's.
    assert pytest.approx(C, abs=0.15) == 150 * doubt
    assert mean == pytest.approx(MEAN, abs=0.2)
    assert pytest.approx(FACTOR @ FACTOR.T, abs=0.3) == C
    assert np.sqrt(variance) == pytest.approx(NOISE, rel=0.1)
    assert regret(regressor) < 1.03


def test_new_groups_are_predicted_as_well_as_by_maximum_likelihood():
    data = draw(40, 6)
    A, Y, lower = design(data.X).reshape(40, 6, 4), data.y.reshape(40, 6, 1), np.tril_indices(4)

    def unpack(theta):
        L = np.zeros((4, 4))
        L[lower] = theta[5:]
        return theta[:4], L @ L.T, np.exp(theta[4])

    def deviance(theta):
        mean, C, variance = unpack(theta)
        V, r = A @ C @ A.mT + variance * np.eye(6), Y - A @ mean[:, None]
        return np.linalg.slogdet(V)[1].sum() + (r * np.linalg.solve(V, r)).sum()

    best = minimize(deviance, np.r_[np.zeros(5), np.eye(4)[lower]]).x
    model = lrl.MetaRegressor("group").fit(data.X, data.y)
    new, asked = draw(200, 3, first=1000), draw(200, 10, first=1000, seed=1)
    theirs = posterior(new.X, new.y, asked.X, *unpack(best))[0]
    ours = model.adapt(new.X, new.y).predict(asked.X)
    assert np.linalg.norm(ours - asked.y) < 1.03 * np.linalg.norm(theirs - asked.y)


def test_without_refinement_the_mean_is_generalised_least_squares(data):
    model = lrl.MetaRegressor("group", refine=False, tol=1e-8).fit(data.X, data.y)
    mean, C, variance, *_ = prior(model)
    total = np.zeros((4, 5))
    for rows in data.X.groupby("group").indices.values():
        A = design(data.X.iloc[rows])
        V = A @ C @ A.T + variance * np.eye(len(A))
        total += A.T @ np.linalg.solve(V, np.c_[A, data.y[rows]])
    assert mean == pytest.approx(np.linalg.solve(total[:, :4], total[:, 4]), abs=0.01)


def test_without_refinement_it_is_the_certified_optimum():
    import cvxpy as cp

    data = draw(12, np.resize([3, 9], 12))
    model = lrl.MetaRegressor("group", refine=False, tol=1e-5).fit(data.X, data.y)
    choice, certificate = model.choice_, model.certificate_
    assert (choice.refinement, choice.strength) == ("none", choice.training_strength)
    assert np.array_equal(model.representation_.matrix(), model.optimum_.representation.matrix())

    x, y = ((v - v.mean(axis=0)) / v.std(axis=0) for v in (data.X[NAMES].to_numpy(), data.y))
    W, mean, n = cp.Variable((12, 4)), cp.Variable(4), len(y)
    A = np.c_[x, np.ones(n)]
    fitted = cp.sum(cp.multiply(A, W[data.X["group"].to_numpy()]), axis=1) + A @ mean
    objective = (cp.sum_squares(fitted - y) + choice.strength * cp.square(cp.normNuc(W))) / (2 * n)
    objective += choice.mean_ridge / 2 * cp.sum_squares(mean)
    best = cp.Problem(cp.Minimize(objective)).solve(cp.CLARABEL)
    assert certificate.lower - 1e-8 <= best <= certificate.upper + 1e-8
    assert certificate.gap <= 1e-5
    expected = data.y.mean() + data.y.std() * fitted.value
    assert model.predict(data.X) == pytest.approx(expected, abs=0.02)


def test_with_no_task_it_is_a_bayesian_ridge():
    data = draw(1, 60)
    X = data.X[NAMES]
    expected, doubt = BayesianRidge().fit(X, data.y).predict(X, return_std=True)
    centre, spread = lrl.MetaRegressor().fit(X, data.y).predict(X, return_std=True)
    assert centre == pytest.approx(expected, abs=0.01)
    assert spread == pytest.approx(doubt, rel=0.1)


def test_intervals_shrink_with_rows_and_cover_nine_in_ten(regressor):
    asked, widths = draw(400, 8, first=1000, seed=1), []
    for rows in (0, 1, 3, 30):
        new = draw(400, rows, first=1000)
        model = regressor.adapt(new.X, new.y) if rows else regressor
        assert 0.86 < coverage(model, asked) < 0.94
        widths.append(model.predict(asked.X, return_std=True)[1].mean())
    assert np.all(np.diff(widths) < 0)


def test_tables_are_in_the_users_units(regressor, data):
    scale, shift = np.array([1e-6, 1.0, 1e5]), np.array([0.0, 2000.0, -1e7])
    X = (data.X[NAMES] * scale + shift).assign(group=data.X["group"])
    model = lrl.MetaRegressor("group").fit(X, 50 * data.y + 1e4)
    assert model.predict(X) == pytest.approx(50 * regressor.predict(data.X) + 1e4, abs=0.05)
    table = model.coefficients()
    assert table.columns.tolist() == ["group", "(intercept)", *NAMES]
    own = table.set_index("group").loc[X["group"]].to_numpy()
    assert (design(X) * own).sum(axis=1) == pytest.approx(model.predict(X))
    mean = model.mean_coefficients().to_numpy()[0]
    assert design(X) @ mean == pytest.approx(model.predict(X.assign(group=-1)))
    ours, plain = (m.directions(2)[NAMES].to_numpy() for m in (model, regressor))
    assert ours * scale / 50 == pytest.approx(plain, abs=1e-3)


def test_tables_keep_features_whose_names_coincide():
    data = draw(10, 8)
    X = data.X.rename(columns={"a": "(intercept)", "b": "c=up"})
    X["c"] = np.where(X["c"] > 0, "up", "down")
    model = lrl.MetaRegressor("group", strength=1, refine=False).fit(X, data.y)
    A = np.c_[np.ones(80), X.iloc[:, :2], X["c"] == "down", X["c"] == "up"]
    own = model.coefficients().set_index("group").loc[X["group"]].to_numpy()
    assert (A * own).sum(axis=1) == pytest.approx(model.predict(X))


@pytest.mark.parametrize("k", [None, 2])
def test_transform_keeps_the_leading_part_of_b(data, k):
    model = lrl.MetaRegressor("group", n_components=k, strength=1, refine=False).fit(data.X, data.y)
    x = data.X[NAMES].to_numpy()
    A = np.c_[(x - x.mean(axis=0)) / x.std(axis=0), np.ones(len(x))][:20]
    values, vectors = np.linalg.eigh(model.representation_.matrix())
    expected = (A @ vectors * np.sqrt(abs(values)))[:, ::-1][:, :k]
    embedded = model.set_output(transform="pandas").transform(data.X[NAMES][:20])
    assert embedded.columns.tolist() == [f"direction{j + 1}" for j in range(k or 4)]
    assert abs(embedded.to_numpy()) == pytest.approx(abs(expected), abs=1e-6)


def test_a_weight_is_a_count_of_rows(data):
    counts = np.resize([0, 1, 2, 3, 1], len(data.y))
    rows = np.repeat(np.arange(len(counts)), counts)
    weighted, repeated = (
        lrl.MetaRegressor("group", weights="counts", strength=0.5, refine=False, tol=1e-7).fit(
            *given
        )
        for given in ((data.X, data.y, counts), (data.X.iloc[rows], data.y[rows]))
    )
    assert weighted.predict(data.X) == pytest.approx(repeated.predict(data.X), abs=5e-3)


@pytest.mark.parametrize("weight", [1e-4, 1e4])
def test_the_unit_of_the_weights_does_not_matter(regressor, data, weight):
    model = lrl.MetaRegressor("group").fit(data.X, data.y, np.full(len(data.y), weight))
    asked = draw(160, 2, seed=1).X
    ours, plain = (m.predict(asked, return_std=True) for m in (model, regressor))
    assert ours[0] == pytest.approx(plain[0], abs=1e-4)
    assert ours[1] == pytest.approx(plain[1], rel=1e-4)
    assert model.choice_.strength == pytest.approx(weight * regressor.choice_.strength, rel=1e-4)


def test_rows_with_no_target_are_skipped_and_counted(regressor, data):
    X = pd.concat([data.X, data.X[:7].assign(a=1e3, group=999)])
    y = np.r_[data.y, np.full(7, np.nan)]
    model = lrl.MetaRegressor("group").fit(X, y)
    assert (model.n_tasks_, model.n_rows_, model.n_skipped_) == (150, len(data.y), 7)
    assert model.predict(X) == pytest.approx(regressor.predict(X), abs=1e-4)
    residual = np.mean((model.predict(data.X) - data.y) ** 2)
    assert model.score(X, y) == pytest.approx(1 - residual / data.y.var())


def test_rank_caps_the_directions(data):
    model = lrl.MetaRegressor("group", rank=2).fit(data.X, data.y)
    assert model.representation_.F.shape[1] <= 2
    assert model.transform(data.X).shape == (len(data.y), 2)
    assert regret(model) < 1.05


@pytest.mark.slow
def test_threads_do_not_change_the_result():
    data = draw(3000, 20)
    one, two = (
        lrl.MetaRegressor("group", n_jobs=n).fit(data.X, data.y).predict(data.X, return_std=True)
        for n in (1, 2)
    )
    assert np.array_equal(one, two)


@pytest.mark.slow
def test_intervals_cover_nine_in_ten_under_heavy_tailed_noise():
    # Intervals from this noise's variance would cover 95%.
    train = draw(90, 60, noise=0)
    new, asked = (draw(200, rows, noise=0, first=1000, seed=rows) for rows in (15, 30))
    rng = np.random.default_rng(0)
    for data in (train, new, asked):
        data.y += rng.normal(0, np.where(rng.random(len(data.y)) < 0.05, 3.0, 0.3))
    model = lrl.MetaRegressor("group").fit(train.X, train.y).adapt(new.X, new.y)
    assert 0.875 < coverage(model, asked) < 0.925
