"""Choices among options, against statsmodels and a direct minimisation."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from statsmodels.discrete.conditional_models import ConditionalLogit

import lrl
from tests.models.families import choices
from tests.models.sampling import posterior

DRAW, NAMES = choices(), ["a", "b", "c"]
(X, Y, _), (LATER, TRUTH, CHANCES) = DRAW(12), DRAW(40)


def chooser(task="group", **arguments):
    return lrl.MetaChoice(task, **{"choice_set": "trip"} | arguments)


def loss(model, later=LATER, truth=TRUTH):
    return -np.log(model.predict_proba(later)[truth == 1, -1]).mean()


def by_set(values, X):
    return pd.Series(values, X.index).groupby([X["group"], X["trip"]])


@pytest.fixture(scope="module")
def model():
    return chooser().fit(X, Y)


@pytest.mark.parametrize("task", ["group", None])
def test_groups_that_do_not_differ_get_the_conditional_logit_and_its_intervals(task):
    X, y, _ = choices(40, spread=0)(20)
    X = X.assign(trip=X["trip"] + 100 * X["group"])
    found = chooser(task).fit(X if task else X.drop(columns="group"), y).mean_coefficients(0.9)
    rival = ConditionalLogit(y, X[NAMES], groups=X["trip"]).fit(disp=0)
    assert list(found.columns[::3]) == NAMES
    expected = np.column_stack([rival.params, rival.conf_int(0.1)])
    assert_allclose(
        found.to_numpy().reshape(3, 3), expected, atol=0.05 if task else 0.2 * rival.bse.max()
    )


def test_a_groups_tastes_are_their_posterior_mean(model):
    rows, y = LATER[LATER["group"] == 3].assign(group=99), TRUTH[LATER["group"] == 3]
    Z, B = model.encoder_.transform(lrl.tables.frames.as_table(rows)), model.representation_
    L = B.factor() / np.sqrt(model.choice_.strength)

    def losses(U):
        utilities = Z @ (B.mean[:, None] + L @ U.T)
        totals = pd.DataFrame(np.exp(utilities)).groupby(rows["trip"].to_numpy()).sum().to_numpy()
        return np.log(totals).sum(axis=0) - y @ utilities

    U, weights, mode = posterior(losses, L.shape[1])
    mean, mode = ((B.mean + L @ u)[:3] / model.encoder_.scale for u in (weights @ U, mode))
    found = model.adapt(rows, y).coefficients().query("group == 99")[NAMES].to_numpy()[0]
    assert np.abs(found - mean).max() < np.abs(mode - mean).max() / 3


def test_each_set_has_probabilities_that_sum_to_one_and_one_predicted_option(model):
    later = LATER.sample(frac=0.8, random_state=0)
    chances, predicted = model.predict_proba(later), model.predict(later)
    assert_allclose(by_set(chances[:, 1], later).sum(), 1)
    assert_allclose(chances.sum(axis=1), 1)
    assert (by_set(predicted, later).sum() == 1).all()
    assert (chances[:, 1] == by_set(chances[:, 1], later).transform("max"))[predicted == 1].all()
    assert model.score(LATER, TRUTH) == pytest.approx(model.predict(LATER)[TRUTH == 1].mean())


def test_own_tastes_beat_shared_ones_and_near_the_truth(model):
    best, pooled = -np.log(CHANCES[TRUTH == 1]).mean(), loss(chooser(varying=[]).fit(X, Y))
    assert loss(model) - best < 0.5 * (pooled - best)


def test_the_order_of_rows_the_sets_names_and_a_shift_within_sets_change_nothing(model):
    order = np.random.default_rng(0).permutation(len(Y))
    renamed = X.assign(trip=(X["group"] * 50 - X["trip"]).astype(str)).iloc[order]
    found = chooser().fit(renamed.reset_index(drop=True), Y[order] == 1)
    assert_allclose(found.predict_proba(LATER), model.predict_proba(LATER), atol=1e-6)
    shifted = LATER.assign(a=LATER["a"] + LATER["trip"])
    assert_allclose(model.predict_proba(shifted), model.predict_proba(LATER), atol=1e-9)


FAULTY = ((X["group"] == 7) & (X["trip"] == 3)).to_numpy()
FIRST = FAULTY & ~np.roll(FAULTY, 1)


@pytest.mark.parametrize(
    ("y", "weights", "problem"),
    [
        (Y * ~FAULTY, None, "no chosen option"),
        (np.where(FAULTY, FIRST | np.roll(FIRST, 1), Y), None, "2 chosen options"),
        (np.where(FAULTY & (Y == 0), np.nan, Y), None, "a row with no y"),
        (Y, 1.0 + FIRST, "rows of different weights"),
    ],
    ids=["none", "two", "blank", "weights"],
)
def test_a_faulty_set_is_named_by_every_call(model, y, weights, problem):
    for call in chooser().fit, model.adapt, model.update, model.score:
        with pytest.raises(lrl.InputError, match=f"set '3' of the task '7' has {problem}"):
            call(X, y, weights)


def test_sets_with_no_answer_or_one_option_are_left_out(model):
    lone = X[:1].assign(trip=500)
    longer = pd.concat([X, LATER.assign(trip=LATER["trip"] + 100), lone], ignore_index=True)
    found = chooser().fit(longer, np.concatenate([Y, np.nan * TRUTH, [1]]))
    assert_allclose(found.predict_proba(LATER), model.predict_proba(LATER), atol=0.02)
    assert_allclose(found.predict_proba(lone), [[0, 1]], atol=1e-12)


@pytest.mark.parametrize(
    ("arguments", "y", "message"),
    [
        ({"time": "c"}, Y, "cannot use time="),
        ({"loss": "hinge"}, Y, "Use loss='logistic'"),
        ({"choice_set": None}, Y, "as choice_set="),
        ({}, Y + (X["a"] > 1), "y holds 3 values"),
        ({}, 0 * Y, "has no chosen option. In all, 720 sets"),
    ],
    ids=["time", "loss", "unnamed", "ranks", "zeros"],
)
def test_what_cannot_be_made_right_is_refused(arguments, y, message):
    with pytest.raises(lrl.LrlError, match=message):
        chooser(**arguments).fit(X, y)


def test_a_column_that_tells_no_options_apart_gets_a_notice_and_no_effect():
    with pytest.warns(lrl.LrlWarning, match="have the same 'income'"):
        model = chooser().fit(X.assign(income=X["trip"] ** 2), Y)
    assert_allclose(model.coefficients()["income"], 0, atol=1e-9)


def test_update_is_near_adapt_and_a_file_keeps_it(model, tmp_path):
    new, first = LATER.assign(group=LATER["group"] + 100), (LATER["trip"] < 20).to_numpy()
    lrl.save(model.update(new[first], TRUTH[first]), tmp_path / "model")
    updated = lrl.load(tmp_path / "model").update(new[~first], TRUTH[~first])
    gaps = updated.predict_proba(new) - model.adapt(new, TRUTH).predict_proba(new)
    assert np.abs(gaps).mean() < 0.005
    assert np.array_equal(updated.predict_proba(X), model.predict_proba(X))


def test_the_papers_optimum_predicts_about_as_well(model):
    found = chooser(refine=False).fit(X, Y)
    assert loss(found) < 1.04 * loss(model)
    assert found.certificate_.gap < 1e-3


@pytest.mark.slow
def test_a_stream_predicts_about_as_well(tmp_path):
    draw, model = choices(300), chooser()
    (X, y, _), later = draw(8), draw(10)[:2]
    for part in range(5):
        rows = (X["group"] // 60 == part).to_numpy()
        lrl.save(model.partial_fit(X[rows], y[rows]), tmp_path / "model")
        model = lrl.load(tmp_path / "model")
    assert loss(model, *later) < 1.02 * loss(chooser().fit(X, y), *later)


def test_trees_find_a_curved_utility(tmp_path):
    draw = choices(curve=1.5)
    (X, y, _), later = draw(25), draw(30)[:2]
    lrl.save(chooser(trees=True).fit(X, y), tmp_path / "model")
    assert loss(lrl.load(tmp_path / "model"), *later) < 0.87 * loss(chooser().fit(X, y), *later)


@pytest.mark.parametrize("trees", [False, True])
def test_a_factor_gives_each_product_its_own_utility(trees):
    (X, _, chances), rng = DRAW(30), np.random.default_rng(1)
    X, effects = X.assign(product=rng.integers(0, 80, len(X))), rng.normal(size=80)
    felt = np.log(chances) + effects[X["product"]] + rng.gumbel(size=len(X))
    model = chooser(factors=["product"], trees=trees).fit(
        X, felt == by_set(felt, X).transform("max")
    )
    assert np.corrcoef(model.factor_effects("product")["(effect)"], effects)[0, 1] > 0.9
    assert model.factor_deviations_["product"] == pytest.approx(1, abs=0.25)


@pytest.mark.slow
def test_evaluate_scores_each_set_once_and_counts_shots_in_sets(model):
    # Twelve scored sets a group, since four leave the gain of sharing to the luck of the split.
    X, Y = LATER[kept := LATER["trip"] < 20], TRUTH[kept]
    found = lrl.evaluate(chooser(), X, Y, shots=[0, 8], baselines={"rows": LogisticRegression()})
    error = found.error
    assert error["alone"][0] == pytest.approx(np.log(by_set(Y, X).size()).mean(), abs=0.04)
    assert error["pooled"][0] == pytest.approx(error["pooled"][1])
    assert error["pooled"][0] < error["rows"][0] < 1.1 * error["pooled"][0]
    assert error["shared"][1] < 0.95 * min(
        error[name][1] for name in ("pooled", "boosted", "alone")
    )
    assert "on the utility" in lrl.report.html(model, found)


def test_what_all_options_of_a_set_share_changes_nothing(model):
    def shifted(X):
        day = np.random.default_rng(0).integers(0, 365, 1000)[X["group"] + 7 * X["trip"]]
        departure = pd.Timestamp("2025-01-01") + pd.to_timedelta(24 * day + X["a"], unit="h")
        return X.assign(a=departure, b=X["b"] + 1e4 * day)

    found = chooser().fit(shifted(X), Y)
    assert_allclose(found.predict_proba(shifted(LATER)), model.predict_proba(LATER), atol=1e-4)
    assert_allclose(found.mean_coefficients() / [24, 1, 1], model.mean_coefficients(), rtol=1e-3)


def test_a_set_of_one_option_teaches_nothing(model):
    assert np.array_equal(model.update(X[:1], [1]).predict_proba(X), model.predict_proba(X))


def test_pairs_need_labels_that_say_which_was_chosen():
    pairs = pd.DataFrame({"trip": np.arange(40) // 2, "a": np.sin(np.arange(40))})
    y = np.arange(40) % 2
    for labels in [0, 1], [0.0, 1.0], [False, True], ["No", "Yes"]:
        chooser(None).fit(pairs, np.array(labels)[y])
    for labels in ["chosen", "rejected"], [1, 2]:
        with pytest.raises(lrl.InputError, match="cannot show which marks the chosen one"):
            chooser(None).fit(pairs, np.array(labels)[y])
