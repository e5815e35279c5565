import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lrl_robust import Huber, Quantile
from scipy.optimize import brentq

import lrl
from lrl.testing import checks, strategies

LOSSES = ["huber", "quantile", Huber(0.25), Quantile(0.9)]
Y = np.array([0.1, 0.4, 0.5, 0.9, 1.3, 1.4, 2.0, 2.2, 1000.0])


def location(loss, solver):
    """Fit only an intercept to Y, with next to no penalty."""
    task, alone = lrl.Task(np.ones((len(Y), 1)), Y), lrl.Representation.identity(1)
    return lrl.solve(task, alone, loss=loss, lam=1e-4, solver=solver, tol=1e-9).coef[0]


@pytest.mark.parametrize("check", checks("loss", *LOSSES), ids=str)
def test_conformance(check):
    check()


@pytest.mark.parametrize("loss", LOSSES, ids=str)
@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(task=strategies.tasks(d=3), B=strategies.representations(3), lam=st.floats(0.01, 1))
def test_sdca_cvxpy_and_the_default_solver_agree(loss, task, B, lam):
    expected = lrl.solve(task, B, loss=loss, lam=lam, solver="cvxpy", tol=1e-6).primal
    for solver in ("sdca", None):
        solution = lrl.solve(task, B, loss=loss, lam=lam, solver=solver)
        assert solution.primal == pytest.approx(expected, rel=1e-5, abs=1e-9)


@pytest.mark.parametrize("solver", ["sdca", "cvxpy"])
@pytest.mark.parametrize(("level", "expected"), [(0.2, 0.4), (0.5, 1.3), (0.8, 2.2)])
def test_quantile_finds_the_order_statistic(level, expected, solver):
    assert location(Quantile(level), solver) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("solver", ["sdca", "cvxpy", "newton"])
def test_huber_finds_the_m_estimate(solver):
    expected = brentq(lambda w: np.clip(w - Y, -0.5, 0.5).mean() + 1e-4 * w, 0, 3)
    assert location(Huber(0.5), solver) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("loss", ["huber", "quantile"])
def test_outliers_do_not_hide_the_subspace(loss):
    planted = lrl.datasets.Planted(d=10, rank=2)
    tasks = [lrl.Task(t.X, t.y + 100 * (np.arange(20) < 2)) for t in planted.tasks(100)]

    def share_in_subspace(loss):
        B = lrl.optimize(tasks, loss=loss, lam=1e-3, tol=1e-2).representation.matrix()
        return np.trace(planted.subspace.T @ B @ planted.subspace)

    # Learning alone puts 0.2 there.
    assert share_in_subspace("squared") < 1 / 3
    assert share_in_subspace(loss) > 2 / 3


@pytest.mark.parametrize(
    ("name", "field", "value"),
    [("huber", "delta", 0), ("huber", "delta", np.nan), ("quantile", "level", 90)],
)
def test_a_bad_parameter_is_named(name, field, value):
    with pytest.raises(lrl.ComponentError, match=field):
        lrl.component("loss", name, **{field: value})
