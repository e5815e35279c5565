"""The solvers on every shape of task, with weights and a mean, and when they fall short."""

import math
import warnings

import attrs
import numpy as np
import pytest
from scipy import optimize

import lrl
from tests import reference
from tests.reference import PAIRS, as_sparse, planted

every_pair = pytest.mark.parametrize(("loss", "solver"), PAIRS)


def mixture(d, c_share=0.3):
    F = np.random.default_rng(0).standard_normal((d, 2))
    return lrl.Representation(c_share / d, F * math.sqrt(1 - c_share) / np.linalg.norm(F))


@every_pair
@pytest.mark.parametrize(("rows", "d"), [(200, 3), (6, 30)], ids=["tall", "wide"])
@pytest.mark.parametrize("c_share", [0.0, 0.3])
def test_weights_and_a_mean_on_dense_and_sparse_rows(loss, solver, rows, d, c_share):
    (task,), rng = planted(loss, 1, rows, d), np.random.default_rng(1)
    X, counts = task.X * (rng.random(task.X.shape) < 0.6), 1 + np.arange(len(task.y)) % 3
    task = lrl.Task(X, task.y, row_weights=counts - 1)
    B = mixture(d, c_share).with_mean(rng.standard_normal(d))
    value, coef = reference.primal(task, B.factor(), loss, 0.01, B.mean)
    for form in (task, as_sparse(task)):
        solution = lrl.solve(form, B, loss=loss, lam=0.01, solver=solver)
        assert solution.primal == pytest.approx(value, abs=1e-6)
        np.testing.assert_allclose(solution.coef, coef, atol=5e-3)
        assert not solution.alpha[counts == 1].any()


@every_pair
def test_a_task_is_solved_the_same_whatever_is_beside_it(loss, solver):
    tasks, model = planted(loss, 4), {"loss": loss, "lam": 0.01, "solver": solver}
    for task, together in zip(tasks, lrl.solve_many(tasks, mixture(6), **model), strict=True):
        np.testing.assert_allclose(
            lrl.solve(task, mixture(6), **model).coef, together.coef, atol=1e-3
        )


def test_by_size_divides_lam_by_the_rows():
    (task,) = planted("logistic", 1)
    solution = lrl.solve(task, mixture(6), loss="logistic", lam=0.1, by_size=True)
    value, _ = reference.primal(task, mixture(6).factor(), "logistic", 0.1 / len(task.y))
    assert solution.primal == pytest.approx(value, abs=1e-6)


@pytest.mark.parametrize("loss", reference.LOSSES)
def test_sdca_starts_warm_and_stops_on_the_gap(loss):
    batch, B = lrl.Batch.of(planted(loss, 5, rows=30), 1e-4), mixture(6)
    loss, brief = lrl.component("loss", loss), lrl.component("solver", "sdca", max_sweeps=1)
    assert brief.solve(batch, B, loss, 1e-6).status is lrl.Status.STOPPED_SHORT
    rough, fine = (lrl.component("solver", "sdca").solve(batch, B, loss, t) for t in (0.1, 1e-7))
    assert 1e-6 < np.max(1 - rough.dual / rough.primal) <= 0.1
    assert np.max(1 - fine.dual / fine.primal) <= 1.01e-7
    warm = brief.solve(attrs.evolve(batch, warm=fine.alpha), B, loss, 1e-6)
    assert warm.status is lrl.Status.CONVERGED


@pytest.mark.parametrize(
    ("name", "limit"), [("sdca", {"max_sweeps": 1}), ("newton", {"max_steps": 1})]
)
def test_stopping_short_shows_in_the_status_and_in_one_warning_a_run(name, limit):
    tasks = planted("logistic", 40, rows=30)
    model = {"loss": "logistic", "lam": 1e-6, "solver": lrl.component("solver", name, **limit)}
    runs = [
        lambda: lrl.solve(tasks[0], mixture(6), **model).status,
        lambda: lrl.solve_many(tasks, mixture(6), **model)[0].status,
        lambda: lrl.learn(tasks, **model).status,
    ]
    for run in runs:
        with pytest.warns(lrl.ConvergenceWarning, match="stopped short") as caught:
            assert run() is lrl.Status.STOPPED_SHORT
        assert [warning.filename for warning in caught] == [__file__]


@attrs.frozen
class Scaled:
    """A stranger's loss, scale·(a − y)²/2, with a parameter and none of the optional methods."""

    scale: float
    labels = lipschitz = None

    def value(self, a, y):
        return self.scale * (a - y) ** 2 / 2

    def conjugate(self, b, y):
        return b * y + b * b / (2 * self.scale)

    def domain(self, y):
        return -math.inf, math.inf

    def step(self, b, a, q, y):
        return (a - y + q * b) / (1 / self.scale + q)


@pytest.mark.parametrize("scale", [0.5, 3.0])
def test_a_loss_in_plain_python_runs_with_its_own_parameters(scale):
    (task,), M = planted("squared", 1), mixture(6).factor()
    best = optimize.minimize(
        lambda w: 0.05 * w @ w + scale * np.mean((task.X @ M @ w - task.y) ** 2) / 2, np.zeros(6)
    )
    solution = lrl.solve(task, mixture(6), loss=Scaled(scale), lam=0.1)
    assert solution.primal == pytest.approx(best.fun, rel=1e-6)


@pytest.mark.parametrize(("solver", "lacking"), [("cvxpy", "expression"), ("newton", "derivative")])
def test_a_loss_that_lacks_what_the_solver_needs_is_refused(solver, lacking):
    with pytest.raises(lrl.ComponentError, match=f"'{solver}'.*Scaled.*no {lacking}"):
        lrl.learn(planted("squared", 1), loss=Scaled(1.0), lam=0.1, solver=solver)


def test_newton_on_raw_columns_is_at_least_near_least_squares():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(5e4, 2e4, 30), rng.normal(2e3, 5, 30), rng.random(30)])
    y = X @ [1e-5, 0, 1] + rng.normal(0, 0.3, 30)
    with warnings.catch_warnings(action="ignore", category=lrl.ConvergenceWarning):
        solved = lrl.solve(lrl.Task(X, y), lrl.Representation.identity(3), loss="squared", lam=1e-6)
    assert solved.primal < 1.5 * np.linalg.lstsq(X, y)[1][0] / 60
