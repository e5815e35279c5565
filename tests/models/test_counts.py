"""Counts, against statsmodels, closed forms and the planted means."""

import copy
import math
from collections.abc import Callable
from contextlib import nullcontext
from typing import ClassVar

import attrs
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import special, stats
from sklearn.metrics import mean_poisson_deviance

import lrl
from lrl.losses.negative_binomial import NegativeBinomial
from lrl.losses.poisson import Poisson
from lrl.mixed.families.probing import check_scale, family_of
from lrl.testing import checks
from tests.models.families import counts


def poisson(task="group", **arguments):
    return lrl.MetaRegressor(task, **{"loss": "poisson", "exposure": "days"} | arguments)


def covered(model, X, y):
    lower, upper = model.predict_interval(X)
    assert (lower >= 0).all()
    return (lower <= y) & (y <= upper)


DRAW = counts(excess=0.3)
X, Y, _ = DRAW(12)


@pytest.fixture(scope="module")
def model():
    return poisson().fit(X, Y)


@pytest.mark.parametrize("task", ["group", None])
@pytest.mark.thorough
def test_groups_that_do_not_differ_get_the_poisson_regression_and_its_intervals(task):
    X, y, _ = counts(spread=0, slopes=0)(30)
    found = poisson(task).fit(X if task else X.drop(columns="group"), y).mean_coefficients(0.9)
    design, days = sm.add_constant(X[["a", "b"]].to_numpy()), X["days"].to_numpy()
    glm = sm.GLM(y, design, sm.families.Poisson(), exposure=days).fit()
    expected = np.column_stack([glm.params, glm.conf_int(0.1)])
    assert_allclose(found.to_numpy().reshape(3, 3), expected, atol=0.012 if task else 1e-3)


def test_overdispersed_counts_get_the_negative_binomial_regression_and_its_intervals():
    X, y, _ = counts(level=3, spread=0, slopes=0, excess=0.5)(30)
    found = poisson(None).fit(X.drop(columns="group"), y).mean_coefficients(0.9)
    rival = sm.NegativeBinomial(y, sm.add_constant(X[["a", "b"]]), exposure=X["days"]).fit(disp=0)
    expected = np.column_stack([rival.params, rival.conf_int(0.1)])[:3]
    assert_allclose(found.to_numpy().reshape(3, 3), expected, atol=2e-3)


@pytest.mark.parametrize(
    ("planted", "rows"),
    [
        ({"level": -2.5, "groups": 1500}, 5),
        ({"level": 2}, 20),
        ({"level": 14}, 20),
        ({"level": 2, "spread": 1.5, "excess": 0.5}, 20),
    ],
    ids=["rare", "usual", "millions", "overdispersed"],
)
@pytest.mark.thorough
def test_predictions_are_near_the_planted_means_and_have_their_total(planted, rows):
    draw = counts(**planted)
    model, (later, y, mean) = poisson().fit(*draw(rows)[:2]), draw(60)
    predicted = model.predict(later)
    assert mean_poisson_deviance(y, predicted) < 1.25 * mean_poisson_deviance(y, mean)
    assert predicted.sum() == pytest.approx(mean.sum(), rel=0.1)
    assert model.predict(later.assign(group=-1)).sum() == pytest.approx(mean.sum(), rel=0.15)


@pytest.mark.parametrize("noise", ["grows with the square", "grows with the mean"])
@pytest.mark.slow
def test_intervals_cover_small_and_large_counts_in_small_and_large_groups(noise):
    draw, rng = counts(160, level=3, spread=1.3), np.random.default_rng(1)

    def noisy(rows):
        X, _, mean = draw(rows)
        sizes = 2.5 if noise == "grows with the square" else mean / 4
        return X, rng.negative_binomial(sizes, sizes / (sizes + mean))

    model, (later, y) = poisson().fit(*noisy(np.tile([3, 40], 80))), noisy(50)
    inside, predicted = covered(model, later, y), model.predict(later)
    bands = np.searchsorted(np.quantile(predicted, [0.25, 0.75]), predicted)
    shares = pd.Series(inside).groupby([later["group"] % 2, bands]).mean()
    assert shares.between(0.84, 0.985).all(), shares


@pytest.mark.parametrize("level", [12, 14])
def test_intervals_cover_new_groups_however_large_the_counts(level):
    model = poisson().fit(*counts(level=level, slopes=0)(20)[:2])
    later, y, _ = counts(1000, level=level, slopes=0, seed=1)(1)
    assert 0.83 < covered(model, later.assign(group=-1), y).mean() < 0.95


