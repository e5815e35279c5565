"""`score` and `choose_lam`, against closed forms."""

import functools

import numpy as np
import pytest
from scipy import stats

import lrl
from tests.reference import as_sparse, assert_identical, planted

ALONE = lrl.Representation.identity(1)
SQUARED = {"loss": "squared", "lam": 0.5}


def constant(target, rows=6, **options):
    """A task whose rows are all alike, so that no shuffle matters."""
    return lrl.Task(np.ones((rows, 1)), np.full(rows, target), **options)


def noisy(count, seed):
    """y = w + noise, both standard normal. From k rows the best λ is 1/k."""
    rng = np.random.default_rng(seed)
    return [(np.ones((20, 1)), rng.normal() + rng.normal(size=20)) for _ in range(count)]


@pytest.mark.parametrize("form", [lambda task: task, as_sparse])
@pytest.mark.parametrize("by_size", [False, True])
def test_the_loss_is_that_of_ridge_around_the_mean(form, by_size):
    targets = np.array([0.0, 2.0, 5.0])
    tasks, B = (form(constant(y)) for y in targets), ALONE.with_mean([1.0])
    found = lrl.score(tasks, B, shots=[4, 0, 1], by_size=by_size, **SQUARED)
    left = np.array([1, 1 / 3, 1 / 9 if by_size else 1 / 3])  # λₜ / (1 + λₜ) of the distance
    losses = np.outer(left, targets - 1) ** 2 / 2
    assert (found.metric, found.shots, found.n_tasks) == ("loss", (0, 1, 4), 3)
    assert found.error == pytest.approx(losses.mean(axis=1))
    assert found.standard_error == pytest.approx(stats.sem(losses, axis=1))
    assert "0-shot  3.000 ± 2.5" in str(found)


def test_no_row_is_both_fitted_and_scored():
    # Each row has a feature of its own, so the others say nothing of it.
    tasks, B = [(np.eye(6), [1, 1, 1, -1, -1, -1])] * 5, lrl.Representation.identity(6)
    found = lrl.score(tasks, B, loss="hinge", lam=1e-3, shots=(1, 5))
    assert (found.metric, found.error.tolist()) == ("error rate", pytest.approx([0.5, 0.5]))
    assert lrl.score(tasks, B, loss="hinge", lam=1e-3, shots=5, metric="loss").error == 1


def test_rows_that_are_sorted_by_class_are_shuffled():
    tasks = [(np.repeat(np.eye(2), 20, axis=0), np.repeat([1, -1], 20))] * 5
    assert (
        lrl.score(tasks, lrl.Representation.identity(2), loss="hinge", lam=1, shots=16).error == 0
    )


def test_weights_count_and_weight_zero_is_absence():
    spoiled = lrl.Task(np.ones((3, 1)), [2.0, 99.0, 4.0], row_weights=[3, 0, 1], weight=3)
    tasks = [spoiled, constant(1.0), constant(99.0, weight=0)]
    found = lrl.score(tasks, ALONE, shots=0, **SQUARED)
    assert (found.n_tasks, *found.error) == pytest.approx((2, (3 * (3 * 2 + 8) / 4 + 0.5) / 4))


def test_short_tasks_are_left_out_with_a_notice():
    with pytest.warns(lrl.LrlWarning, match="1 of 3 tasks") as notices:
        found = lrl.score([constant(3), constant(3), constant(9, 4)], ALONE, shots=4, **SQUARED)
    assert (found.n_tasks, *found.error) == pytest.approx((2, 0.5))
    assert notices[0].filename == __file__


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"shots": 6}, "more than 6 rows, and there are none"),
        ({"shots": []}, "shots is empty"),
        ({"shots": [1.5]}, "shots is 1.5"),
        ({"metric": "error rate"}, "pass 'loss'"),
        ({"lam": 0, "shots": 0}, "lam is 0"),
        ({"tasks": []}, "no tasks"),
        ({"representation": lrl.Representation.identity(2)}, "2 are expected"),
        ({"loss": "hinge", "shots": 0}, r"Task 1: y\[0\] is 0"),
    ],
)
def test_score_names_bad_input(change, message):
    given = {"tasks": [constant(1), constant(0)], "representation": ALONE, "shots": 1}
    with pytest.raises(lrl.InputError, match=message):
        lrl.score(**given | SQUARED | change)


@pytest.mark.parametrize("shots", [1, 4])
def test_the_chosen_lam_is_the_bayes_one(shots):
    lams = 4.0 ** np.arange(-3, 3)
    found = lrl.choose_lam(noisy(5, 0), noisy(1000, 1), loss="squared", lams=lams, shots=shots)
    assert found.lam == 1 / shots
    assert list(found.scores) == sorted(lams, reverse=True)


@pytest.mark.parametrize("fit", [lrl.optimize, functools.partial(lrl.learn, mean=True)])
def test_the_choice_holds_what_fit_and_score_give(fit):
    tasks, held_out = planted("logistic", 30), planted("logistic", 20, rows=12, seed=1)
    model, how = {"loss": "logistic", "by_size": True}, {"shots": 2, "metric": "loss", "seed": 3}
    found = lrl.choose_lam(iter(tasks), iter(held_out), lams=[1, 0.01], fit=fit, **how, **model)
    assert_identical(found.representation, fit(tasks, lam=found.lam, **model).representation)
    again = lrl.score(held_out, found.representation, lam=found.lam, **how, **model)
    assert found.scores[found.lam].error.tolist() == again.error.tolist()


def test_the_default_values_follow_the_length_of_the_rows():
    tasks = [as_sparse(lrl.Task(100 * X, y)) for X, y in noisy(300, 0)]
    found = lrl.choose_lam(tasks[:5], tasks[5:], loss="squared", shots=10)
    assert (found.lam, list(found.scores)) == (1e3, [1e4, 1e3, 100, 10, 1, 0.1])


@pytest.mark.parametrize(("lams", "beyond"), [([1, 9, 81], "smaller"), ([1e-3, 0.01, 1], "larger")])
def test_a_best_value_at_an_end_gets_a_notice(lams, beyond):
    with pytest.warns(lrl.LrlWarning, match=f"lam=1. Add {beyond}"):
        lrl.choose_lam(noisy(5, 0), noisy(500, 1), loss="squared", lams=lams, shots=1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"lams": []}, "values to try"),
        ({"lams": 0.1}, "values to try"),
        ({"lams": [1, -1]}, "lams is -1"),
        ({"fit": "optimize"}, "Pass a function"),
        ({"fit": lambda tasks, **model: ALONE}, "Return the result"),
        ({"tasks": []}, "no tasks"),
    ],
)
def test_choose_lam_names_bad_input(change, message):
    with pytest.raises(lrl.InputError, match=message):
        lrl.choose_lam(
            **{"tasks": noisy(3, 0), "held_out": noisy(3, 1), "loss": "squared"} | change
        )
