"""The problems that lrl solves, stated afresh in their primal form for CVXPY, and tasks to try."""

import warnings

import cvxpy as cp
import numpy as np
from scipy import sparse
from scipy.special import xlogy

import lrl

LOSSES = ["binomial", "hinge", "logistic", "ordinal", "poisson", "squared"]
SOLVERS = ["sdca", "cvxpy", "newton"]
LEARNERS = ["ofw", "mmw", "ogd", "ofw-paper", "mmw-paper"]
ORACLES = ["dense", "lanczos"]
PAIRS = [(loss, s) for loss in LOSSES for s in SOLVERS if (loss, s) != ("hinge", "newton")]
LABELS = {
    "binomial": (0.0, 0.25, 1.0),
    "ordinal": (-1.0, 1.0),
    "hinge": (-1.0, 1.0),
    "logistic": (-1.0, 1.0),
    "poisson": (0.0, 1.0, 4.0),
    "squared": None,
}

_FORMS = {
    "binomial": lambda a, y: cp.logistic(a) - cp.multiply(y, a) + xlogy(y, y) + xlogy(1 - y, 1 - y),
    "ordinal": lambda a, y: cp.logistic(-cp.multiply(y, a)),
    "hinge": lambda a, y: cp.pos(1 - cp.multiply(y, a)),
    "logistic": lambda a, y: cp.logistic(-cp.multiply(y, a)),
    "poisson": lambda a, y: cp.exp(a) - cp.multiply(y, a) + xlogy(y, y) - y,
    "squared": lambda a, y: cp.square(a - y) / 2,
}


def planted(loss, count, rows=8, d=6, seed=0):
    """Tasks with two shared directions, and from half of `rows` to all of them."""
    classify = loss not in ("squared", "poisson", "binomial")
    tasks = lrl.datasets.Planted(d, 2).tasks(count, rows, classify=classify, seed=seed)
    if loss == "poisson":
        tasks = [lrl.Task(task.X, np.floor(np.exp(task.y.clip(max=3)))) for task in tasks]
    if loss == "binomial":
        tasks = [lrl.Task(task.X, np.rint(2 + 2 * np.tanh(task.y)) / 4) for task in tasks]
    sizes = np.random.default_rng(seed).integers(max(rows // 2, 1), rows + 1, count)
    return [lrl.Task(task.X[:m], task.y[:m]) for task, m in zip(tasks, sizes, strict=True)]


def as_sparse(task):
    return lrl.Task(sparse.csr_array(task.X), task.y, row_weights=task.row_weights)


def _counts(task):
    return np.ones(len(task.y)) if task.row_weights is None else task.row_weights


def _mean_loss(task, loss, coef):
    return _counts(task) / _counts(task).sum() @ _FORMS[loss](task.X @ coef, task.y)


def _minimum(objective):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Solution may be inaccurate")
        return cp.Problem(cp.Minimize(objective)).solve(solver="CLARABEL", accept_unknown=True)


def primal(task, M, loss, lam, mean=0.0):
    """Return L(M), the paper's equation 1, and the coefficients that attain it."""
    w = cp.Variable(M.shape[1])
    coef = mean + M @ w
    return _minimum(lam / 2 * cp.sum_squares(w) + _mean_loss(task, loss, coef)), coef.value


def _weights(tasks, lam, by_size):
    """Return each task's ω and λ."""
    m = np.array([_counts(task).sum() if by_size else 1.0 for task in tasks])
    omega = m * [task.weight for task in tasks]
    return omega / omega.sum(), lam / m


def objective(tasks, representation, loss, lam, by_size=False, mean_ridge=1e-6):
    """Return Σ ωₜ Lₜ(M) + γ/2·‖μ‖²."""
    omega, lams = _weights(tasks, lam, by_size)
    M, mean = representation.factor(), representation.mean
    mean = np.zeros(len(M)) if mean is None else mean
    w, total = cp.Variable((len(tasks), M.shape[1])), mean_ridge / 2 * mean @ mean
    for t, task in enumerate(tasks):
        penalty = lams[t] / 2 * cp.sum_squares(w[t])
        total += omega[t] * (penalty + _mean_loss(task, loss, mean + M @ w[t]))
    return _minimum(total)


def optimum(tasks, loss, lam, by_size=False, mean=False, mean_ridge=1e-6):
    """Return the least objective of any representation, from the nuclear-norm form."""
    (omega, lams), d = _weights(tasks, lam, by_size), tasks[0].X.shape[1]
    W, mu = cp.Variable((len(tasks), d)), cp.Variable(d) if mean else np.zeros(d)
    total = cp.square(cp.normNuc(np.diag(np.sqrt(omega * lams)) @ W)) / 2
    for t, task in enumerate(tasks):
        total += omega[t] * _mean_loss(task, loss, mu + W[t])
    return _minimum(total + mean_ridge / 2 * cp.sum_squares(mu))


def assert_feasible(representation):
    B = representation.matrix()
    assert abs(np.trace(B) - 1) < 1e-9
    assert np.linalg.eigvalsh(B).min() > -1e-12


def assert_identical(first, second):
    assert first.c == second.c
    np.testing.assert_array_equal(first.F, second.F)
    np.testing.assert_array_equal(first.mean, second.mean)


def assert_close(first, second, atol=1e-8):
    np.testing.assert_allclose(first.matrix(), second.matrix(), atol=atol)
    assert (first.mean is None) == (second.mean is None)
    if first.mean is not None:
        np.testing.assert_allclose(first.mean, second.mean, atol=10 * atol)
