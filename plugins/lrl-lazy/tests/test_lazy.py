import cvxpy as cp
import numpy as np
import pytest
from lrl_lazy import Lazy

import lrl
from lrl.testing import checks


@pytest.mark.parametrize("check", checks("learner", "lazy"), ids=str)
def test_conformance(check):
    check()


@pytest.mark.parametrize("rate", [0.1, 1.0, 10.0])
@pytest.mark.parametrize("tasks", [2, 9])
def test_plays_the_projection_that_cvxpy_finds(tasks, rate):
    G = np.random.default_rng(0).standard_normal((5, tasks))
    learner, setup = Lazy(rate), lrl.Setup(5, 1.0, None, None, lrl.component("oracle", "dense"), 0)
    state = learner.start(setup)
    for g in G.T:
        state = learner.step(state, g[:, None], setup)

    eta = rate / np.sqrt(sum(np.linalg.norm(np.outer(g, g)) ** 2 for g in G.T))
    B = cp.Variable((5, 5), PSD=True)
    cp.Problem(cp.Minimize(cp.sum_squares(B - eta * G @ G.T)), [cp.trace(B) == 1]).solve("CLARABEL")
    np.testing.assert_allclose(learner.iterate(state).matrix(), B.value, atol=1e-3)


def test_closes_most_of_the_distance_to_the_optimum():
    tasks = list(lrl.datasets.Planted(d=20).tasks(400))
    problem = {"loss": "squared", "lam": 1e-3}
    learned = lrl.learn(tasks, learner="lazy", **problem).representation
    alone = lrl.certify(tasks, lrl.Representation.identity(20), **problem).upper
    best = lrl.optimize(tasks, **problem).certificate.lower
    assert (alone - lrl.certify(tasks, learned, **problem).upper) / (alone - best) > 0.9
