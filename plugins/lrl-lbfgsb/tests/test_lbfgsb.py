import numpy as np
import pytest
from lrl_lbfgsb import LBFGSB

import lrl
from lrl.testing import checks

TASKS = list(lrl.datasets.Planted(d=8).tasks(5, 40, classify=True))
ALONE = lrl.Representation.identity(8)


@pytest.mark.parametrize("check", checks("solver", "lbfgsb"), ids=str)
def test_conformance(check):
    check()


@pytest.mark.parametrize("loss", ["hinge", "logistic", "squared"])
def test_agrees_with_cvxpy(loss):
    ours, theirs = (
        lrl.solve_many(TASKS, ALONE, loss=loss, lam=1e-3, solver=solver)
        for solver in ("lbfgsb", "cvxpy")
    )
    np.testing.assert_allclose([s.primal for s in ours], [s.primal for s in theirs], rtol=1e-6)


def test_converges_on_features_far_from_centred():
    rng = np.random.default_rng(0)
    X, y = 300 + rng.standard_normal((40, 8)), rng.standard_normal(40)
    ridge = np.linalg.solve(X.T @ X / 40 + 8e-3 * np.eye(8), X.T @ y / 40)
    solution = lrl.solve(lrl.Task(X, y), ALONE, loss="squared", lam=1e-3, solver="lbfgsb")
    np.testing.assert_allclose(solution.coef, ridge, atol=1e-3)


def test_says_when_it_stops_short():
    with pytest.warns(lrl.ConvergenceWarning):
        solution = lrl.solve(TASKS[0], ALONE, loss="hinge", lam=1e-3, solver=LBFGSB(max_steps=1))
    assert solution.status is lrl.Status.STOPPED_SHORT
