"""The estimates as a statistician reads them, against statsmodels and planted values."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.special import expit

import lrl
from tests.models.effects import KINDS, recovered
from tests.models.families import choices


def ratings():
    rng, g = np.random.default_rng(0), np.repeat(np.arange(120), 10)
    table = pd.DataFrame(
        {"g": g, "x": rng.normal(5, 2, 1200), "arm": rng.choice(["a", "b", "c"], 1200)}
    )
    own = rng.multivariate_normal([0, 0], [[4, -0.5], [-0.5, 0.25]], 120)[g]
    shifts = table["arm"].map({"a": 0, "b": 1, "c": -2})
    return table, 10 + own[:, 0] + (1 + own[:, 1]) * table["x"] + shifts + rng.normal(size=1200)


def test_it_agrees_with_statsmodels():
    X, y = ratings()
    found = lrl.MetaRegressor("g", varying=["x"]).fit(X, y).summary(0.95)
    peer = smf.mixedlm("y ~ x + arm", X.assign(y=y), groups="g", re_formula="x")
    reml, names = peer.fit(), ["Intercept", "x", "arm[T.b]", "arm[T.c]"]
    assert found.effects["term"].tolist() == ["(intercept)", "x", "arm=b", "arm=c"]
    errors = reml.bse_fe[names].to_numpy()
    assert (
        np.abs(found.effects["estimate"] - reml.fe_params[names].to_numpy()) < errors / 10
    ).all()
    assert_allclose(found.effects["standard_error"], errors, rtol=0.1)
    assert_allclose(found.effects["upper"] - found.effects["lower"], 3.92 * errors, rtol=0.1)
    deviations = found.deviations.set_index(["grouping", "term"])["deviation"]
    assert deviations.index.tolist() == [("g", "(intercept)"), ("g", "x"), ("noise", "(residual)")]
    C = reml.cov_re.to_numpy()
    assert_allclose(deviations, np.sqrt([*np.diag(C), reml.scale]), rtol=0.1)
    correlation = C[0, 1] / np.sqrt(C[0, 0] * C[1, 1])
    assert found.correlations["correlation"][0] == pytest.approx(correlation, abs=0.05)
    assert found.log_likelihood == pytest.approx(peer.fit(reml=False).llf, abs=1)
    assert all(word in str(found) for word in ("Random effects", "arm=c", "Log-likelihood"))


@pytest.mark.parametrize("each", [2, 4])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_planted_effects_are_found_from_few_rows_a_group(kind, each):
    assert recovered(kind, 16_000 // each, each)[0] == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("loss", ["squared", "poisson", "logistic"])
def test_the_effect_within_groups_is_told_from_that_between_them(loss):
    rng, g = np.random.default_rng(0), np.repeat(np.arange(600), 6)
    busy = rng.normal(size=600)[g]
    X = pd.DataFrame(
        {"g": g, "price": busy + 0.7 * rng.normal(size=3600), "other": rng.normal(size=3600)}
    )
    score = 1.5 * busy + 0.4 * rng.normal(size=600)[g] - 0.7 * X["price"]
    y = {
        "squared": score + rng.normal(size=3600),
        "poisson": rng.poisson(np.exp(score)),
        "logistic": rng.random(3600) < expit(score),
    }[loss]
    model = (lrl.MetaClassifier if loss == "logistic" else lrl.MetaRegressor)("g", loss=loss).fit(
        X, y
    )
    effects = model.summary().effects.set_index("term")["estimate"]
    assert model.choice_.split == ("price",)
    assert effects["price"] == pytest.approx(-0.7, abs=0.12)
    assert effects["price (between tasks)"] == pytest.approx(0.8, abs=0.12)
    new = X[:6].assign(g=-1)
    parts = model.update(new[:2], y[:2]).update(new[2:], y[2:6])
    tables = (m.coefficients().set_index("g").loc[-1] for m in (parts, model.adapt(new, y[:6])))
    assert_allclose(*tables, atol=1e-8 if loss == "squared" else 0.05)


def test_a_column_of_a_combined_factor_keeps_its_own_effect_unless_it_is_an_id():
    X, y = ratings()
    model = lrl.MetaRegressor("g", factors=[["g", "arm"]]).fit(X, y)
    predicted = model.predict(pd.DataFrame({"g": -1, "x": 5.0, "arm": ["a", "b", "c"]}))
    assert_allclose(predicted - predicted[0], [0, 1, -2], atol=0.2)
    assert model.choice_.varying == ("x",)
    nested = lrl.MetaRegressor("g", factors=[["g", "room"]]).fit(X.assign(room=X.index // 5), y)
    assert nested.encoder_.names == ["x", "arm=a", "arm=b", "arm=c"]


def test_the_certificate_bounds_the_objective_of_the_b_in_use():
    """With the variances as they were fitted, B solves the paper's problem in W^(−½)z."""
    X, y = ratings()
    X = X.drop(columns="arm")
    model = lrl.MetaRegressor("g", tol=1e-4).fit(X, y)
    assert np.array_equal(model.optimum_.representation.F, model.representation_.F)
    Z, B = model.encoder_.transform(lrl.tables.frames.as_table(X)), model.representation_
    C, r = B.matrix() / model.choice_.strength, (y - y.mean()) / y.std(ddof=0) - Z @ B.mean
    noise = (model.summary().deviations["deviation"].iloc[-1] / y.std(ddof=0)) ** 2
    groups = list(zip(np.split(Z, 120), np.split(r.to_numpy(), 120), strict=True))

    def objective(C):
        return (
            sum(r @ np.linalg.solve(np.eye(10) + z @ C @ z.T, r) for z, r in groups) / noise / 2400
        )

    W = sum(z.T @ np.linalg.solve(np.eye(10) + z @ C @ z.T, z) for z, _ in groups)
    bounds, rng = model.certificate_, np.random.default_rng(0)
    assert bounds.gap < 1e-3
    # The shrinkage adds a few more tasks to the objective.
    assert objective(C) < bounds.upper < 1.05 * objective(C)
    for L in np.linalg.cholesky(C) @ (np.eye(2) + 0.3 * rng.normal(size=(20, 2, 2))):
        rival = L @ L.T * np.vdot(W, C) / np.vdot(W, L @ L.T)
        assert objective(rival) > objective(C) * (1 - 2e-3)


