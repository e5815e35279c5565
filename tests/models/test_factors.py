"""`factors=`: further groupings, crossed or nested."""

import copy
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import log_loss

import lrl
from tests.models.mixed import rmse

pytestmark = pytest.mark.slow

USERS, ITEMS = np.random.default_rng(0).normal(size=(2, 2000)) * [[1.0], [0.8]]


def ratings(users=range(200), items=range(100), rows=8, seed=0):
    rng = np.random.default_rng(seed)
    user = np.repeat(users, rows)
    item, x = rng.choice(items, len(user)), rng.normal(size=len(user))
    truth = USERS[user] + ITEMS[item] + x
    X = pd.DataFrame({"user": user, "item": item, "x": x})
    label = truth + rng.logistic(size=len(x)) > 0
    return SimpleNamespace(X=X, truth=truth, y=truth + rng.normal(0, 0.5, len(x)), label=label)


DATA, LATER = ratings(), ratings(seed=1)


@pytest.fixture(scope="module")
def model():
    return lrl.MetaRegressor("user", factors=["item"]).fit(DATA.X, DATA.y)


def best_predictions(train, asked):
    """The closed form under the true variances and the true slope."""

    def kernel(A, B):
        user, item = (A[name].to_numpy()[:, None] == B[name].to_numpy() for name in A.columns[:2])
        return user + 0.8**2 * item

    K = kernel(train.X, train.X) + 0.5**2 * np.eye(len(train.y))
    return asked.X["x"] + kernel(asked.X, train.X) @ np.linalg.solve(K, train.y - train.X["x"])


def test_predictions_are_those_of_the_closed_form_with_the_true_variances(model):
    assert rmse(model.predict(LATER.X), best_predictions(DATA, LATER)) < 0.04
    assert model.factor_deviations_ == {"item": pytest.approx(ITEMS[:100].std(), rel=0.05)}


def test_a_crossed_design_agrees_with_statsmodels():
    from statsmodels.formula.api import mixedlm

    data = ratings(range(40), range(25))
    table, terms = data.X.assign(y=data.y, all=0), {n: f"0 + C({n})" for n in ("item", "user")}
    peer = mixedlm("y ~ x", table, groups="all", re_formula="0", vc_formula=terms).fit()
    model = lrl.MetaRegressor("user", factors="item", varying=[]).fit(data.X, data.y)
    effects = model.factor_effects("item")
    assert_allclose(effects["(effect)"], peer.random_effects[0].filter(like="item"), atol=0.02)
    assert_allclose(model.mean_coefficients().to_numpy()[0], peer.fe_params, atol=0.02)
    assert_allclose(model.predict(data.X), peer.fittedvalues, atol=0.03)
    assert model.factor_deviations_["item"] == pytest.approx(np.sqrt(peer.vcomp[0]), rel=0.05)


def test_effects_are_listed_by_level_and_rebuild_the_predictions(model):
    effects, own = model.factor_effects("item"), model.coefficients().set_index("user")
    assert list(effects.columns) == ["item", "(effect)", "(standard error)"]
    assert list(effects["item"]) == list(range(100))
    errors = effects["(effect)"] - ITEMS[:100]
    assert 0.75 < np.std((errors - errors.mean()) / effects["(standard error)"]) < 1.3
    own, level = own.loc[LATER.X["user"]], effects["(effect)"].to_numpy()[LATER.X["item"]]
    rebuilt = own["(intercept)"] + own["x"] * LATER.X["x"].to_numpy() + level
    assert_allclose(model.predict(LATER.X), rebuilt, atol=1e-9)


def test_an_unknown_or_missing_level_adds_nothing_but_doubt(model):
    X = pd.DataFrame({"user": 0, "item": [3, 5000, None], "x": 0.0})
    mean, spread = model.predict(X, return_std=True)
    assert mean[0] - mean[1] == pytest.approx(model.factor_effects("item")["(effect)"][3])
    assert (mean[1], spread[1]) == (mean[2], spread[2])
    for asked in (LATER, ratings(items=range(100, 2000), seed=1)):
        mean, spread = model.predict(asked.X, return_std=True)
        assert 0.85 < np.mean(abs(mean - asked.y) < 1.645 * spread) < 0.95


