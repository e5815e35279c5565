"""The online learners against dense transcriptions of their rules, and their guarantees."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, optimize

import lrl
from lrl.testing import strategies
from tests import reference
from tests.reference import LABELS, LEARNERS, ORACLES, PAIRS, assert_feasible, planted

LAM = 0.05


def ridge_gradient(task, B, lam):
    """Return G(B) and its gradient for the squared loss, in closed form."""
    X, y = task.X, task.y
    alpha = np.linalg.solve(X @ B @ X.T + lam * len(y) * np.eye(len(y)), y)
    return lam / 2 * alpha @ y, -lam / 2 * X.T @ np.outer(alpha, alpha) @ X


def top_corner(matrix):
    v = np.linalg.eigh(matrix)[1][:, -1]
    return np.outer(v, v)


def algorithm_1(d, T, lam, eta=None):
    B = corner = np.diag(np.eye(d)[0])
    eta, total = eta or 1 / math.sqrt(T), 0
    for t in itertools.count(1):
        total = total + (yield B)
        gradient_of_F = eta * total + 4 / (lam * t**0.25) * (B - corner)
        B = (1 - 1 / t) * B + top_corner(-gradient_of_F) / t


def algorithm_2(d, T, lam, eta=None):
    B, eta, total = np.eye(d) / d, eta or lam / 2 * math.sqrt(math.log(d) / T), 0
    while True:
        total = total + (yield B)
        V = linalg.expm(-eta * total)
        B = V / np.trace(V)


def adahedge(d, T, lam):
    def potential(S):
        top = np.linalg.eigvalsh(S)[-1]
        if not delta:
            return top
        eta = math.log(d) / delta
        return top + math.log(np.trace(linalg.expm(eta * (S - top * np.eye(d))))) / eta

    B, S, delta = np.eye(d) / d, np.zeros((d, d)), 0.0
    while True:
        gradient = yield B
        delta += max(potential(S - gradient) - potential(S) + np.vdot(gradient, B), 0)
        S = S - gradient
        V = linalg.expm(math.log(d) / delta * S)
        B = V / np.trace(V)


def projected_descent(d, T, lam):
    B, squares = np.eye(d) / d, 0.0
    while True:
        gradient = yield B
        squares += np.sum(gradient**2)
        values, vectors = np.linalg.eigh(B - 0.3 / math.sqrt(squares) * gradient)
        cut = optimize.brentq(lambda c, v: np.maximum(v - c, 0).sum() - 1, -1, 2, (values,))
        B = vectors * np.maximum(values - cut, 0) @ vectors.T


def frank_wolfe(d, T, lam):
    B, total, squares = np.diag(np.eye(d)[0]), 0, 0.0
    while True:
        gradient = yield B
        total, squares = total + gradient, squares + np.sum(gradient**2)
        slope = total / math.sqrt(squares) + 2 * B
        direction = top_corner(-slope) - B
        B = B + np.clip(-np.vdot(slope, direction) / np.sum(2 * direction**2), 0, 1) * direction


RULES = {
    "ofw-paper": algorithm_1,
    "mmw-paper": algorithm_2,
    "mmw": adahedge,
    "ogd": projected_descent,
    "ofw": frank_wolfe,
}


@pytest.mark.parametrize("oracle", ORACLES)
@pytest.mark.parametrize(("d", "T"), [(4, 40), (30, 12)], ids=["narrow", "wide"])
@pytest.mark.parametrize("learner", LEARNERS)
def test_a_learner_matches_its_dense_transcription(learner, d, T, oracle):
    tasks, rule = planted("squared", T, d=d), RULES[learner](d, T, LAM)
    iterates, losses = [next(rule)], []
    for task in tasks:
        loss, gradient = ridge_gradient(task, iterates[-1], LAM)
        iterates.append(rule.send(gradient))
        losses.append(loss)
    weights = None if learner.endswith("paper") else np.arange(1, T + 2)
    learned = lrl.learn(
        tasks, loss="squared", lam=LAM, learner=learner, oracle=oracle, batch_size=1, tol=1e-14
    )
    average = np.average(iterates, axis=0, weights=weights)
    # The paper's steps are tiny, so the error is measured against the distance travelled.
    travelled = np.abs(average - iterates[0]).max()
    np.testing.assert_allclose(learned.representation.matrix(), average, atol=1e-5 * travelled)
    np.testing.assert_allclose(learned.history, list(enumerate(losses, 1)), atol=1e-6)


@pytest.mark.parametrize("name", ["ofw-paper", "mmw-paper"])
def test_the_papers_learners_take_an_eta_and_then_need_no_horizon(name):
    tasks, rule = planted("squared", 20), RULES[name](6, None, LAM, eta=30.0)
    iterates = [next(rule)]
    for task in tasks:
        iterates.append(rule.send(ridge_gradient(task, iterates[-1], LAM)[1]))
    learner = lrl.component("learner", name, eta=30)
    learned = lrl.learn(iter(tasks), loss="squared", lam=LAM, learner=learner, tol=1e-14)
    np.testing.assert_allclose(learned.representation.matrix(), np.mean(iterates, 0), atol=1e-6)
    with pytest.raises(lrl.InputError, match=r'"eta": 30\.0'):
        lrl.learn(tasks, loss="squared", lam=LAM, learner=name, state=learned.state)
    for eta in (0, -1, math.inf, math.nan, "big"):
        with pytest.raises(lrl.ComponentError, match="eta is"):
            lrl.component("learner", name, eta=eta)


def test_only_the_papers_learners_assume_the_unit_ball():
    learners = {name: lrl.component("learner", name) for name in LEARNERS}
    assuming = {name for name, it in learners.items() if getattr(it, "assumes_unit_ball", False)}
    assert assuming == {"ofw-paper", "mmw-paper"}


@pytest.mark.parametrize("name", LEARNERS)
@given(
    data=st.data(),
    d=st.integers(1, 6),
    rank=st.sampled_from([None, 1, 2]),
    oracle=st.sampled_from(ORACLES),
)
def test_every_iterate_is_psd_with_trace_one(name, data, d, rank, oracle):
    learner = lrl.component("learner", name)
    setup = lrl.Setup(d, LAM, rank, 6, lrl.component("oracle", oracle), 0)
    gradients = strategies.gradients(d, 3 if learner.batched else 1)
    state = learner.start(setup)
    for G in data.draw(st.lists(gradients, min_size=1, max_size=6)):
        state = learner.step(state, G, setup)
        assert_feasible(learner.iterate(state))
        assert learner.iterate(state).F.shape[1] <= (rank or d)


@pytest.mark.parametrize(("loss", "solver"), PAIRS)
@given(data=st.data(), d=st.integers(1, 6), learner=st.sampled_from(LEARNERS))
@pytest.mark.thorough
def test_the_average_is_feasible_and_frank_wolfe_keeps_it_thin(loss, solver, data, d, learner):
    tasks = data.draw(st.lists(strategies.tasks(LABELS[loss], d), min_size=1, max_size=3))
    B = lrl.learn(tasks, loss=loss, lam=LAM, solver=solver, learner=learner).representation
    assert_feasible(B)
    if learner.startswith("ofw"):
        assert np.linalg.matrix_rank(B.matrix(), 1e-12) <= len(tasks) + 1


@pytest.mark.parametrize("learner", ["ofw", "ofw-paper"])
def test_frank_wolfe_adds_at_most_one_to_the_rank_a_task(learner):
    B = lrl.learn(planted("hinge", 9, d=40), loss="hinge", lam=LAM, learner=learner).representation
    assert B.c == 0
    assert 1 < np.linalg.matrix_rank(B.matrix(), 1e-12) <= 10


def test_mmw_paper_keeps_its_regret_bound_where_standing_still_breaks_it():
    d, T, lam = 4, 400, 1.0
    signs = np.random.default_rng(0).choice([-1.0, 1.0], T)
    tasks = [lrl.Task(np.full((1, d), d**-0.5), [y]) for y in signs]
    # With one row x of unit length, G(B) = 1 − xᵀBx/2, which is 1/2 at best.
    best, bound = T / 2, 4 * math.sqrt(T * math.log(d)) / lam
    still = lrl.solve_many(tasks, lrl.Representation.identity(d), loss="hinge", lam=lam)
    assert sum(solution.dual for solution in still) - best > 1.5 * bound
    history = lrl.learn(tasks, loss="hinge", lam=lam, learner="mmw-paper").history
    assert len(history) == T
    assert 0 < sum(loss for _, loss in history) - best <= bound


@pytest.mark.parametrize("learner", ["mmw", "ogd", "ofw"])
@pytest.mark.parametrize("rank", [None, 4])
def test_an_adaptive_learner_finds_the_planted_subspace(learner, rank):
    source = lrl.datasets.Planted(20, 2)
    learned = lrl.learn(source.tasks(400), loss="squared", lam=1e-2, learner=learner, rank=rank)
    assert np.trace(source.subspace.T @ learned.representation.matrix() @ source.subspace) > 0.8


@pytest.mark.parametrize("learner", ["mmw", "ogd", "ofw"])
@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_an_adaptive_learner_ignores_the_unit_of_the_target(learner, unit):
    tasks, model = planted("squared", 40), {"loss": "squared", "lam": LAM, "learner": learner}
    plain = lrl.learn(tasks, mean=True, **model).representation
    scaled = lrl.learn([(t.X, unit * t.y) for t in tasks], mean=True, **model).representation
    reference.assert_close(scaled.with_mean(scaled.mean / unit), plain, atol=1e-6)


@pytest.mark.parametrize("learner", ["mmw", "ogd", "mmw-paper"])
def test_zero_gradients_leave_every_task_alone(learner):
    tasks = [lrl.Task(np.zeros((2, 3)), [1, -1])] * 3
    learned = lrl.learn(tasks, loss="hinge", lam=LAM, learner=learner)
    np.testing.assert_allclose(learned.representation.matrix(), np.eye(3) / 3, atol=1e-15)


@pytest.mark.parametrize("learner", ["ofw-paper", "mmw-paper"])
def test_the_papers_learners_need_a_horizon_and_one_task_at_a_time(learner):
    tasks, model = planted("hinge", 5), {"loss": "hinge", "lam": LAM, "learner": learner}
    with pytest.raises(lrl.InputError, match="Pass horizon="):
        lrl.learn(iter(tasks), **model)
    with pytest.raises(lrl.InputError, match=f"{learner}.*one task at a time"):
        lrl.learn(tasks, batch_size=2, **model)
    streamed = lrl.learn(iter(tasks), horizon=5, **model)
    reference.assert_identical(streamed.representation, lrl.learn(tasks, **model).representation)