@pytest.mark.parametrize("missing", [0.0, 0.7])
def test_a_missing_category_is_averaged_over_on_the_scale_of_the_counts(missing, tmp_path):
    (X, _, mean), rng = counts(30, level=3, slopes=0)(40), np.random.default_rng(1)
    kind = np.resize(list("abcd"), len(X))
    mean = mean * np.where(kind == "a", 0.1, 1)
    X = X.assign(kind=np.where(rng.random(len(X)) < missing, None, kind))
    lrl.save(poisson(varying=[]).fit(X, rng.poisson(mean)), tmp_path / "model")
    model, blank = lrl.load(tmp_path / "model"), X.assign(kind=None)
    assert model.predict(blank).sum() == pytest.approx(mean.sum(), rel=0.08)
    assert covered(model, blank, rng.poisson(mean)).mean() > 0.87


@pytest.mark.thorough
def test_a_new_level_of_a_factor_is_averaged_over_on_the_scale_of_the_counts():
    (X, _, mean), rng = counts(30, level=2, slopes=0)(40), np.random.default_rng(1)
    X = X.assign(item=rng.integers(0, 100, len(X)))
    mean = mean * np.exp(rng.normal(size=100))[X["item"]]
    model = poisson(factors=["item"], varying=[]).fit(X, rng.poisson(mean))
    assert model.predict(X.assign(item=-1)).sum() == pytest.approx(mean.sum(), rel=0.15)


def test_a_prediction_far_above_all_targets_gets_a_notice(model, tmp_path):
    lrl.save(model, tmp_path / "model")
    with pytest.warns(lrl.LrlWarning, match="over 10 times the largest target"):
        lrl.load(tmp_path / "model").predict(X.assign(a=8))
    # Neither a long exposure nor a busy new group is a reason for one.
    model.predict(X.assign(days=1e6))
    busy = X[:12].assign(group=-1)
    assert model.adapt(busy, 10**5 * (1 + Y[:12])).predict(busy).max() > 100 * Y.max()


def test_an_interval_is_that_of_the_poisson_distribution_once_the_mean_is_known():
    y = np.random.default_rng(0).poisson(40, 20_000)
    model = lrl.MetaRegressor(loss="poisson").fit(np.ones((len(y), 1)), y)
    assert_allclose(
        np.ravel(model.predict_interval([[1]], 0.95)), stats.poisson(40).interval(0.95), atol=1
    )
    assert_allclose(np.ravel(model.predict([[1]], True)), [y.mean(), y.mean() ** 0.5], rtol=0.01)


@pytest.mark.thorough
def test_a_prediction_is_proportional_to_its_exposure_in_any_unit(model):
    assert_allclose(model.predict(X.assign(days=3 * X["days"])), 3 * model.predict(X), rtol=1e-6)
    seconds = X.assign(days=86_400.0 * X["days"])
    assert_allclose(poisson().fit(seconds, Y).predict(seconds), model.predict(X), rtol=1e-5)
    assert "days" not in model.coefficients().columns


@pytest.mark.thorough
def test_no_exposure_means_no_events(model):
    closed = X[:30].assign(days=0)
    assert not np.any([*model.predict(closed, True), *model.predict_interval(closed)])
    longer = poisson().fit(pd.concat([X, closed]), np.append(Y, np.zeros(30)))
    assert_allclose(longer.predict(X), model.predict(X), rtol=0.01)


def test_rows_with_no_exposure_teach_nothing(model):
    closed = X[:3].assign(days=0), np.zeros(3)
    for call in model.update, model.adapt, copy.deepcopy(model).partial_fit:
        assert np.array_equal(call(*closed).predict(X, True), model.predict(X, True))
    with pytest.raises(lrl.InputError, match="No row has both a target and an exposure"):
        poisson().fit(*closed)


def test_a_duration_is_an_exposure_in_days(model, tmp_path):
    timed = X.assign(days=pd.to_timedelta(24 * X["days"], unit="h"))
    lrl.save(poisson().fit(timed, Y), tmp_path / "model")
    for rows in timed, X, timed.to_dict("records"):
        assert_allclose(lrl.load(tmp_path / "model").predict(rows), model.predict(X))
    # This model's numbers could be in any unit.
    with pytest.raises(lrl.InputError, match="exposure as a number"):
        model.predict(timed)


@pytest.mark.parametrize(
    ("days", "y", "message"),
    [
        (0, 2, "(?i)row 5.*is no exposure at all"),
        (-1, 2, "(?i)row 5.*is missing or negative"),
        (np.nan, 2, "(?i)row 5.*is missing or negative"),
        (1, -1, "(?i)row 5.*no possible target of Poisson"),
    ],
)
def test_an_impossible_row_is_refused_by_every_call(model, days, y, message):
    wrong = X.assign(days=X["days"].where(X.index != 5, days)), np.where(X.index == 5, y, Y)
    for call in poisson().fit, model.adapt, model.update:
        with pytest.raises(lrl.InputError, match=message):
            call(*wrong)


