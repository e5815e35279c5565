"""The binomial and the ordinal loss, against statsmodels and planted tables."""

import copy
import functools

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.metrics import log_loss
from statsmodels.miscmodels.ordinal_model import OrderedModel

import lrl
from lrl.losses.ordinal import Ordinal
from lrl.testing import checks
from tests.models.targets import KINDS, THRESHOLDS, estimator, planted

BOTH = pytest.mark.parametrize("kind", ["binomial", "ordinal"])
WORDS = np.array(["poor", "fair", "good", "fine", "best"])


def error(model, X, y):
    if hasattr(model, "classes_"):
        return log_loss(y, model.predict_proba(X), labels=model.classes_)
    return -stats.binom.logpmf(y, X["n"], model.predict(X) / X["n"]).mean()


@functools.cache
def usual(kind):
    """Return the default fit of a small table, that table, and later rows of its groups."""
    draw = planted(kind, 40)
    rows = draw(10)
    return estimator(kind).fit(*rows), rows, draw(30)


def test_one_group_of_shares_gets_the_binomial_regression():
    X, y = planted("binomial", 1)(300)
    summary = lrl.MetaRegressor(loss="binomial", trials="n").fit(X[["x", "n"]], y).summary()
    rival = sm.GLM(np.c_[y, X["n"] - y], sm.add_constant(X["x"]), sm.families.Binomial()).fit()
    assert_allclose(
        summary.effects[["estimate", "standard_error"]].T, [rival.params, rival.bse], atol=2e-3
    )
    assert summary.log_likelihood == pytest.approx(rival.llf, abs=1)


def test_one_group_of_ratings_gets_the_cumulative_logit():
    X, y = planted("ordinal", 1)(1500)
    found = lrl.MetaClassifier(loss="ordinal").fit(X[["x"]], y).summary().effects
    rival = OrderedModel(y, X[["x"]], distr="logit").fit(method="bfgs", disp=0)
    thresholds = rival.model.transform_threshold_params(rival.params)[1:-1]
    assert found["term"].tolist() == ["1|2", "2|3", "3|4", "4|5", "x"]
    assert_allclose(found["estimate"], [*thresholds, rival.params["x"]], atol=0.03)
    assert_allclose(found["standard_error"][[4, 0]], rival.bse[:2], rtol=0.15)


@pytest.mark.parametrize(("groups", "rows"), [(1000, 3), (200, 15)])
@pytest.mark.thorough
def test_ratings_give_back_their_planted_thresholds(groups, rows):
    found = [
        estimator("ordinal").fit(*planted("ordinal", groups, seed)(rows)).summary()
        for seed in range(3)
    ]
    assert_allclose(
        np.mean([own.effects["estimate"] for own in found], axis=0), [*THRESHOLDS, 0.6], atol=0.13
    )
    assert np.mean([own.deviations["deviation"][0] for own in found]) == pytest.approx(
        1.05, rel=0.08
    )


@pytest.mark.parametrize(("kind", "scatter"), [("binomial", 0), ("overdispersed binomial", 0.7)])
def test_shares_show_their_own_overdispersion(kind, scatter):
    found = estimator(kind).fit(*planted(kind)(10)).summary().deviations
    assert found[found["grouping"] == "noise"]["deviation"].sum() == pytest.approx(scatter, abs=0.1)


def test_predictions_are_successes_out_of_the_trials():
    X, y = planted("binomial", 40)(10)
    model = estimator("binomial").fit(X.assign(n=X["n"] * (X.index > 0)), y * (X.index > 0))
    assert_allclose(model.predict(X.assign(n=7 * X["n"])), 7 * model.predict(X))
    assert not np.any([*model.predict(X.assign(n=0), True), *model.sample_y(X.assign(n=0), 3).T])
    assert (X["n"].to_numpy() >= model.sample_y(X, 50).T).all()
    assert "n" not in model.coefficients().columns


@pytest.mark.parametrize(
    ("n", "y", "message"),
    [
        (3, 4, "row 5.*more than the trials"),
        (0, 1, "row 5.*more than the trials"),
        (3, 0.5, "row 5.*no number of successes"),
        (3, -1, "row 5.*no number of successes"),
        (2.5, 1, "row 5.*no number of trials"),
        (np.nan, 1, "row 5.*no number of trials"),
    ],
)
def test_an_impossible_share_is_refused(n, y, message):
    X, given = planted("binomial", 4)(5)
    with pytest.raises(lrl.InputError, match=message):
        estimator("binomial").fit(
            X.assign(n=X["n"].where(X.index != 5, n)), np.where(X.index == 5, y, given)
        )


def test_trials_and_the_binomial_loss_go_together():
    X, y = planted("binomial", 4)(5)
    with pytest.raises(lrl.ComponentError, match="Trials need loss='binomial'"):
        estimator("binomial", loss="poisson").fit(X, y)
    with pytest.raises(lrl.InputError, match="Name their column with trials="):
        estimator("binomial", trials=None).fit(X, y)


def test_words_are_taken_in_the_order_of_their_type(tmp_path):
    model, (X, y), _ = usual("ordinal")
    expected = model.predict_proba(X)
    given = pd.Series(pd.Categorical(WORDS[y - 1], [*WORDS, "unused"], ordered=True))
    for words in (given, given.array, pl.Series(WORDS[y - 1], dtype=pl.Enum(WORDS))):
        lrl.save(estimator("ordinal").fit(X, words), tmp_path / "model")
        model = lrl.load(tmp_path / "model")
        assert model.classes_.tolist() == WORDS.tolist()
        assert_allclose(model.predict_proba(X), expected, atol=1e-9)
    assert (model.predict(X) == WORDS[expected.argmax(axis=1)]).all()
    row = {"g": 0, "x": 0.0}
    assert model.update(row, "best").predict_proba(row)[0, -1] > model.predict_proba(row)[0, -1]
    for words in (
        WORDS[y - 1],
        given.cat.as_unordered(),
        pl.Series(WORDS[y - 1], dtype=pl.Categorical),
    ):
        with pytest.raises(lrl.InputError, match="has no order"):
            estimator("ordinal").fit(X, words)


