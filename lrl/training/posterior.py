"""The Gaussian (Laplace) posterior of a task's coefficients under a smooth loss.

A task's evidence is a matrix R with RᵀR = Xᵀ·diag(vℓ″)·X. Where the prior's covariance is LLᵀ and
Z = RL, the posterior's is L(I − YᵀY)Lᵀ, with Y = chol(I + ZZᵀ)⁻¹Z. All of it is in units of the
noise variance.
"""

import attrs
import numpy as np
import scipy.linalg
from scipy import sparse

from lrl.core.arrays import DENSE_LIMIT, Array, Indices, Matrix, dense, is_sparse
from lrl.core.batch import ranges
from lrl.core.compiled import vectorized
from lrl.core.kernels import kernel
from lrl.core.protocols import Loss
from lrl.core.representation import Representation
from lrl.training.shard import Shard


@attrs.frozen(eq=False)
class Evidence:
    """Task t's R is rows starts[t] to starts[t + 1]: at most d of them, if they are dense."""

    rows: Matrix
    starts: Indices

    @classmethod
    def of(cls, shard: Shard, predictions: Array, loss: Loss) -> "Evidence":
        """Return the evidence of tasks weighted by size, whose rows are predicted so."""
        batch = shard.batch
        weights = batch.per_row(shard.omega) * batch.shares
        roots = np.sqrt(weights * vectorized(loss, "curvature", predictions, batch.y))
        if is_sparse(batch.X):
            whole = cls(sparse.diags_array(roots) @ batch.X, batch.starts)
        else:
            whole = cls(*_condense(roots[:, None] * batch.X, batch.starts))
        sizes = np.diff(whole.starts)
        if sizes.max() <= DENSE_LIMIT:
            return whole
        # A task both tall and wide keeps its first rows only, which errs towards doubt.
        rows, starts = ranges(whole.starts[:-1], np.minimum(sizes, DENSE_LIMIT))
        return cls(whole.rows[rows], starts)

    def take(self, tasks: Indices) -> "Evidence":
        """Return the evidence of the tasks at these positions."""
        rows, starts = ranges(self.starts[tasks], self.starts[tasks + 1] - self.starts[tasks])
        return Evidence(self.rows[rows], starts)

    def information(self, L: Array) -> tuple[Array, float]:
        """Return the sums over tasks of YᵀY and of log det(I + ZZᵀ)."""
        Y, volume = _whiten(self.rows @ L, self.starts)
        return Y.T @ Y, volume

    def variances(self, B: Representation, strength: float, X: Matrix, starts: Indices) -> Array:
        """Return the variance of each prediction under the prior B/strength.

        Task t predicts the rows starts[t] to starts[t + 1] of X.
        """
        R, Z = (B.features(A) / np.sqrt(strength) for A in (self.rows.astype(np.float64), X))
        if not is_sparse(Z):
            return _variances(_whiten(R, self.starts)[0], self.starts, Z, starts)
        variances: Array = np.asarray((Z * Z).sum(axis=1))
        for t in np.flatnonzero(np.diff(self.starts)):
            own, asked = R[self.starts[t] : self.starts[t + 1]], slice(starts[t], starts[t + 1])
            root = np.linalg.cholesky(dense(own @ own.T) + np.eye(own.shape[0]))
            Y = scipy.linalg.solve_triangular(root, dense(own @ Z[asked].T), lower=True)
            variances[asked] -= (Y * Y).sum(axis=0)
        return np.maximum(variances, 0.0)


@kernel
def _condense(R: Array, starts: Indices) -> tuple[Array, Indices]:
    """Replace each task of over d rows by the d rows of its Cholesky factor."""
    d = R.shape[1]
    kept = np.zeros(len(starts), np.int64)
    for t in range(len(starts) - 1):
        kept[t + 1] = kept[t] + min(starts[t + 1] - starts[t], d)
    out = np.zeros((kept[-1], d))
    for t in range(len(starts) - 1):
        own = R[starts[t] : starts[t + 1]]
        if len(own) > d:
            own = _cholesky(np.dot(own.T, own)).T.copy()
        for i in range(len(own)):
            for j in range(d):
                out[kept[t] + i, j] = own[i, j]
    return out, kept


@kernel
def _cholesky(A: Array) -> Array:
    """Return a lower triangular L with LLᵀ = A. Unlike LAPACK's, it takes a singular A."""
    L = np.zeros_like(A)
    for i in range(len(A)):
        for j in range(i + 1):
            rest = A[i, j]
            for k in range(j):
                rest -= L[i, k] * L[j, k]
            if j < i:
                L[i, j] = rest / L[j, j] if L[j, j] else 0.0
            elif rest > 1e-13 * A[i, i]:
                L[i, i] = np.sqrt(rest)
    return L


@kernel
def _whiten(Z: Array, starts: Indices) -> tuple[Array, float]:
    """Overwrite each task's Z with its Y, and sum the log-determinants."""
    volume = 0.0
    for t in range(len(starts) - 1):
        own = Z[starts[t] : starts[t + 1]]
        K = np.dot(own, own.T)
        for i in range(len(own)):
            K[i, i] += 1.0
        L = _cholesky(K)
        for i in range(len(own)):
            for k in range(i):
                share = L[i, k]
                for j in range(Z.shape[1]):
                    own[i, j] -= share * own[k, j]
            scale = 1.0 / L[i, i] if L[i, i] else 0.0
            for j in range(Z.shape[1]):
                own[i, j] *= scale
            volume += 2 * np.log(max(L[i, i], 1.0))
    return Z, volume


@kernel
def _variances(Y: Array, own: Indices, Z: Array, asked: Indices) -> Array:
    out = np.empty(len(Z))
    for t in range(len(own) - 1):
        for row in range(asked[t], asked[t + 1]):
            variance = 0.0
            for j in range(Z.shape[1]):
                variance += Z[row, j] ** 2
            for i in range(own[t], own[t + 1]):
                seen = 0.0
                for j in range(Z.shape[1]):
                    seen += Y[i, j] * Z[row, j]
                variance -= seen**2
            out[row] = max(variance, 0.0)
    return out