def test_an_exposure_needs_a_log_link_and_a_column_of_its_own():
    with pytest.raises(lrl.ComponentError, match="needs a loss with a log link"):
        poisson(loss="squared").fit(X, Y)
    with pytest.raises(lrl.InputError, match="no other role"):
        poisson(exposure="group").fit(X, Y)


def test_rates_are_refused():
    with pytest.raises(lrl.InputError, match="looks like rates"):
        poisson(exposure=None).fit(X, Y / 1000)


def test_counts_that_are_all_zero_predict_next_to_nothing():
    assert poisson().fit(X, 0 * Y).predict(X).max() < 0.05


def test_update_and_adapt_agree_and_a_file_keeps_both(model, tmp_path):
    new, y, _ = counts(8, excess=0.3, seed=1)(12)
    new, first = new.assign(group=new["group"] + 100), np.arange(len(y)) % 12 < 6
    lrl.save(model.update(new[first], y[first]), tmp_path / "model")
    updated = lrl.load(tmp_path / "model").update(new[~first], y[~first])
    assert_allclose(updated.predict(new, True), model.adapt(new, y).predict(new, True), rtol=0.08)
    assert np.array_equal(updated.predict_interval(X), model.predict_interval(X))


@pytest.mark.parametrize("arguments", [{"refine": False}, {"solver": "sdca"}, {"rank": 2}], ids=str)
@pytest.mark.thorough
def test_other_methods_predict_about_as_well(model, arguments):
    later, y, _ = DRAW(40)
    found, usual = (m.predict(later) for m in (poisson(**arguments).fit(X, Y), model))
    assert mean_poisson_deviance(y, found) < 1.1 * mean_poisson_deviance(y, usual)


@pytest.mark.thorough
def test_a_stream_predicts_about_as_well(tmp_path):
    draw = counts(200, excess=0.3)
    (X, y, _), (later, truth, _), model = draw(10), draw(20), poisson()
    for rows in np.split(np.arange(len(y)), 5):
        lrl.save(model.partial_fit(X.iloc[rows], y[rows]), tmp_path / "model")
        model = lrl.load(tmp_path / "model")
    found, usual = (m.predict(later) for m in (model, poisson().fit(X, y)))
    assert mean_poisson_deviance(truth, found) < 1.05 * mean_poisson_deviance(truth, usual)


@pytest.mark.parametrize("part", ["trees", "factors", "time"])
@pytest.mark.slow
def test_each_further_part_finds_what_was_planted_for_it(part, tmp_path):
    (X, _, mean), rng = counts(50, level=2)(50), np.random.default_rng(1)
    X = X.assign(item=rng.integers(0, 40, len(X)), week=np.tile(np.arange(50), 50))
    planted = {
        "trees": np.cos(2 * X["b"]),
        "factors": 0.7 * rng.normal(size=40)[X["item"]],
        "time": 0.2 * rng.normal(size=(50, 50)).cumsum(axis=1).ravel(),
    }
    y = rng.poisson(mean * np.exp(planted[part]))
    seen = X["week"] < 47 if part == "time" else rng.random(len(y)) < 0.7
    given = {"trees": True, "factors": ["item"], "time": "week"}
    plain, model = (poisson(**a).fit(X[seen], y[seen]) for a in ({}, {part: given[part]}))
    lrl.save(model, tmp_path / "model")
    model = lrl.load(tmp_path / "model")
    found, usual = (mean_poisson_deviance(y[~seen], m.predict(X[~seen])) for m in (model, plain))
    assert found < 0.6 * usual
    assert 0.85 < covered(model, X[~seen], y[~seen]).mean() < 0.97
    assert (
        mean_poisson_deviance(y[~seen], model.update(X[~seen], y[~seen]).predict(X[~seen])) < found
    )


@pytest.mark.slow
def test_evaluate_scores_the_deviance_and_the_report_names_the_link(model):
    found = lrl.evaluate(poisson(), X, Y, shots=[0, 4])
    theirs = lrl.evaluate(poisson(), X, Y, shots=[0, 4], metric=mean_poisson_deviance)
    assert found.metric == "deviance"
    assert_allclose(found.error["shared"], theirs.error["shared"])
    assert found.error["shared"][1] < min(found.error["alone"][1], found.error["boosted"][1])
    assert found.error["boosted"][1] < found.error["boosted"][0] < found.error["alone"][0]
    assert (found.coverage > 0.85).all()
    assert "on the log of the mean" in lrl.report.html(model, found)


@pytest.mark.parametrize("check", checks("loss", NegativeBinomial(2.5)), ids=str)
def test_the_negative_binomial_conforms(check):
    check()


