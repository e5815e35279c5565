"""Quantiles, joint draws and totals, against closed forms and planted tables."""

import functools
import math
from typing import ClassVar

import attrs
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import lrl
from lrl.fitted import totals
from lrl.losses.poisson import Poisson
from tests.models.targets import KINDS, SHARES, estimator, planted, shares_below
from tests.models.test_counts import Tweedie
from tests.models.test_series import fitted, grid


@functools.cache
def fit(kind):
    draw = planted(kind, 500)
    return estimator(kind).fit(*draw(10)), draw


def cover(found, y):
    return np.mean((found["lower"].to_numpy() <= y) & (y <= found["upper"].to_numpy()))


@pytest.mark.parametrize("kind", KINDS)
def test_quantiles_have_their_shares_below_them(kind):
    model, draw = fit(kind)
    assert_allclose(shares_below(model, *draw(15)), SHARES, atol=0.03)


@pytest.mark.parametrize("kind", KINDS)
def test_means_deviations_quantiles_and_draws_are_of_one_distribution(kind):
    model, draw = fit(kind)
    X = pd.concat([draw(1)[0][:6], draw(1, new=True)[0][:3]]).reset_index(drop=True)
    X.loc[4, "x"] = np.nan
    draws, shares = model.sample_y(X, 40_000), np.array([0.01, 0.3, 0.8, 0.97])
    found = model.predict_quantiles(X, shares)[:, :, None]
    assert (np.mean(draws[:, None] < found, axis=2) < shares + 0.012).all()
    assert (np.mean(draws[:, None] <= found, axis=2) > shares - 0.012).all()
    if kind == "ordinal":
        chances = np.mean(draws[:, None] == model.classes_[:, None], axis=2)
        assert_allclose(chances, model.predict_proba(X), atol=0.012)
        return
    means, deviations = model.predict(X, return_std=True)
    assert_allclose((draws.mean(axis=1) - means) / deviations, 0, atol=0.025)
    assert_allclose(draws.std(axis=1), deviations, rtol=0.08)
    assert_allclose(
        np.transpose(model.predict_interval(X, 0.8)), model.predict_quantiles(X, [0.1, 0.9])
    )


def test_the_squared_loss_draws_have_the_closed_form_covariance():
    rng, (g, _) = np.random.default_rng(0), grid(400, 3)
    x = rng.normal(size=1200)
    y = 2 * rng.normal(size=400)[g] + (1 + rng.normal(size=400)[g]) * x + rng.normal(size=1200)
    model = lrl.MetaRegressor("g").fit(pd.DataFrame({"g": g, "x": x}), y)
    new = pd.DataFrame({"g": [0, 0, 0, 1, 1, -1, -1, -2], "x": [0.0, 1, -2, 1, 2, 0, 1, 1]})
    # The model's own variances, in the joint normal of all rows, with a flat prior on the mean.
    summary = model.summary()
    first, second, noise = summary.deviations["deviation"]
    both = first * second * summary.correlations["correlation"][0]
    A, groups = np.c_[np.ones(1208), np.r_[new["x"], x]], np.r_[new["g"], g]
    K = (groups[:, None] == groups) * (A @ [[first**2, both], [both, second**2]] @ A.T)
    K += 1e6 * A @ A.T + noise**2 * np.eye(1208)
    gains = np.linalg.solve(K[8:, 8:], K[8:, :8]).T
    expected, draws = K[:8, :8] - gains @ K[8:, :8], model.sample_y(new, 200_000)
    sizes = np.sqrt(np.diag(expected))
    assert_allclose(draws.mean(axis=1), gains @ y, atol=0.03)
    assert_allclose(np.corrcoef(draws), expected / np.outer(sizes, sizes), atol=0.01)
    assert_allclose(draws.std(axis=1), model.predict(new, return_std=True)[1], rtol=0.01)
    # Intervals are sized on held-out rows, and so differ a little from the likelihood's.
    assert_allclose(draws.std(axis=1), sizes, rtol=0.06)


