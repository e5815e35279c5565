"""The paper's Lemmas 3 and 5, for every loss with every solver."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lrl
from lrl.testing import strategies
from tests import reference
from tests.reference import LABELS, LOSSES, PAIRS, SOLVERS


def for_every_pair(test):
    """Run a property for each loss and solver. Eight pairs share the work, so each draws fewer."""
    test = given(data=st.data(), lam=st.sampled_from([1e-3, 0.03, 1.0]))(test)
    test = settings(max_examples=settings().max_examples // 2)(test)
    return pytest.mark.parametrize(("loss", "solver"), PAIRS)(test)


def draw_task(data, loss):
    task = data.draw(strategies.tasks(LABELS[loss]))
    return task, task.X.shape[1]


def draw_solved(data, loss, solver, lam):
    task, d = draw_task(data, loss)
    B = data.draw(strategies.representations(d))
    return task, lrl.solve(task, B, loss=loss, lam=lam, solver=solver)


def from_matrix(B):
    values, vectors = np.linalg.eigh(B)
    return lrl.Representation.from_factor(vectors * np.sqrt(np.maximum(values, 0)))


def gradient(task, solution, lam):
    u = task.X.T @ solution.alpha
    return -lam / 2 * np.outer(u, u)


@for_every_pair
def test_the_dual_value_is_the_primal_minimum(loss, solver, data, lam):
    task, d = draw_task(data, loss)
    M = data.draw(strategies.factors(d))
    value, coef = reference.primal(task, M, loss, lam)
    solution = lrl.solve(task, lrl.Representation.from_factor(M), loss=loss, lam=lam, solver=solver)
    assert solution.status is lrl.Status.CONVERGED
    assert solution.dual == pytest.approx(value, abs=1e-6)
    assert solution.primal == pytest.approx(value, abs=1e-6)
    # The primal is λ-strongly convex, so a gap of ε leaves w within √(2ε/λ).
    np.testing.assert_allclose(solution.coef, coef, atol=np.sqrt(2e-6 / lam))
    np.testing.assert_allclose(solution.coef, M @ M.T @ task.X.T @ solution.alpha, atol=1e-9)


@for_every_pair
@pytest.mark.thorough
def test_the_gradient_is_bounded(loss, solver, data, lam):
    if loss == "poisson":
        pytest.skip("The bound is for a loss that is Lipschitz or squared.")
    task, solution = draw_solved(data, loss, solver, lam)
    norm = np.linalg.norm(gradient(task, solution, lam))
    tight = np.sum(task.X**2, axis=1).max() / (2 * lam)
    assert norm <= 1.001 * tight * (np.mean(task.y**2) if loss == "squared" else 1) + 1e-12
    assert norm <= 1.001 * 2 / lam


@pytest.mark.parametrize(
    ("loss", "y", "share"), [("hinge", 1, 1), ("logistic", 1, 1 / 4), ("squared", 2, 4)]
)
def test_the_gradient_where_the_representation_misses_the_task(loss, y, share):
    """Hinge attains the tight bound R²/(2λ), and the squared loss with y² = 4 the paper's 2/λ."""
    task, B = lrl.Task([[0, 1], [0, -1]], [y, -y]), lrl.Representation.from_factor([[1], [0]])
    solution = lrl.solve(task, B, loss=loss, lam=0.1)
    assert np.linalg.norm(gradient(task, solution, 0.1)) == pytest.approx(share / 0.2)


@pytest.mark.parametrize("name", LOSSES)
@given(a=st.floats(-30, 30), b=st.floats(-30, 30), y=st.sampled_from([-1.0, 1.0]))
def test_fenchel_young_inequality(name, a, b, y):
    loss = lrl.component("loss", name)
    b = float(np.clip(b, *loss.domain(y)))
    assert loss.value(a, y) + loss.conjugate(b, y) >= a * b - 1e-9


@for_every_pair
@pytest.mark.thorough
def test_fenchel_young_is_an_equality_at_the_solution(loss, solver, data, lam):
    task, solution = draw_solved(data, loss, solver, lam)
    scalar, slack = lrl.component("loss", loss), []
    rows = task.X @ solution.coef, -lam * len(task.y) * solution.alpha, task.y
    for a, b, y in zip(*rows, strict=True):
        low, high = scalar.domain(y)
        assert low - 1e-12 <= b <= high + 1e-12
        slack.append(scalar.value(a, y) + scalar.conjugate(b, y) - a * b)
    assert min(slack) > -1e-9
    assert np.mean(slack) == pytest.approx(solution.primal - solution.dual, abs=1e-9)
    assert np.mean(slack) < 1e-6


@for_every_pair
@pytest.mark.thorough
def test_the_objective_is_convex_and_lies_above_its_tangent(loss, solver, data, lam):
    (task, d), share = draw_task(data, loss), data.draw(st.sampled_from([0.1, 0.5]))
    A, B = (data.draw(strategies.representations(d)).matrix() for _ in range(2))
    at_A, at_B, between = (
        lrl.solve(task, from_matrix(matrix), loss=loss, lam=lam, solver=solver)
        for matrix in (A, B, share * A + (1 - share) * B)
    )
    assert between.dual <= share * at_A.primal + (1 - share) * at_B.primal + 1e-9
    assert at_B.primal >= at_A.dual + np.vdot(gradient(task, at_A, lam), B - A) - 1e-9


@for_every_pair
@pytest.mark.thorough
def test_the_gradient_matches_finite_differences(loss, solver, data, lam):
    """At a B of full rank u is unique, so G is differentiable even for hinge."""
    task, d = draw_task(data, loss)
    A, C = (data.draw(strategies.representations(d)).matrix() for _ in range(2))
    B, direction, h = (A + np.eye(d) / d) / 2, C - A, 1e-4
    below, at, above = (
        lrl.solve(
            task, from_matrix(B + step * direction), loss=loss, lam=lam, solver=solver, tol=1e-9
        )
        for step in (-h, 0, h)
    )
    slope = np.vdot(gradient(task, at, lam), direction)
    assert (above.dual - below.dual) / (2 * h) == pytest.approx(slope, rel=2e-3, abs=5e-5)


@pytest.mark.parametrize("solver", SOLVERS)
def test_the_squared_loss_is_ridge_regression(solver):
    (task,) = reference.planted("squared", 1, rows=12)
    X, (m, d) = task.X, task.X.shape
    solution = lrl.solve(
        task, lrl.Representation.identity(d), loss="squared", lam=0.01, solver=solver, tol=1e-12
    )
    ridge = np.linalg.solve(X.T @ X + 0.01 * m * d * np.eye(d), X.T @ task.y)
    np.testing.assert_allclose(solution.coef, ridge, atol=1e-5)