def test_two_ordered_classes_are_the_logistic_model():
    X, y = planted("ordinal", 60)(10)
    found, expected = (
        lrl.MetaClassifier("g", loss=own).fit(X, y > 3) for own in ("ordinal", "logistic")
    )
    assert_allclose(found.decision_function(X), expected.decision_function(X), atol=0.1)


@BOTH
def test_further_rows_are_learned_and_saved(kind, tmp_path):
    draw = planted(kind, 60)
    model, (new, y), later = estimator(kind).fit(*draw(10)), draw(12, True), draw(30, True)
    first = np.arange(len(y)) % 12 < 4
    lrl.save(model.update(new[first], y[first]), tmp_path / "model")
    updated, whole = (
        lrl.load(tmp_path / "model").update(new[~first], y[~first]),
        model.adapt(new, y),
    )
    assert error(updated, *later) == pytest.approx(error(whole, *later), rel=0.005)
    assert error(copy.deepcopy(model).partial_fit(new, y), *later) < 1.03 * error(whole, *later)
    assert error(whole, *later) < 0.95 * error(model, *later)
    assert updated.summary().effects.equals(model.summary().effects)


@BOTH
@pytest.mark.parametrize(
    "arguments", [{"refine": False}, {"solver": "sdca", "refine": False}], ids=str
)
@pytest.mark.thorough
def test_the_papers_optimum_predicts_about_as_well(kind, arguments):
    model, rows, later = usual(kind)
    assert error(estimator(kind, **arguments).fit(*rows), *later) < 1.05 * error(model, *later)


@BOTH
@pytest.mark.parametrize("part", ["trees", "factors", "time"])
@pytest.mark.slow
def test_each_further_part_finds_what_was_planted_for_it(kind, part, tmp_path):
    rng, (X, _) = np.random.default_rng(1), planted(kind, 50)(50)
    X = X.assign(item=rng.integers(0, 40, 2500), week=np.tile(np.arange(50), 50))
    scores = {
        "trees": 1.5 * np.cos(2 * X["x"].to_numpy()),
        "factors": rng.normal(size=40)[X["item"]],
        "time": 0.4 * rng.normal(size=(50, 50)).cumsum(axis=1).ravel(),
    }[part]
    y = KINDS[kind][1](rng, scores, X.get("n"))
    seen = X["week"] < 47 if part == "time" else rng.random(2500) < 0.7
    given = {"trees": True, "factors": ["item"], "time": "week"}
    plain, model = (
        estimator(kind, **a).fit(X[seen], y[seen]) for a in ({"varying": []}, {part: given[part]})
    )
    lrl.save(model, tmp_path / "model")
    model, later = lrl.load(tmp_path / "model"), (X[~seen], y[~seen])
    assert error(model, *later) < 0.9 * error(plain, *later)
    assert error(model.update(*later), *later) < error(model, *later)
    lower, upper = model.predict_quantiles(later[0], [0.05, 0.95]).T
    assert np.mean((lower <= later[1]) & (later[1] <= upper)) > 0.87
    assert "log odds" in model.summary().title


@BOTH
@pytest.mark.parametrize("time", [None, "week"])
@pytest.mark.slow
def test_evaluate_finds_that_sharing_helps(kind, time):
    X, y = planted(kind, 40)(16)
    y = pd.Categorical(WORDS[y - 1], WORDS, ordered=True) if kind == "ordinal" else y
    model = estimator(kind, time=time).fit(X.assign(week=X.index % 16), y)
    found = lrl.evaluate(estimator(kind, time=time), X.assign(week=X.index % 16), y, shots=[0, 6])
    assert "log odds" in lrl.report.html(model, found)
    shared = found.error["shared"]
    assert shared[1] < shared[0]
    assert all(shared[1] < 1.05 * errors[1] < 3 * shared[1] for errors in found.error.values())


@pytest.mark.parametrize("check", checks("loss", Ordinal([-1.5, 0, 0.25, 2])), ids=str)
def test_the_ordinal_loss_conforms_with_many_thresholds(check):
    check()


@pytest.mark.parametrize("kind", [np.array, lambda y: pd.Categorical(y, ordered=True)])
def test_half_stars_have_the_order_of_their_numbers(kind):
    X, y = planted("ordinal", 30)(8)
    halves, whole = (estimator("ordinal").fit(X, own) for own in (kind(y / 2), y))
    assert_allclose(halves.predict_proba(X), whole.predict_proba(X))
    assert_allclose(
        halves.predict_totals(X)["prediction"], whole.predict_totals(X)["prediction"] / 2
    )


def test_overdispersed_shares_have_about_the_likelihood_of_their_mixture():
    rng, X = np.random.default_rng(0), pd.DataFrame({"n": np.full(600, 100)})
    y = rng.binomial(100, stats.logistic.cdf(0.5 * rng.normal(size=600)))
    chances = stats.logistic.cdf(0.5 * stats.norm.ppf((np.arange(400) + 0.5) / 400))
    exact = np.log(stats.binom.pmf(y[:, None], 100, chances).mean(axis=1)).sum()
    found = lrl.MetaRegressor(loss="binomial", trials="n").fit(X.assign(x=rng.random(600)), y)
    assert found.summary().log_likelihood == pytest.approx(exact, rel=0.01)
