"""Tables that hold the same information give the same fit."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.metrics import log_loss

import lrl
from tests.models.mixed import FACTOR, MEAN, draw, rmse

pytestmark = pytest.mark.slow

SMALL = draw(40, 8)


def counted(X, y):
    """Return the distinct rows, and how often each occurs."""
    table = X.assign(y=y).value_counts().reset_index()
    return table[X.columns], table["y"], table["count"]


@pytest.mark.parametrize("loss", ["logistic", "squared"])
def test_counts_as_weights_do_as_well_as_one_row_a_trial(loss):
    rng, group = np.random.default_rng(0), np.repeat(np.arange(60), 90)
    X = pd.DataFrame({"group": group, "dose": rng.integers(-1, 2, len(group))})
    chance = expit(rng.normal(size=60)[group] + rng.normal(1, 0.4, 60)[group] * X["dose"])
    y, errors = 1 * (rng.random(len(group)) < chance), []
    for table in (counted(X, y), (X, y)):
        if loss == "logistic":
            found = lrl.MetaClassifier("group", weights="counts").fit(*table).predict_proba(X)[:, 1]
        else:
            found = lrl.MetaRegressor("group", weights="counts").fit(*table).predict(X)
        errors.append(rmse(found, chance))
    assert errors[0] < 1.05 * errors[1]


@pytest.mark.parametrize("scale", [1, 1 / 7, 1e-3])
def test_weights_that_may_be_counts_are_refused_until_their_meaning_is_given(scale):
    weights = scale * np.random.default_rng(0).integers(1, 50, 320)
    with pytest.raises(lrl.InputError, match=r"weights='counts'.*weights='relative'"):
        lrl.MetaRegressor("group").fit(SMALL.X, SMALL.y, weights)
    with pytest.raises(lrl.InputError, match="weights is 'survey'"):
        lrl.MetaRegressor("group", weights="survey").fit(SMALL.X, SMALL.y, weights)


def test_other_weights_are_relative_whatever_the_outcomes():
    weights = np.random.default_rng(0).uniform(5, 50, 320)
    found, expected = (
        lrl.MetaClassifier("group", weights=meaning)
        .fit(SMALL.X, SMALL.label, own)
        .predict_proba(SMALL.X)
        for meaning, own in ((None, weights), ("relative", weights / 99))
    )
    assert_allclose(found, expected, atol=1e-3)


def test_a_tally_with_a_column_of_means_is_read_as_counts_by_fit_and_evaluate():
    rng, group = np.random.default_rng(0), np.repeat(np.arange(40), 200)
    level, x = rng.normal(size=40), rng.integers(0, 2, 8000)
    y = 1 * (rng.random(8000) < expit(level[group] + x))
    rows = pd.DataFrame({"group": group, "x": x, "y": y, "age": rng.normal(40, 10, 8000)})
    tally = (
        rows.groupby(["group", "x", "y"]).agg(n=("y", "size"), age=("age", "mean")).reset_index()
    )
    model, X = (
        lrl.MetaClassifier("group", varying=[], weights="counts"),
        tally[["group", "x", "age"]],
    )
    asked = pd.DataFrame({"group": range(40), "x": 0, "age": 40.0})
    assert (
        rmse(model.fit(X, tally["y"], tally["n"]).predict_proba(asked)[:, 1], expit(level)) < 0.05
    )
    assert lrl.evaluate(model, X, tally["y"], sample_weight=tally["n"], shots=[32]).shots == (32,)


def test_rows_with_no_weights_are_typical_ones_or_get_a_notice():
    model = lrl.MetaRegressor("group").fit(SMALL.X, SMALL.y, np.full(320, 1000.0))
    assert_allclose(model.adapt(SMALL.X, SMALL.y).predict(SMALL.X), model.predict(SMALL.X))
    X, y = pd.DataFrame({"group": np.arange(40) // 2}), np.arange(40) % 2
    model = lrl.MetaClassifier("group", weights="counts").fit(X, y, np.resize([10, 50, 35, 25], 40))
    with pytest.warns(lrl.LrlWarning, match="mean weight of 30"):
        model.update(X, y)


def test_counts_that_were_scaled_to_a_mean_of_one_are_still_counts():
    X, y = pd.DataFrame({"group": np.arange(80) // 2}), np.arange(80) % 2
    counts, model = (
        np.random.default_rng(0).integers(1, 50, 80),
        lrl.MetaClassifier("group", weights="counts"),
    )
    found, expected = (
        model.fit(X, y, w).predict_proba(X) for w in (counts / counts.mean(), counts)
    )
    assert_allclose(found, expected, atol=1e-3)


def test_two_stacked_frequency_tables_are_counts_too():
    rng, group = np.random.default_rng(0), np.repeat(np.arange(60), 200)
    X = pd.DataFrame({"group": group, "x": rng.integers(0, 2, len(group))})
    y = np.round(0.2 * rng.normal(size=60)[group] + X["x"] + rng.normal(size=len(group)))
    stacked = map(pd.concat, zip(counted(X[::2], y[::2]), counted(X[1::2], y[1::2]), strict=True))
    found, expected = (
        lrl.MetaRegressor("group", weights="counts").fit(*t).predict(X) for t in (stacked, (X, y))
    )
    assert rmse(found, expected) < 0.01


@pytest.mark.parametrize("kind", ["class", "survey", "constant"])
def test_weights_that_are_not_counts_do_not_make_a_classifier_overconfident(kind):
    train, asked = (draw(100, 20, mean=MEAN / 2, factor=FACTOR / 3, seed=seed) for seed in (0, 1))
    weights = {
        "class": np.where(train.label, 1, 10),
        "survey": np.random.default_rng(0).integers(20, 200, 2000),
        "constant": np.full(2000, 30),
    }[kind]
    shift, scored = (np.log(10), np.where(asked.label, 1, 10)) if kind == "class" else (0, None)
    found = (
        lrl.MetaClassifier("group", weights="relative")
        .fit(train.X, train.label, weights)
        .predict_proba(asked.X)
    )
    loss, best = (
        log_loss(asked.label, p, sample_weight=scored) for p in (found, expit(asked.truth - shift))
    )
    assert loss < 1.06 * best


@pytest.mark.parametrize("rounding", ["float64", "float32", "widened", "printed"])
def test_a_column_that_is_constant_but_for_rounding_has_no_effect(rounding):
    price = np.random.default_rng(0).uniform(5, 500, 320).round(2)
    single = price.astype(np.float32)
    single = (single * np.float32(1.2) - single) / single
    tax = {
        "float64": (price * 1.2 - price) / price,
        "float32": single,
        "widened": single.astype(float),
        "printed": single.astype(str).astype(float),
    }[rounding]
    assert np.ptp(tax) > 0
    model = lrl.MetaRegressor("group").fit(X := SMALL.X.assign(tax=tax), SMALL.y)
    assert_allclose(model.predict(X.assign(tax=0.25)), model.predict(X), atol=1e-6)


@pytest.mark.parametrize(
    "shrink",
    [
        lambda k: 1e9 + k / 3,
        lambda k: (1e6 + k / 2).astype(np.float32),
        lambda k: k / 2**24,
        lambda k: (k / 2**20).astype(np.float16),
    ],
)
def test_a_column_that_looks_like_rounding_is_kept_if_the_target_follows_it(shrink):
    steps = SMALL.X["a"].round()
    tables = (SMALL.X.assign(a=a) for a in (shrink(steps), steps))
    found, expected = (lrl.MetaRegressor("group").fit(X, SMALL.y).predict(X) for X in tables)
    assert rmse(found, expected) < 0.02


@pytest.mark.parametrize("levels", [2, 150], ids=["dense", "sparse"])
def test_a_missing_cell_of_a_nearly_collinear_column_is_not_magnified(levels):
    data = draw(60, 10, factor=FACTOR[:, :1])
    X = data.X.assign(
        b=data.X["a"] + 1e-3 * data.X["b"], kind=[f"k{k % levels}" for k in range(600)]
    )
    holes = X.assign(b=X["b"].mask(X.index % 100 == 0))
    model = lrl.MetaRegressor("group").fit(holes, data.y)
    assert rmse(model.predict(X), data.truth) < 0.3
    assert rmse(model.predict(X.assign(b=np.nan)), data.truth) < np.std(data.y)


def test_the_representation_and_the_strength_give_the_predictions_with_collinear_columns():
    X = SMALL.X.assign(b=SMALL.X["a"] + 1e-2 * SMALL.X["b"])
    model = lrl.MetaRegressor("group").fit(X, SMALL.y)
    rows, y = model.encoder_.transform(X.to_numpy()[:8]), SMALL.y
    task, lam = lrl.Task(rows, (y[:8] - y.mean()) / y.std()), model.choice_.strength / 8
    coef = lrl.solve(task, model.representation_, loss="squared", lam=lam, tol=1e-12).coef
    assert_allclose(y.mean() + y.std() * rows @ coef, model.predict(X[:8]), atol=1e-4)


@pytest.mark.parametrize("shape", ["square", "cube", "difference"])
def test_nearly_collinear_columns_keep_their_signal(shape):
    rng, group = np.random.default_rng(0), np.repeat(np.arange(60), 10)
    t, gap = rng.integers(-10, 10, 600).astype(float), rng.normal(size=600)
    year = 2015 + t
    signal, awkward, plain = {
        "square": (0.05 * t**2, [year, year**2], [t, t**2]),
        "cube": (0.005 * t**3, [year, year**2, year**3], [t, t**2, t**3]),
        "difference": (gap, [1e4 * t, 1e4 * t + gap], [t, gap]),
    }[shape]
    truth = rng.normal(size=60)[group] + signal
    y, tables = truth + rng.normal(0, 0.5, 600), (np.c_[group, *x] for x in (awkward, plain))
    found, expected = (rmse(lrl.MetaRegressor(0).fit(X, y).predict(X), truth) for X in tables)
    assert found < 1.15 * expected


@pytest.mark.parametrize(
    ("kind", "y", "options"),
    [
        (lrl.MetaRegressor, SMALL.y, {}),
        (lrl.MetaRegressor, SMALL.y, {"factors": ["item"]}),
        (lrl.MetaClassifier, SMALL.label, {"loss": "hinge"}),
    ],
)
def test_the_order_of_the_rows_does_not_matter(kind, y, options):
    X, order = SMALL.X.assign(item=np.arange(320) % 7), np.random.default_rng(0).permutation(320)
    first, second = (kind("group", **options).fit(X.iloc[o], y[o]) for o in (order, order[::-1]))
    assert_allclose(first.coefficients(), second.coefficients(), atol=1e-4)


def test_indexes_that_are_out_of_step_are_refused(regressor):
    X, y = SMALL.X.sort_values("a").assign(group=lambda X: X["group"] + 1000), pd.Series(SMALL.y)
    for call in (lrl.MetaRegressor("group").fit, regressor.adapt, regressor.score):
        with pytest.raises(lrl.InputError, match="indexes of X and y are in different orders"):
            call(X, y)
    with pytest.raises(lrl.InputError, match="X and sample_weight"):
        regressor.adapt(X, y[X.index], y.abs())
    assert regressor.adapt(X, y[X.index]).score(X, y[X.index]) > 0.9


def test_a_tally_of_survey_weights_is_refused_and_survey_weights_need_no_task():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.integers(0, [40, 2, 2], (4000, 3)), columns=["group", "x", "y"])
    tally = rows.assign(w=rng.uniform(50, 150, 4000)).groupby([*rows])["w"].sum().reset_index()
    with pytest.raises(lrl.InputError, match="look like a tally"):
        lrl.MetaClassifier("group").fit(tally[["group", "x"]], tally["y"], tally["w"])
    plain, weighted = (
        lrl.MetaClassifier().fit(rows[["x"]], rows["y"], w).summary().effects["standard_error"]
        for w in (None, rng.uniform(50, 150, 4000))
    )
    assert_allclose(weighted, plain, rtol=0.1)
