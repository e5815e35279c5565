"""The precision of tasks' whitened targets, once their own coefficients are integrated out.

Let the prior's covariance be C = LLᵀ, and let Φ be a task's whitened rows of ZL. Then that
precision is S = (I + ΦΦᵀ)⁻¹, in units of the noise's.
"""

from typing import Self

import attrs
import numpy as np

from lrl.core.arrays import Array, Indices, Matrix
from lrl.mixed.gaussian import kernels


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

    @property
    def factors(self) -> tuple[Array, Indices, Indices]:
        return self.flat, self.starts, self.places

    def __matmul__(self, M: Array) -> Array:
        return kernels.times_inverses(*self.factors, np.ascontiguousarray(M))

    def grams(self, A: Array, count: int) -> Array:
        """Return AᵀSA for each of so many equal runs of the tasks. A may be overwritten."""
        U, tall = np.ascontiguousarray(A), self.ranks < np.diff(self.starts)
        V = np.empty((self.ranks[tall].sum(), A.shape[1]))
        kernels.split_inverses(*self.factors, U, V)
        U, V = (M.reshape(count, len(M) // count, A.shape[1]) for M in (U, V))
        return U.mT @ U - V.mT @ V

    def diagonal(self) -> Array:
        return kernels.inverse_diagonals(*self.factors)

    def sampled(self, A: Matrix, scales: Array) -> Array:
        """Return S·diag(scales)·A where the CSR matrix A has entries, for each copy of its rows."""
        parts = A.indptr.astype(np.int64), A.indices.astype(np.int64), A.data
        return kernels.sampled_products(self.factors, parts, scales, A.shape[1])
