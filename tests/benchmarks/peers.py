"""Other ways to reach lrl's objectives, on tasks of one size stacked as X (T×m×d) and y (T×m)."""

import ctypes
import itertools
import warnings

import numpy as np


def stacked(tasks):
    return np.stack([task.X for task in tasks]), np.stack([task.y for task in tasks])


def mean_hinge(X, y, W):
    return np.maximum(1 - y * np.einsum("tmd,td->tm", X, W), 0).mean()


def svm_objective(X, y, W, lam):
    """The mean objective of coefficients W under B = I/d."""
    return mean_hinge(X, y, W) + lam * X.shape[2] / 2 * np.mean(np.sum(W**2, axis=1))


def svm_cost(X, lam):
    """The C for which an SVM solves the task under B = I/d."""
    return 1 / (lam * X.shape[1] * X.shape[2])


def linear_svc(X, y, lam, tol):
    from sklearn.svm import LinearSVC

    model = LinearSVC(loss="hinge", C=svm_cost(X, lam), fit_intercept=False, tol=tol, dual=True)
    return [model.fit(*task).coef_[0] for task in zip(X, y, strict=True)]


class Liblinear:
    """liblinear's C `train`, on problems that are already in its own structures."""

    def __init__(self, X, y, lam):
        from liblinear import liblinear

        self.module, self.cost, self.d = liblinear, svm_cost(X, lam), X.shape[2]
        self.problems = [liblinear.problem(*task) for task in zip(y, X, strict=True)]

    def train(self, tol):
        """Return the models, as pointers that are never freed."""
        parameters = self.module.parameter(f"-s 3 -c {self.cost} -e {tol} -q")
        # A C function that only reads its argument; a Python callback would slow every call.
        silent = ctypes.cast(ctypes.CDLL(None).strlen, self.module.PRINT_STRING_FUN)
        self.module.liblinear.set_print_string_function(silent)
        train = self.module.liblinear.train
        return [train(problem, parameters) for problem in self.problems]

    def coefficients(self, models):
        return np.array([np.multiply(m[0].w[: self.d], m[0].label[0]) for m in models])


def nuclear_penalty(W, lam):
    return lam / (2 * len(W)) * np.linalg.norm(W, "nuc") ** 2


def conic(X, y, lam, solver, **settings):
    """Return the hinge objective that a solver reaches, and its seconds without CVXPY's own."""
    import cvxpy as cp
    from scipy import sparse

    T, _, d = X.shape
    W = cp.Variable((T, d))
    margins = sparse.block_diag(list(X * y[..., None]), format="csr") @ cp.vec(W, order="C")
    objective = cp.sum(cp.pos(1 - margins)) / y.size + lam / (2 * T) * cp.square(cp.normNuc(W))
    problem = cp.Problem(cp.Minimize(objective))
    data, chain, inverse = problem.get_problem_data(solver, solver_opts=settings)
    answer = chain.solve_via_data(problem, data, solver_opts=settings)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Solution may be inaccurate")
        problem.unpack_results(answer, chain, inverse)
    seconds = problem.solver_stats.solve_time + (problem.solver_stats.setup_time or 0)
    return mean_hinge(X, y, W.value) + nuclear_penalty(W.value, lam), seconds


def squared_objective(X, y, W, lam):
    return np.mean((np.einsum("tmd,td->tm", X, W) - y) ** 2) / 2 + nuclear_penalty(W, lam)


def ridge_objective(X, y, B, lam):
    """The mean of G(B) for the squared loss, in closed form."""
    m = y.shape[1]
    alpha = np.linalg.solve(X @ B @ X.mT + lam * m * np.eye(m), y[..., None])[..., 0]
    return lam / 2 * np.mean(np.sum(alpha * y, axis=1))


def lipschitz(X):
    return np.linalg.eigvalsh(X @ X.mT).max() / X.shape[1]


def proximal_gradient(X, y, lam, L):
    """Yield FISTA's iterates, with gradient restarts, on Σ mean squared loss + λ/2·‖W‖²_nuclear."""
    W = ahead = np.zeros((len(X), X.shape[2]))
    t = 1.0
    while True:
        residual = ((X @ ahead[..., None])[..., 0] - y) / (L * y.shape[1])
        V = ahead - (residual[:, None] @ X)[:, 0]
        # The d×d Gram matrix gives the singular values several times faster than an SVD.
        squares, vectors = np.linalg.eigh(V.T @ V)
        roots, k = np.sqrt(np.maximum(squares, 0)), np.arange(1, len(squares) + 1)
        cut = np.max(lam * np.cumsum(roots[::-1]) / (L + lam * k))
        kept = roots > cut
        after = V @ (vectors[:, kept] * (1 - cut / roots[kept]) @ vectors[:, kept].T)
        move = after - W
        if np.vdot(ahead - after, move) > 0:
            t = 1.0
        t, before = (1 + np.sqrt(1 + 4 * t * t)) / 2, t
        W, ahead = after, after + (before - 1) / t * move
        yield W


def nth(iterates, n):
    return next(itertools.islice(iterates, n - 1, None))
