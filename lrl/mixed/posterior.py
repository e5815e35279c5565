"""The Gaussian (Laplace) posterior of each task, in units of the noise variance.

Let the prior's covariance be C = LLᵀ, and let Φ be the task's rows of ZL, each times the root of
its weight and of the loss's curvature. Its coefficients then have the covariance L(I + ΦᵀΦ)⁻¹Lᵀ,
and its targets have the precision S = (I + ΦΦᵀ)⁻¹ once the coefficients are integrated out.
"""

from typing import Self

import attrs
import numpy as np
import scipy.linalg
from scipy import sparse

from lrl.core.arrays import DENSE_LIMIT, Array, Indices, Matrix, dense, is_sparse
from lrl.core.batch import ranges
from lrl.mixed import kernels
from lrl.mixed.priors import Prior


def scaled_rows(X: Matrix, scales: Array) -> Matrix:
    return sparse.diags_array(scales) @ X if is_sparse(X) else scales[:, None] * X


@attrs.frozen(eq=False)
class MarginalPrecision:
    """The block-diagonal S of many tasks, as the factors N of `kernels.factor_inverses`."""

    starts: Indices
    ranks: Indices
    places: Indices
    flat: Array
    log_determinant: float  # of S⁻¹

    @classmethod
    def of(cls, Phi: Array, starts: Indices) -> Self:
        m, q = np.diff(starts), Phi.shape[1]
        ranks = np.where(m <= 2 * q, m, q)
        places = np.append(0, np.cumsum(ranks * m))
        flat, volume = kernels.factor_inverses(np.ascontiguousarray(Phi), starts, places)
        return cls(starts, ranks, places, flat, volume)

    def __matmul__(self, M: Array) -> Array:
        return kernels.times_inverses(self.flat, self.starts, self.places, np.ascontiguousarray(M))

    def gram(self, A: Array) -> Array:
        """Return AᵀSA. A may be overwritten."""
        U, tall = np.ascontiguousarray(A), self.ranks < np.diff(self.starts)
        V = np.empty((self.ranks[tall].sum(), A.shape[1]))
        kernels.split_inverses(self.flat, self.starts, self.places, U, V)
        return U.T @ U - V.T @ V  # type: ignore[no-any-return]

    def own_diagonal(self) -> Array:
        """Return the diagonal of S."""
        return kernels.inverse_diagonals(self.flat, self.starts, self.places)

    def diagonal(self, A: Matrix) -> Array:
        """Return the diagonal of AᵀSA."""
        if not is_sparse(A):
            return np.einsum("ij,ij->j", A, self @ A)  # type: ignore[no-any-return]
        m, firsts = np.diff(self.starts), np.repeat(self.starts[:-1], self.ranks)
        columns, starts = ranges(firsts, np.repeat(m, self.ranks))
        N = sparse.csr_array((self.flat, columns, starts), (len(firsts), A.shape[0]))
        tall = self.ranks < m
        signs = np.repeat(np.where(tall, -1.0, 1.0), self.ranks)
        return np.maximum(np.repeat(1.0 * tall, m) @ A.power(2) + signs @ (N @ A).power(2), 0.0)  # type: ignore[no-any-return]


@attrs.frozen(eq=False)
class Evidence:
    """For each task a matrix R with RᵀR = Zᵀ·diag(weight·curvature)·Z, which outlasts the prior.

    Task t's R is rows starts[t] to starts[t + 1]: at most one for each column, if they are dense.
    """

    rows: Matrix
    starts: Indices

    @classmethod
    def of(cls, Z: Matrix, starts: Indices, information: Array) -> "Evidence":
        rows = scaled_rows(Z, np.sqrt(information))
        if not is_sparse(rows):
            rows, starts = kernels.condense(np.ascontiguousarray(rows), starts)
        if (sizes := np.diff(starts)).max() <= DENSE_LIMIT:
            return cls(rows, starts)
        # A task both tall and wide keeps evenly spaced rows only, which errs towards doubt.
        strides = -(-sizes // DENSE_LIMIT)
        steps, kept = ranges(0 * sizes, sizes // strides)
        firsts, strides = (np.repeat(v, np.diff(kept)) for v in (starts[:-1], strides))
        return cls(rows[firsts + strides * steps], kept)

    def take(self, tasks: Indices) -> "Evidence":
        """Return the evidence of the tasks at these positions."""
        rows, starts = ranges(self.starts[tasks], self.starts[tasks + 1] - self.starts[tasks])
        return Evidence(self.rows[rows], starts)

    def variances(self, prior: Prior, Z: Matrix, starts: Indices) -> Array:
        """Return each row's posterior variance. Task t has rows starts[t] to starts[t + 1] of Z."""
        R, Z = (prior.features(A) for A in (self.rows.astype(np.float64), Z))
        if not is_sparse(Z):
            R, Z = np.ascontiguousarray(R), np.ascontiguousarray(Z)
            return kernels.posterior_variances(R, self.starts, Z, starts)
        variances: Array = np.asarray((Z * Z).sum(axis=1))
        for t in np.flatnonzero(np.diff(self.starts)):
            own, asked = R[self.starts[t] : self.starts[t + 1]], slice(starts[t], starts[t + 1])
            root = np.linalg.cholesky(dense(own @ own.T) + np.eye(own.shape[0]))
            Y = scipy.linalg.solve_triangular(root, dense(own @ Z[asked].T), lower=True)
            variances[asked] -= (Y * Y).sum(axis=0)
        return np.maximum(variances, 0.0)
