"""`evaluate` says yes where sharing helps and no where it does not, with the right numbers."""

import numpy as np
import pytest

import lrl
from tests.models.mixed import FACTOR, NAMES, NOISE, draw, posterior, rmse

pytestmark = pytest.mark.slow

QUICK = lrl.MetaRegressor("group", strength=0.1, refine=False)


def test_the_errors_are_those_of_theory_and_it_says_yes():
    data, model, reports = draw(200, 12), lrl.MetaRegressor("group"), []
    found = lrl.evaluate(model, data.X, data.y, progress=reports.append)
    assert (found.metric, found.shots, found.n_tasks) == ("RMSE", (1, 2, 4, 8), 200)
    asked = draw(200, 30, seed=1)
    for k, shots in enumerate(found.shots):
        given = draw(200, shots, seed=2)
        best = rmse(posterior(given.X, given.y, asked.X)[0], asked.y)
        assert abs(found.error["shared"][k] - best) < 3.5 * found.standard_error["shared"][k]
    assert found.error["pooled"] == pytest.approx(np.hypot(np.linalg.norm(FACTOR), NOISE), rel=0.12)
    assert np.all(found.error["alone"] > found.error["shared"])
    assert found.helps
    assert str(found).splitlines()[-1] == found.verdict
    assert found.verdict.startswith("Sharing helps")
    assert reports[-1].done == reports[-1].total
    assert not hasattr(model, "n_features_in_")


def test_it_says_no_where_groups_do_not_differ():
    data = draw(60, 12, factor=np.zeros((4, 1)))
    found = lrl.evaluate(lrl.MetaRegressor("group", refine=False), data.X, data.y)
    assert not found.helps
    assert "does not help" in found.verdict
    assert found.verdict.endswith("one pooled model.")
    # The RMSE of n normal errors has the standard error σ/√(2n).
    assert found.standard_error["pooled"] == pytest.approx(NOISE / np.sqrt(2 * 60 * 4), rel=0.3)


def test_it_says_no_where_groups_share_nothing():
    data = draw(60, 12, mean=np.zeros(4), factor=np.diag([5**0.5, 1, 1, 1]))
    found = lrl.evaluate(lrl.MetaRegressor("group", refine=False), data.X, data.y)
    assert not found.helps
    assert found.verdict.endswith("learning each task alone.")


def test_a_held_out_row_never_leaks_into_its_own_prediction():
    data = draw(40, 6, mean=np.zeros(11), factor=np.zeros((11, 1)), noise=1)
    found = lrl.evaluate(QUICK, data.X, data.y, shots=[4])
    assert min(errors[0] for errors in found.error.values()) > 0.85


@pytest.mark.parametrize(("loss", "metric"), [("logistic", "log loss"), ("hinge", "error rate")])
def test_a_classifier_is_scored_against_chance(loss, metric):
    data = draw(60, 24, mean=np.zeros(4), factor=4 * FACTOR[:, 1:])
    model = lrl.MetaClassifier("group", loss=loss, strength=0.2, refine=False, tol=0.01)
    found = lrl.evaluate(model, data.X, data.label, shots=[4, 2])
    assert (found.metric, found.shots, found.helps) == (metric, (2, 4), True)
    chance = np.log(2) if loss == "logistic" else 0.5
    assert found.error["pooled"] == pytest.approx(chance, abs=0.06)


def test_the_seed_fixes_the_result_and_rows_that_do_not_count_leave_it():
    data, extra = draw(15, 6), np.arange(105) % 90
    first = lrl.evaluate(QUICK, data.X, data.y)
    y, weights = np.r_[data.y, [np.nan] * 8, [1e6] * 7], np.r_[np.ones(98), np.zeros(7)]
    same = lrl.evaluate(QUICK, data.X.iloc[extra], y, sample_weight=weights)
    assert str(first) == str(same) != str(lrl.evaluate(QUICK, data.X, data.y, seed=1))


def test_what_cannot_be_evaluated_is_refused(data):
    with pytest.raises(lrl.InputError, match="Name the task's column"):
        lrl.evaluate(lrl.MetaRegressor(), data.X[NAMES], data.y)
    for shots, message in (([50], "ask for fewer shots"), ([], "is empty"), ([0], "at least 1")):
        with pytest.raises(lrl.InputError, match=message):
            lrl.evaluate(QUICK, data.X, data.y, shots=shots)
    with pytest.raises(lrl.InputError, match="Pass a MetaRegressor"):
        lrl.evaluate("model.lrl", data.X, data.y)
