"""The Gaussian posterior of each task's coefficients, in units of the noise variance.

With C = LLᵀ and a task's whitened rows R, their covariance is L(I + LᵀRᵀRL)⁻¹Lᵀ. So a triangular
factor of RᵀR is all that is kept of the rows, and it stays valid when the prior changes.
"""

import zlib
from typing import Self

import attrs
import numpy as np
from scipy import sparse

from lrl.core.arrays import DENSE_LIMIT, Array, Indices, Matrix, dense, is_sparse
from lrl.core.batch import ranges
from lrl.mixed.design.kernels import condense
from lrl.mixed.design.rows import beside
from lrl.mixed.gaussian import kernels
from lrl.mixed.gaussian.priors import Prior
from lrl.mixed.gaussian.ragged import RaggedRows

_MIXED = 4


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

    If they are dense, a task has at most as many rows as there are columns.
    """

    @classmethod
    def empty(cls, tasks: int, q: int, is_dense: bool) -> Self:
        rows = np.zeros((0, q + 1))
        return cls(rows if is_dense else sparse.csr_array(rows), np.zeros(tasks + 1, np.int64))

    @classmethod
    def of(cls, R: Matrix, residuals: Array, starts: Indices) -> Self:
        """Return the statistics of whitened rows R and their residuals."""
        rows = beside(R, residuals[:, None])
        if not is_sparse(rows):
            rows, starts = condense(rows, starts)
        if (sizes := starts[1:] - starts[:-1]).max() <= DENSE_LIMIT + 1:
            return cls(rows, starts)
        # A task that is both tall and wide keeps only evenly spaced rows, which widens its
        # intervals.
        strides = -(-sizes // DENSE_LIMIT)
        steps, kept = ranges(0 * sizes, sizes // strides)
        firsts, strides = (np.repeat(v, np.diff(kept)) for v in (starts[:-1], strides))
        thinned = cls(rows[firsts + strides * steps], kept)
        return cls(beside(thinned.columns, (thinned.residuals * np.sqrt(strides))[:, None]), kept)

    def without_rows(self) -> Self:
        """Return the same statistics in a form that does not hold the rows of a short task.

        A factor of sparse rows would be dense, so those are mixed, a few at a time, by a rotation
        that only they themselves determine.
        """
        if not is_sparse(self.rows):
            kernels.triangulate(rows := self.rows.copy(), self.starts)
            return type(self)(rows, self.starts)
        rng = np.random.default_rng(zlib.crc32(self.rows.data.tobytes()))
        places = np.arange(n := self.starts[-1]) - self.starts[self.owners]
        blocks = np.cumsum(places % _MIXED == 0) - 1
        mirror = rng.uniform(0.5, 1.0, n) * rng.choice([-1, 1], n)
        mirror /= np.sqrt(np.bincount(blocks, mirror**2))[blocks]
        mirrors = sparse.csr_array((mirror, blocks, np.arange(n + 1)), (n, n))
        return type(self)(self.rows - 2 * mirrors @ (mirrors.T @ self.rows), self.starts)

    @property
    def columns(self) -> Matrix:
        """R, with RᵀR = Zᵀ·diag(weight·curvature)·Z."""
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

    def posterior(self, prior: Prior, Z: Matrix, starts: Indices) -> tuple[Array, Array]:
        """Return each task's coefficients for its residuals, under the prior with a mean of 0.

        Also return the variances of the rows of Z, of which task t has starts[t] to starts[t + 1].
        A wide Z gets none, as its tasks are fitted at their modes.
        """
        R, targets = self.columns, np.ascontiguousarray(self.residuals)
        if not is_sparse(R) and R.shape[1] <= DENSE_LIMIT:
            L = prior.root
            means, variances = kernels.posteriors(R @ L, targets, self.starts, Z @ L, starts)
            return means @ L.T, variances
        Phi, pulls = prior.features(R), np.zeros((len(self.starts) - 1, R.shape[1]))
        for pull, first, end in zip(pulls, self.starts, self.starts[1:], strict=False):
            K = dense(Phi[first:end] @ Phi[first:end].T) + np.eye(end - first)
            pull[:] = np.linalg.solve(K, targets[first:end]) @ R[first:end]
        return prior.representation.times(pulls) / prior.strength, np.zeros(Z.shape[0])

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