def test_a_new_class_in_a_known_school_gets_the_schools_effect():
    rng, group = np.random.default_rng(0), np.repeat(np.arange(300), 6)
    schools, classes = 2 * rng.normal(size=30), 0.5 * rng.normal(size=300)
    # Every school calls its classes 0 to 9.
    X = pd.DataFrame({"school": group // 10, "class": group % 10})
    y = schools[group // 10] + classes[group] + rng.normal(size=1800)
    new = pd.DataFrame({"school": np.arange(30), "class": 99})
    for task, factor in ((["school", "class"], "school"), ("school", ["school", "class"])):
        model = lrl.MetaRegressor(task, factors=[factor]).fit(X, y)
        assert rmse(model.predict(new), schools) < 0.3
    assert model.factor_deviations_ == {"school:class": pytest.approx(0.5, abs=0.08)}
    assert len(model.factor_effects(["class", "school"])) == 300


@pytest.mark.parametrize("nested", [True, False])
def test_intervals_and_deviations_hold_where_levels_have_few_rows(nested):
    rng, group = np.random.default_rng(0), np.repeat(np.arange(900), 5)
    level = group // 3 if nested else rng.integers(0, 2000, len(group))
    X, own = pd.DataFrame({"group": group, "level": level}), rng.normal(0, 0.7, (2, 900))
    y, later, other = (own[k, group] + USERS[level] + rng.normal(0, 0.3, 4500) for k in (0, 0, 1))
    model = lrl.MetaRegressor("group", factors=["level"]).fit(X, y)
    assert model.factor_deviations_["level"] == pytest.approx(USERS[level].std(), rel=0.08)
    for asked, target in ((X, later), (X.assign(group=-1), other)):
        mean, spread = model.predict(asked, return_std=True)
        assert 0.86 < np.mean(abs(mean - target) < 1.645 * spread) < 0.94


def test_a_factor_that_does_not_matter_has_a_small_deviation(model):
    X = DATA.X.assign(weekday=np.random.default_rng(9).integers(0, 5, 1600), nothing=np.nan)
    found = lrl.MetaRegressor("user", factors=["item", "weekday", "nothing"]).fit(X, DATA.y)
    deviations = found.factor_deviations_
    assert deviations["item"] == pytest.approx(model.factor_deviations_["item"], rel=0.01)
    assert deviations["weekday"] < 0.1


def test_adapt_uses_known_levels_and_learns_new_ones(model):
    new, asked = (ratings(range(200, 400), range(50, 150), seed=seed) for seed in (2, 3))
    adapted = model.adapt(new.X, new.y)
    before, after = (m.factor_effects("item")["(effect)"] for m in (model, adapted))
    assert (len(before), len(after)) == (100, 150)
    assert np.array_equal(after[:100], before)
    assert rmse(after[100:], ITEMS[100:150]) < 0.25
    assert rmse(adapted.predict(asked.X), asked.truth) < 0.28


def test_a_stream_keeps_up_with_a_fit_of_all_rows(model):
    parts = [ratings(range(k, k + 200), range(k // 2 + 100), seed=k) for k in (200, 400, 600)]
    streamed, asked = copy.copy(model), ratings(range(800), range(400), seed=1)
    for part in parts:
        streamed.partial_fit(part.X, part.y)
    X, y = pd.concat(p.X for p in (DATA, *parts)), np.concatenate([p.y for p in (DATA, *parts)])
    whole = lrl.MetaRegressor("user", factors=["item"]).fit(X, y)
    errors = [rmse(m.predict(asked.X), asked.y) for m in (streamed, whole)]
    assert errors[0] < 1.03 * errors[1]


def test_a_cluster_fits_levels_that_the_sample_lacks(client):
    late = ratings(range(200, 300), range(50, 150), seed=2)
    partitions = [partial(tuple, (part.X, part.y, None)) for part in (DATA, late)]
    model, X = lrl.MetaRegressor("user", factors=["item"]), pd.concat([DATA.X, late.X])
    there = model.fit_partitions(DATA.X, DATA.y, partitions=partitions, client=client).predict(X)
    assert len(model.factor_effects("item")) == 150
    assert rmse(there, model.fit(X, np.r_[DATA.y, late.y]).predict(X)) < 0.03


@pytest.mark.parametrize("options", [{"refine": False}, {"rank": 1}])
def test_other_methods_learn_the_levels_too(options):
    model = lrl.MetaRegressor("user", factors=["item"], **options).fit(DATA.X, DATA.y)
    assert rmse(model.predict(LATER.X), LATER.truth) < 0.33


@pytest.mark.parametrize("loss", ["logistic", "hinge"])
def test_a_classifier_gains_from_a_factor(loss):
    data, kind = ratings(rows=25), partial(lrl.MetaClassifier, "user", loss=loss)
    models = kind(factors=["item"]).fit(data.X, data.label), kind()
    models[1].fit(data.X.drop(columns="item"), data.label)
    crossed, plain = (np.mean(m.predict(LATER.X) != (LATER.truth > 0)) for m in models)
    assert crossed < 0.85 * plain


def test_each_of_three_classes_has_its_own_effects():
    y, asked = (np.digitize(data.y, [-0.7, 0.7]) for data in (DATA, LATER))
    model = lrl.MetaClassifier("user", factors=["item"]).fit(DATA.X, y)
    effects = model.factor_effects("item").pivot(index="item", columns="(class)", values="(effect)")
    assert np.corrcoef(effects[2] - effects[0], ITEMS[:100])[0, 1] > 0.85
    blind = model.predict_proba(LATER.X.assign(item=-1))
    assert log_loss(asked, model.predict_proba(LATER.X)) < 0.9 * log_loss(asked, blind)


def test_factors_come_back_from_a_file_and_do_not_depend_on_threads(model, tmp_path):
    lrl.save(model, tmp_path / "model")
    new, twin = ratings(range(200, 210), range(90, 110)), copy.copy(model).set_params(n_jobs=2)
    expected = model.adapt(new.X, new.y).predict(new.X, True)
    for other in (lrl.load(tmp_path / "model"), twin.fit(DATA.X, DATA.y)):
        assert np.array_equal(other.adapt(new.X, new.y).predict(new.X, True), expected)


def test_evaluate_gives_the_levels_to_the_pooled_model_too():
    found = lrl.evaluate(lrl.MetaRegressor("user", factors=["item"]), DATA.X, DATA.y, shots=[4])
    # With four rows of a user the best error is about 0.58, and with none 1.14.
    assert found.error["shared"][0] < 0.62
    assert found.error["pooled"][0] < 1.22


@pytest.mark.parametrize(
    ("factors", "message"),
    [
        (["iten"], "iten"),
        (["user"], "same as the task"),
        (["item", ["item"]], "same as another factor"),
        ([[]], "Give each factor a column"),
    ],
)
def test_a_bad_factor_is_named(factors, message):
    with pytest.raises(lrl.InputError, match=message):
        lrl.MetaRegressor("user", factors=factors).fit(DATA.X, DATA.y)


def test_what_is_not_a_factor_has_no_effects(model):
    with pytest.raises(lrl.InputError, match="The factors are 'item'"):
        model.factor_effects("x")
    with pytest.raises(lrl.InputError, match="item"):
        model.predict(DATA.X.drop(columns="item"))


def test_too_many_levels_are_refused(monkeypatch):
    monkeypatch.setattr("lrl.tables.levels.MAX_FACTOR_LEVELS", 99)
    with pytest.raises(lrl.InputError, match="over 99 levels"):
        lrl.MetaRegressor("user", factors=["item"]).fit(DATA.X, DATA.y)
