"""Sizes at which a d×d array, an m×m array or a dense copy of X could not exist."""

import tracemalloc
import warnings
from contextlib import contextmanager

import numpy as np
import pytest
from scipy import sparse

import lrl
from tests.reference import LEARNERS, planted

pytestmark = pytest.mark.slow

WIDE = 200_000


@contextmanager
def within(mib):
    # An untouched array costs no real memory, so that only counting it would show it.
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < mib * 2**20
    finally:
        tracemalloc.stop()


def spread(tasks, d=WIDE):
    """The same tasks with their columns far apart, and the places of those columns."""
    columns = np.arange(6) * (d // 6)
    place = sparse.csr_array((np.ones(6), (np.arange(6), columns)), shape=(6, d))
    return [lrl.Task(sparse.csr_array(task.X) @ place, task.y) for task in tasks], columns


@pytest.mark.parametrize("learner", LEARNERS)
def test_learn_and_solve_on_wide_sparse_tasks(learner):
    # As a dense array, one of these tasks would take at least 300 MiB.
    tasks, columns = spread(planted("logistic", 4, rows=400))
    model = {"loss": "logistic", "lam": 1e-7}
    with within(200):
        B = lrl.learn(tasks, learner=learner, rank=2, mean=True, **model).representation
        coef = lrl.solve(tasks[0], B, **model).coef
    assert B.F.shape[1] <= 2
    assert np.abs(np.delete(coef, columns)).max() < 1e-9
    assert np.mean(np.sign(tasks[0].X @ coef) == tasks[0].y) > 0.7


def test_empty_columns_do_not_change_the_optimum():
    narrow, model = planted("squared", 2, rows=400), {"loss": "squared", "lam": 0.01, "mean": True}
    tasks, _ = spread(narrow)
    with within(200):
        found = lrl.optimize(tasks, rank=2, **model)
        certificate = lrl.certify(tasks, found.representation, **model)
    best = lrl.optimize(narrow, tol=1e-5, **model).certificate.upper
    assert found.certificate.lower <= best == pytest.approx(found.certificate.upper, rel=1e-3)
    assert certificate.lower <= best == pytest.approx(certificate.upper, rel=1e-3)


@pytest.mark.parametrize("solver", ["sdca", "newton"])
def test_a_task_of_100_000_rows(solver):
    (task,) = lrl.datasets.Planted(3).tasks(1, 100_000)
    X, y, model = task.X, task.y, {"loss": "squared", "lam": 0.01, "solver": solver}
    w = np.linalg.solve(X.T @ X + 0.01 * len(y) * np.eye(3), X.T @ y)
    lrl.optimize(planted("squared", 1), **model)  # Compiling takes memory too.
    with within(100):
        learned = lrl.learn([task] * 2, **model).representation
        best = lrl.optimize([task], **model).representation
        coef = lrl.solve(task, best, **model).coef
    np.testing.assert_allclose(coef, w, atol=0.05)
    assert w @ learned.matrix() @ w > 0.5 * w @ w


@pytest.mark.parametrize("verb", [lrl.learn, lrl.optimize])
def test_a_width_too_large_for_dense_work_gets_a_cap_and_one_notice(verb):
    tasks, _ = spread(planted("squared", 3), 100_000)
    with within(300), pytest.warns(lrl.LrlWarning, match="100,000 features.*Pass rank=") as caught:
        B = verb(tasks, loss="squared", lam=0.01).representation
    assert [warning.filename for warning in caught] == [__file__]
    assert B.F.shape == (100_000, 3)
    with warnings.catch_warnings(action="error"):
        verb(tasks[:1], loss="squared", lam=0.01, rank=1)
