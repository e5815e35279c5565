"""The Gaussian (Laplace) posterior of each task, in units of the noise variance.

Let the prior's covariance be C = LLᵀ, and let Φ be the task's rows of ZL, each times the root of
its weight and of the loss's curvature. Its coefficients then have the covariance L(I + ΦᵀΦ)⁻¹Lᵀ,
and its targets have the precision S = (I + ΦΦᵀ)⁻¹ once the coefficients are integrated out.
"""

from typing import Self

import attrs
import numpy as np
from scipy import sparse

from lrl.core.arrays import DENSE_LIMIT, Array, Indices, Matrix, dense, is_sparse
from lrl.core.batch import dots, ranges
from lrl.mixed.gaussian import kernels
from lrl.mixed.gaussian.priors import Prior
from lrl.mixed.gaussian.ragged import RaggedRows


def scaled_rows(X: Matrix, scales: Array) -> Matrix:
    return sparse.diags_array(scales) @ X if is_sparse(X) else scales[:, None] * X


def beside(X: Matrix, column: Array) -> Matrix:
    """Return X with `column` appended."""
    if is_sparse(X):
        return sparse.hstack([X, sparse.csr_array(column[:, None])], format="csr")
    return np.ascontiguousarray(np.concatenate([X, column[:, None]], axis=1))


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
        flat, log_det = kernels.factor_inverses(np.ascontiguousarray(Phi), starts, places)
        return cls(starts, ranks, places, flat, log_det)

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
class Leverage:
    """How the scores of some rows depend on their tasks' training rows.

    Attributes:
        variances: Each row's posterior variance.
        from_noise: The part of it that is due to the training rows' noise. The rest is the prior's.
        unexplained: The derivative of each score in the prior's mean: the row of Z, less the part
            that the training rows determine. It is None unless it was asked for.
        traces: For each task, those of its hat matrix H and of H(I − H).
    """

    variances: Array
    from_noise: Array
    unexplained: Array | None
    traces: Array


@attrs.frozen(eq=False)
class SufficientStatistics(RaggedRows):
    """For each task, a few rows with the same Gram matrix as its whitened [Z | residuals].

    They stay valid when the prior changes. If they are dense, a task has at most as many rows as
    there are columns. The residuals are 0 unless the loss is quadratic.
    """

    @classmethod
    def empty(cls, tasks: int, q: int, is_dense: bool) -> Self:
        rows = np.zeros((0, q + 1))
        return cls(rows if is_dense else sparse.csr_array(rows), np.zeros(tasks + 1, np.int64))

    @classmethod
    def of(cls, R: Matrix, residuals: Array, starts: Indices) -> Self:
        """Return the statistics of whitened rows R and their residuals."""
        rows = beside(R, residuals)
        if not is_sparse(rows):
            rows, starts = kernels.condense(rows, starts)
        if (sizes := starts[1:] - starts[:-1]).max() <= DENSE_LIMIT + 1:
            return cls(rows, starts)
        # A task that is both tall and wide keeps only evenly spaced rows, which widens its
        # intervals.
        strides = -(-sizes // DENSE_LIMIT)
        steps, kept = ranges(0 * sizes, sizes // strides)
        firsts, strides = (np.repeat(v, np.diff(kept)) for v in (starts[:-1], strides))
        thinned = cls(rows[firsts + strides * steps], kept)
        return cls(beside(thinned.columns, thinned.residuals * np.sqrt(strides)), kept)

    @property
    def columns(self) -> Matrix:
        """R, with RᵀR = Zᵀ·diag(weight·curvature)·Z where there is no drift."""
        return self.rows[:, :-1]

    @property
    def residuals(self) -> Array:
        return dense(self.rows[:, -1:])[:, 0]

    def sums(self, values: Matrix) -> Matrix:
        """Return each task's sum of `values`, which has an entry or a row for each of `rows`."""
        n, tasks = values.shape[0], len(self.starts) - 1
        if is_sparse(values) or not self.sizes.all():
            return sparse.csr_array((np.ones(n), np.arange(n), self.starts), (tasks, n)) @ values
        return np.add.reduceat(values, self.starts[:-1])

    def residuals_after(self, change: Array) -> Array:
        return self.residuals - dots(self.columns, self.starts, change)

    def fit(self, targets: Array, prior: Prior) -> Array:
        """Return each task's coefficients for these targets, under the prior with a mean of 0."""
        R = self.columns
        if not is_sparse(R) and R.shape[1] <= DENSE_LIMIT:
            return kernels.ridges(R @ (L := prior.root), targets, self.starts) @ L.T
        Phi, pulls = prior.features(R), np.zeros((len(self.starts) - 1, R.shape[1]))
        for pull, first, end in zip(pulls, self.starts, self.starts[1:], strict=False):
            K = dense(Phi[first:end] @ Phi[first:end].T) + np.eye(end - first)
            pull[:] = np.linalg.solve(K, targets[first:end]) @ R[first:end]
        return prior.representation.times(pulls) / prior.strength

    def leverage(self, prior: Prior, Z: Matrix, starts: Indices, explain: bool) -> Leverage:
        """Return the leverage of the rows of Z, of which task t has starts[t] to starts[t + 1]."""
        R = self.columns.astype(np.float64)
        own, asked = prior.features(R), prior.features(Z)
        if not is_sparse(Z):
            width = Z.shape[1] * explain
            own, asked, R, left = (
                np.array(A, order="C") for A in (own, asked, R[:, :width], Z[:, :width])
            )
            variances, from_noise, traces = kernels.leverages(
                own, self.starts, asked, starts, R, left
            )
            return Leverage(variances, from_noise, left if explain else None, traces)
        variances = np.asarray((asked * asked).sum(axis=1))
        from_noise, traces = np.zeros_like(variances), np.zeros((len(starts) - 1, 2))
        for t in np.flatnonzero(self.sizes):
            Phi, rows = own[self.starts[t] : self.starts[t + 1]], slice(starts[t], starts[t + 1])
            N = np.linalg.inv(np.linalg.cholesky(dense(Phi @ Phi.T) + np.eye(Phi.shape[0])))
            seen = N @ dense(Phi @ asked[rows].T)
            variances[rows] -= (seen * seen).sum(axis=0)
            from_noise[rows], S = ((N.T @ seen) ** 2).sum(axis=0), N.T @ N
            traces[t] = len(N) - np.trace(S), np.trace(S) - np.vdot(S, S)
        return Leverage(np.maximum(variances, 0.0), from_noise, None, traces)
