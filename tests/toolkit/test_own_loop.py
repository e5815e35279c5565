"""The parts of a hand-written online loop, and its regret."""

import attrs
import numpy as np
import pytest

import lrl
from tests import reference
from tests.reference import as_sparse, planted

MODEL = {"loss": "squared", "lam": 0.05}
TASKS = planted("squared", 12, d=4)


def ridge(task, B, lam=0.05):
    """Return G(B) for the squared loss, in closed form."""
    m = len(task.y)
    return lam / 2 * task.y @ np.linalg.solve(task.X @ B @ task.X.T + lam * m * np.eye(m), task.y)


def own_loop(name, tasks):
    learner, losses = lrl.component("learner", name), []
    setup = lrl.Setup(4, MODEL["lam"], horizon=len(tasks))
    state = learner.start(setup)
    for task in tasks:
        solution = lrl.solve(task, learner.iterate(state), tol=1e-14, **MODEL)
        state = learner.step(state, solution.gradient_factor(task, setup.lam), setup)
        losses.append(solution.primal)
    return losses


@pytest.mark.parametrize("form", [lambda task: task, as_sparse])
@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize("by_size", [False, True])
def test_the_gradient_is_the_slope_of_the_objective(form, loss, by_size):
    (task,), model = planted(loss, 1, d=4), {"loss": loss, "lam": 0.05, "by_size": by_size}
    task = form(lrl.Task(task.X, task.y, row_weights=[0, 1, 2, 3] * 2))
    D = np.array([[1, 2, 0, 0], [2, -1, 0, 1], [0, 0, 2, 0], [0, 1, 0, -2]])
    behind, here, ahead = (
        lrl.solve(task, lrl.Representation.from_matrix(np.eye(4) / 4 + h * D), tol=1e-15, **model)
        for h in (-1e-4, 0, 1e-4)
    )
    G = here.gradient_factor(task, 0.05 / 12 if by_size else 0.05)
    assert np.vdot(-G @ G.T, D) == pytest.approx((ahead.primal - behind.primal) / 2e-4, rel=1e-4)


def test_the_gradient_refuses_a_task_of_another_shape():
    solution = lrl.solve(TASKS[0], lrl.Representation.identity(4), **MODEL)
    with pytest.raises(lrl.InputError, match="task that was solved"):
        solution.gradient_factor(planted("squared", 1, rows=3, d=4)[0], 0.05)
    with pytest.raises(lrl.InputError, match="5 features"):
        solution.gradient_factor(planted("squared", 1, d=5)[0], 0.05)


@pytest.mark.parametrize("name", reference.LEARNERS)
def test_the_loop_plays_what_learn_plays(name):
    learned = lrl.learn(TASKS, learner=name, batch_size=1, tol=1e-14, **MODEL)
    assert own_loop(name, TASKS) == pytest.approx([loss for _, loss in learned.history])


def test_a_setup_takes_names_and_still_takes_positions():
    dense, lanczos = (lrl.component("oracle", name) for name in ("dense", "lanczos"))
    assert lrl.Setup(3, 0.1) == lrl.Setup(3, 0.1, None, None, dense, 0)
    assert lrl.Setup(3, 0.1, oracle="lanczos").oracle == lanczos


def test_a_setup_with_no_oracle_has_the_default():
    assert lrl.Setup(6, 0.1, None, None, None, 0) == lrl.Setup(6, 0.1, oracle="dense")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"oracle": "dence"}, "dense, lanczos"),
        ({"oracle": 3}, "Pass a name"),
        ({"d": 0.1}, "d is 0.1"),
        ({"lam": 0}, "lam is 0"),
        ({"rank": 0}, "rank is 0"),
        ({"horizon": -1}, "horizon is -1"),
    ],
)
def test_a_bad_setup_is_named(change, message):
    with pytest.raises(lrl.LrlError, match=message):
        lrl.Setup(**{"d": 3, "lam": 0.1} | change)


def test_regret_brackets_that_against_cvxpys_optimum():
    losses = own_loop("mmw", TASKS)
    exact = sum(losses) - len(TASKS) * reference.optimum(TASKS, **MODEL)
    learned = lrl.learn(TASKS, batch_size=1, tol=1e-14, **MODEL)
    for played in (losses, learned):
        found = lrl.regret(iter(TASKS), played, tol=1e-4, **MODEL)
        assert found.total - 1e-5 <= exact <= found.total + found.margin + 1e-5
        assert found.margin < 0.01 * exact
        best = [ridge(task, found.optimum.representation.matrix()) for task in TASKS]
        expected = list(enumerate(np.cumsum(np.subtract(losses, best)), 1))
        np.testing.assert_allclose(found.history, expected, atol=1e-6)


@attrs.frozen
class Still:
    batched = True

    def start(self, setup):
        return lrl.Representation.identity(setup.d)

    def step(self, state, G, setup):
        return state

    def iterate(self, state):
        return state

    def weight(self, t):
        return 1.0


@pytest.mark.parametrize("by_size", [False, True])
@pytest.mark.parametrize("batch_size", [1, 7])
def test_regret_follows_weights_through_mini_batches_and_a_thinned_history(by_size, batch_size):
    tasks = [
        lrl.Task(task.X[: 2 + t % 5], task.y[: 2 + t % 5], weight=t % 4)
        for t, task in enumerate(planted("squared", 800, d=4))
    ]
    model = MODEL | {"by_size": by_size}
    learned = lrl.learn(tasks, learner=Still(), batch_size=batch_size, tol=1e-14, **model)
    found = lrl.regret(tasks, learned, **model)
    sizes = np.array([len(task.y) if by_size else 1 for task in tasks])
    still, best = (
        np.array([ridge(task, B, 0.05 / m) for task, m in zip(tasks, sizes, strict=True)])
        for B in (np.eye(4) / 4, found.optimum.representation.matrix())
    )
    expected = 600 * np.average(still - best, weights=sizes * [task.weight for task in tasks])
    assert found.history[-1] == pytest.approx((600, expected), rel=1e-5)
    assert lrl.regret(tasks, still, **model).total == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"lam": 0.1}, "had lam=0.05"),
        ({"loss": "hinge", "tasks": planted("hinge", 12, d=4)}, "had loss=.*squared"),
        ({"mean": False}, "had mean=True, mean_ridge=1e-06"),
        ({"by_size": True}, "had by_size=False"),
        ({"tasks": TASKS[1:]}, "saw 12 tasks"),
        ({"tasks": []}, "no tasks"),
        ({"played": [1.0]}, "1 losses for 12 tasks"),
        ({"played": [np.nan] * 12}, "nan"),
        ({"played": lrl.Representation.identity(4)}, "what learn returned"),
    ],
)
def test_regret_refuses_what_is_not_the_run(change, message):
    model = MODEL | {"mean": True}
    with pytest.raises(lrl.InputError, match=message):
        lrl.regret(**{"tasks": TASKS, "played": lrl.learn(TASKS, **model), **model} | change)