@pytest.mark.parametrize("arguments", [{"strength": 5.0}, {"rank": 1}, {"task": None}])
def test_a_b_that_nothing_proves_has_no_certificate(arguments):
    model = lrl.MetaRegressor(**{"task": "g"} | arguments).fit(*ratings())
    assert model.certificate_ is model.optimum_ is None


def test_holes_in_choices_leave_the_effects_as_they_are():
    X, y, _ = choices(spread=0.3)(20)
    rng, sets = np.random.default_rng(0), (X["group"] * 20 + X["trip"]).to_numpy()
    dated = X.assign(a=X["a"] + 500 * rng.normal(size=1200)[sets])
    holed = dated.assign(a=dated["a"].mask(rng.random(len(X)) < 0.03))
    holed["unknown"] = holed["a"].isna()
    clean, found = (lrl.MetaChoice("group", "trip").fit(t, y) for t in (X, holed))
    assert_allclose(
        found.mean_coefficients()[["a", "b", "c"]], clean.mean_coefficients(), atol=0.06
    )
    assert np.abs(found.predict_proba(holed) - clean.predict_proba(X)).mean() < 0.015


def test_the_missing_price_of_choosing_nothing_does_not_follow_its_sets_prices():
    rng, trip = np.random.default_rng(0), np.repeat(np.arange(1500), 3)
    kind = np.tile(["a", "b", "none"], 1500)
    price = np.where(
        kind == "none", np.nan, rng.normal(5, 1, 1500)[trip] + 0.1 * rng.normal(size=4500)
    )
    felt = (np.nan_to_num(5 - price) + rng.gumbel(size=4500)).reshape(-1, 3)
    X = pd.DataFrame({"g": trip % 50, "trip": trip, "kind": kind, "price": price})
    model = lrl.MetaChoice("g", "trip", varying=[]).fit(
        X, 1 * (felt == felt.max(1)[:, None]).ravel()
    )
    assert model.mean_coefficients()["price"][0] == pytest.approx(-1, abs=0.15)


@pytest.mark.parametrize("ordered", [False, True])
def test_the_first_level_is_the_types_and_a_constant_has_no_term(ordered, tmp_path):
    X, y = ratings()
    X = X.assign(arm=pd.Categorical(X["arm"], ["none", "c", "a", "b"], ordered), one=1.0)
    lrl.save(lrl.MetaRegressor("g").fit(X, y), tmp_path / "model")
    effects = lrl.load(tmp_path / "model").summary().effects.set_index("term")["estimate"]
    assert effects.index.tolist() == ["(intercept)", "x", "arm=a", "arm=b"]
    assert_allclose(effects[2:], [2, 3], atol=0.2)