def test_a_random_walks_draws_have_its_covariance():
    rng, (g, t) = np.random.default_rng(0), grid(150, 60)
    y = rng.normal(size=(150, 60)).cumsum(axis=1).ravel() + rng.normal(size=9000)
    model = fitted(pd.DataFrame({"g": g, "t": t}), y, loss="squared")
    draws = model.sample_y(pd.DataFrame({"g": g, "t": 60 + t})[t < 6], 2000).reshape(150, 6, -1)
    # With equal variances, the filter's steady state is the golden ratio less 1.
    expected = 0.618 + np.minimum.outer(*[np.arange(1, 7)] * 2) + np.eye(6)
    found, sizes = np.mean([np.corrcoef(own) for own in draws], axis=0), np.diag(expected) ** 0.5
    assert_allclose(found, expected / np.outer(sizes, sizes), atol=0.05)
    assert draws.sum(axis=(0, 1)).std() == pytest.approx((150 * expected.sum()) ** 0.5, rel=0.35)


@pytest.mark.parametrize("loss", [None, "poisson"])
@pytest.mark.slow
def test_totals_cover_where_the_series_of_a_region_move_together(loss):
    rng, (g, t) = np.random.default_rng(0), grid(240, 54)
    own, regions = (rng.normal(size=(n, 54)).cumsum(axis=1) for n in (240, 60))
    y = rng.poisson(1000 * np.exp(0.02 * own[g, t] + 0.03 * regions[g // 4, t]))
    X, past = pd.DataFrame({"g": g, "t": t}), t < 48
    model, later = fitted(X[past], y[past], loss=loss), X.assign(region=g // 4, y=y)[~past]
    for by in (["g"], ["region", "t"]):
        found, sums = model.predict_totals(later, by), later.groupby(by)["y"].sum().to_numpy()
        assert 0.83 < cover(found, sums) < 0.96


@pytest.mark.parametrize(
    "kind", ["squared", "overdispersed", "counts with zeros", "binomial", "ordinal"]
)
@pytest.mark.slow
def test_totals_of_groups_cover(kind):
    model, draw = fit(kind)
    for new in (False, True):
        X, y = (own[:2400] for own in draw(12, new))
        assert 0.83 < cover(model.predict_totals(X, "g"), y.reshape(-1, 12).sum(axis=1)) < 0.97


def test_rows_share_a_new_level_but_not_a_missing_one():
    rng, (g, _) = np.random.default_rng(0), grid(50, 40)
    item = rng.integers(100, size=2000)
    y = 2 * rng.normal(size=100)[item] + rng.normal(size=2000)
    model = lrl.MetaRegressor("g", factors=["item"]).fit(pd.DataFrame({"g": g, "item": item}), y)
    new = pd.DataFrame({"g": range(5), "item": [500, 500, 501, None, None]})
    expected = np.eye(5)
    expected[0, 1] = expected[1, 0] = 0.8
    assert_allclose(np.corrcoef(model.sample_y(new, 20_000)), expected, atol=0.06)


def test_a_wide_sparse_table_has_joint_draws_too():
    from scipy import sparse

    rng, (g, _) = np.random.default_rng(0), grid(40, 10)
    X = sparse.hstack(
        [g[:, None] + 1.0, sparse.random_array((400, 300), density=0.02, rng=0)], "csr"
    )
    model = lrl.MetaRegressor(0).fit(X, rng.normal(size=40)[g] + rng.normal(size=400))
    assert_allclose(
        model.sample_y(X[:20], 20_000).std(axis=1), model.predict(X[:20], True)[1], rtol=0.1
    )
    assert model.predict_totals(X, 0).shape == (40, 4)


def test_totals_add_up_in_the_order_and_the_types_of_their_keys():
    model, draw = fit("squared")
    X = draw(2)[0]
    X["day"] = pd.Timestamp("2024-01-09") + pd.to_timedelta(X.index % 3, "D")
    X["size"] = pd.Categorical(
        np.resize(["small", "large", None, "large"], 1000), ["small", "large"]
    )
    found = model.predict_totals(X, ["size", "day"], quantiles=[0.5])
    sums = (
        X.assign(p=model.predict(X))
        .groupby(["size", "day"], dropna=False, observed=True)["p"]
        .sum()
    )
    assert list(found.columns) == ["size", "day", "prediction", "lower", "upper", "quantile_0.5"]
    assert found[["size", "day"]].equals(sums.reset_index()[["size", "day"]])
    assert_allclose(found["prediction"], sums)
    assert_allclose(found["quantile_0.5"], sums, atol=1)
    assert model.predict_totals(X)["prediction"].tolist() == pytest.approx([sums.sum()])
    assert model.predict_totals(X, "g", None)["g"].tolist() == list(range(500))
    for rows in (
        pl.DataFrame(X[["g", "x"]].to_dict("list")),
        X[:4].to_dict("records"),
        X[["g", "x"]].to_numpy(),
    ):
        assert model.predict_totals(rows, 0)["prediction"][1] == pytest.approx(
            model.predict(X[2:4]).sum()
        )


def test_totals_made_in_pieces_are_those_of_the_draws(monkeypatch):
    model, draw = fit("lognormal")
    X = draw(6)[0][:60]
    expected = np.quantile(
        model.sample_y(X, 40_000).reshape(10, 6, -1).sum(axis=1), [0.05, 0.95], axis=1
    )
    monkeypatch.setattr(totals, "_SUMS", 70_000)
    monkeypatch.setattr(totals, "_BATCH", 30_000)
    assert_allclose(model.predict_totals(X[::-1], "g")[["lower", "upper"]].T, expected, rtol=0.03)


def test_a_forecast_has_quantiles_and_totals():
    rng, (g, t) = np.random.default_rng(0), grid(12, 20)
    X = pd.DataFrame({"g": g, "t": t, "region": np.array(["n", "s"])[g % 2]})
    model = fitted(X, 50 + g + rng.normal(size=240))
    rows = model.forecast(3, 0.8, quantiles=[0.9])
    assert_allclose(rows["quantile_0.9"], rows["upper"])
    later = rows[["g", "t"]].assign(region=np.array(["n", "s"])[rows["g"] % 2])
    assert model.forecast(3, 0.9, total_by=["region", "t"]).equals(
        model.predict_totals(later, ["region", "t"])
    )
    with pytest.raises(lrl.InputError, match="no 'town' to total by"):
        model.forecast(3, total_by="town")


def test_draws_follow_their_seed():
    model, draw = fit("poisson")
    X = draw(1)[0]
    assert np.array_equal(model.sample_y(X, 5), model.sample_y(X, 5, random_state=0))
    for other in (1, None, np.random.default_rng(0)):
        assert not np.array_equal(model.sample_y(X, 5), model.sample_y(X, 5, other))


def test_two_classes_have_draws_and_totals_and_more_need_an_order():
    X, y = planted("squared")(10)
    model = lrl.MetaClassifier("g").fit(X, np.where(y > 0, "yes", "no"))
    chances = model.predict_proba(X[:30])[:, 1]
    assert_allclose(np.mean(model.sample_y(X[:30], 10_000) == "yes", axis=1), chances, atol=0.02)
    assert model.predict_totals(X[:30])["prediction"][0] == pytest.approx(chances.sum())
    with pytest.raises(lrl.ComponentError, match="loss='ordinal'"):
        lrl.MetaClassifier("g").fit(X[:300], np.digitize(y[:300], [-2, 2])).sample_y(X)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, X: m.predict_quantiles(X, [5, 95]), "between 0 and 1"),
        (lambda m, X: m.predict_quantiles(X, []), "between 0 and 1"),
        (lambda m, X: m.predict_quantiles(X, [np.nan]), "between 0 and 1"),
        (lambda m, X: m.predict_totals(X, "state"), "'state' is missing"),
        (lambda m, X: m.predict_totals(X, interval=90), "between 0 and 1"),
        (
            lambda m, X: m.predict_totals(
                X.assign(x=X["x"].where(X.index != 7, np.inf))[::-1], "g"
            ),
            "row 492",
        ),
        (lambda m, X: m.sample_y(X, 0), "n_samples"),
        (lambda m, X: m.sample_y(X, 10**9), "use predict_totals"),
    ],
)
def test_a_bad_argument_is_named(call, message):
    model, draw = fit("squared")
    with pytest.raises(lrl.InputError, match=message):
        call(model, draw(1)[0])


@attrs.frozen
class InverseGaussian:
    """Half the deviance of an amount whose variance is its mean cubed, with a log link."""

    labels: ClassVar = None
    lipschitz: ClassVar = None
    dispersed: ClassVar = True
    conjugate, domain, step, inverse_link = (
        Poisson.conjugate,
        Poisson.domain,
        Poisson.step,
        Poisson.inverse_link,
    )

    def value(self, a, y):
        return (y * math.exp(-a) - 1) ** 2 / (2 * y)

    def derivative(self, a, y):
        return math.exp(-a) - y * math.exp(-2 * a)

    def curvature(self, a, y):
        return max(2 * y * math.exp(-2 * a) - math.exp(-a), 0.0)

    def accepts(self, y):
        return y > 0

    def variance(self, mean):
        return mean**3


@pytest.mark.parametrize(
    ("loss", "target"),
    [
        (InverseGaussian(), lambda rng, s, n: rng.wald(np.exp(s / 3), 4)),
        (Tweedie(), lambda rng, s, n: rng.gamma(rng.poisson(2 * np.exp(s / 2)), np.exp(s / 2))),
    ],
    ids=["inverse Gaussian", "Tweedie"],
)
def test_a_strangers_likelihood_gets_quantiles_and_draws(loss, target):
    draw = planted(({}, target))
    model, (X, y) = lrl.MetaRegressor("g", loss=loss).fit(*draw(20)), draw(15)
    assert_allclose(shares_below(model, X, y), SHARES, atol=0.03)
    assert model.sample_y(X, 100).mean() == pytest.approx(model.predict(X).mean(), rel=0.02)


def test_a_new_groups_count_has_the_quantiles_of_the_lognormal_mixture():
    model, _ = fit("poisson")
    mean, deviation = (own[0] for own in model.predict({"g": -1, "x": 3.0}, True))
    variance = np.log1p((deviation**2 - mean) / mean**2)
    rates = mean * np.exp(
        variance**0.5 * stats.norm.ppf((np.arange(4000) + 0.5) / 4000) - variance / 2
    )
    below = stats.poisson.cdf(np.arange(200)[:, None], rates).mean(axis=1)
    shares = [0.02, 0.25, 0.5, 0.9, 0.99]
    assert_allclose(
        model.predict_quantiles({"g": -1, "x": 3.0}, shares)[0],
        np.searchsorted(below, shares),
        atol=1,
    )


def test_new_groups_whose_noise_differs_much_have_totals_of_about_the_planted_width():
    rng, X = np.random.default_rng(0), pd.DataFrame({"g": np.arange(200).repeat(12)})
    y = rng.normal(size=200)[X["g"]] + rng.lognormal(0, 1, 200)[X["g"]] * rng.normal(size=2400)
    found = lrl.MetaRegressor("g").fit(X, y).predict_totals(X + 1000)
    deviation = np.sqrt(200 * 12**2 + 2400 * np.exp(2) + 2400**2 / 200)
    assert 0.85 < (found["upper"] - found["lower"])[0] / (3.29 * deviation) < 1.5


def test_a_very_unsure_count_has_the_deviation_of_its_draws():
    rng, X = np.random.default_rng(0), pd.DataFrame({"g": np.arange(60).repeat(8)})
    y = rng.poisson(np.exp(2 + 2.5 * rng.normal(size=60))[X["g"]])
    model, new = lrl.MetaRegressor("g", loss="poisson").fit(X, y), X[:1] - 1
    assert_allclose(model.predict(new, True)[1], model.sample_y(new, 100_000).std(), rtol=0.05)


@pytest.mark.parametrize("seed", [0, 4, 5])
@pytest.mark.thorough
def test_independent_series_are_drawn_independently(seed):
    rng, (g, t) = np.random.default_rng(seed), np.divmod(np.arange(300 * 30), 30)
    walks = 5 * rng.normal(size=(300, 1)) + 0.5 * rng.normal(size=(300, 30)).cumsum(axis=1)
    X, y = pd.DataFrame({"g": g, "t": t}), (50 + walks + rng.normal(size=(300, 30))).ravel()
    draws = lrl.MetaRegressor("g", time="t").fit(X, y).sample_y(X[t == 0].assign(t=30), 4000)
    assert draws.sum(axis=0).std() == pytest.approx(np.sqrt(draws.var(axis=1).sum()), rel=0.15)