@attrs.frozen
class Unlinked:
    """A correct Poisson loss that does not say what its score is."""

    labels: ClassVar = None
    lipschitz: ClassVar = None
    value, conjugate, domain, step = Poisson.value, Poisson.conjugate, Poisson.domain, Poisson.step
    derivative, curvature = Poisson.derivative, Poisson.curvature


@attrs.frozen
class Linked(Unlinked):
    dispersed: ClassVar = False
    accepts, inverse_link, variance = Poisson.accepts, Poisson.inverse_link, Poisson.variance


@attrs.frozen
class Unnormalised(Linked):
    def value(self, a, y):
        return math.exp(a) - y * a


@attrs.frozen
class Partial(Unlinked):
    inverse_link = Poisson.inverse_link


@pytest.mark.thorough
def test_a_plugins_poisson_loss_is_fitted_like_the_built_in_one(model):
    assert_allclose(poisson(loss=Linked()).fit(X, Y).predict(X, True), model.predict(X, True))


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (Unlinked(), "its scores are no predictions.*inverse_link"),
        (Unnormalised(), "must be half a deviance"),
        (Partial(), "also needs accepts, variance"),
    ],
    ids=str,
)
def test_a_loss_that_does_not_say_enough_is_refused(loss, message):
    with pytest.raises(lrl.ComponentError, match=message):
        lrl.MetaRegressor("group", loss=loss).fit(X, Y)


@attrs.frozen
class Valued:
    """As much of a loss as its family is found from."""

    labels: ClassVar = None
    value: Callable[[float, float], float]


@pytest.mark.parametrize(
    ("value", "follows"),
    [
        (lambda a, y: np.logaddexp(0, a) - y * a, False),
        (lambda a, y: y * math.exp(-a) + a, False),
        (lambda a, y: (a - 2 * y) ** 2, False),
        (lambda a, y: (a + y) ** 2, False),
        (lambda a, y: max(0.99 * (y - a), 0.01 * (a - y)), True),
        (lambda a, y: 0.9 * (y - a) + np.logaddexp(0, 2 * (a - y)) / 2, True),
        (lambda a, y: special.huber(0.1, a - y), True),
        (lambda a, y: max(abs(a - y) - 0.5, 0), True),
        (lambda a, y: math.expm1(10 * (a - y)) - 10 * (a - y), True),
    ],
    ids=["logit", "log", "half", "minus", "quantile", "smooth quantile", "huber", "tube", "linex"],
)
def test_an_undeclared_link_is_told_from_a_loss_on_the_residual(value, follows):
    refused = pytest.raises(lrl.ComponentError, match="its scores are no predictions")
    with nullcontext() if follows else refused:
        check_scale(family_of(Valued(value), lrl.component("solver", "sdca")))


@attrs.frozen
class Tweedie:
    """Half the deviance for the power 1.5. Newton's method never asks for a step."""

    labels: ClassVar = None
    lipschitz: ClassVar = None
    dispersed: ClassVar = True
    accepts, inverse_link, step = Poisson.accepts, Poisson.inverse_link, Poisson.step

    def value(self, a, y):
        return 2 * (math.exp(a / 4) - math.sqrt(y) * math.exp(-a / 4)) ** 2

    def conjugate(self, b, y):
        if y == 0:
            return 2 * b * (math.log(b) - 1) if b > 0 else 0.0
        root = math.sqrt(b * b + 4 * y)
        return 2 * b * math.log((b + root) / 2) - 2 * root + 4 * math.sqrt(y)

    def domain(self, y):
        return (-math.inf if y > 0 else 0.0), math.inf

    def derivative(self, a, y):
        return math.exp(a / 2) - y * math.exp(-a / 2)

    def curvature(self, a, y):
        return (math.exp(a / 2) + y * math.exp(-a / 2)) / 2

    def variance(self, mean):
        return mean**1.5


@pytest.mark.parametrize("unit", [1e-4, 1e4])
@pytest.mark.thorough
def test_amounts_that_are_often_zero_are_covered_in_any_unit(unit):
    draw, rng = counts(100, level=1), np.random.default_rng(1)

    def amounts(rows):
        X, _, mean = draw(rows)
        return X, unit * rng.gamma(rng.poisson(mean**0.5), mean**0.5), unit * mean

    model, (later, y, mean) = poisson(loss=Tweedie()).fit(*amounts(25)[:2]), amounts(50)
    assert np.std(np.log(model.predict(later) / mean)) < 0.35
    assert 0.88 < covered(model, later, y).mean() < 0.97


@pytest.mark.parametrize("excess", [0.0, 0.4])
@pytest.mark.slow
def test_a_large_table_shows_its_own_overdispersion(excess):
    found = poisson().fit(*counts(2000, excess=excess)(10)[:2]).summary().deviations
    noise = found[found["grouping"] == "noise"]["deviation"]
    assert (noise**2).sum() == pytest.approx(excess, abs=0.07)
