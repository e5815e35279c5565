"""The W that turns a task's rows into independent ones of variance 1."""

from functools import cached_property

import attrs
import numpy as np
from scipy import sparse

from lrl.core.arrays import Array, Indices, Matrix
from lrl.mixed.design.rows import scaled_rows


@attrs.frozen(eq=False)
class Whitening:
    """That of independent rows. A subclass ties a group's rows together, as time does.

    Attributes:
        information: Each row's precision: its weight times its site's curvature.
    """

    information: Array

    @cached_property
    def scales(self) -> Array:
        """The diagonal of W, or what stands for W where only a diagonal will do."""
        return np.sqrt(self.information)

    @property
    def diagonal(self) -> Array:
        """The diagonal of WᵀW."""
        return self.information

    @property
    def alone(self) -> Array:
        """The precision of each row's target if all scores are known."""
        return self.information

    @property
    def log_determinant(self) -> float:
        """What the ties add to the log determinant of the rows' covariance."""
        return 0.0

    @property
    def is_diagonal(self) -> bool:
        return type(self) is Whitening

    def compared(self, Z: Matrix) -> Matrix:
        """Return the rows whose variances are those of Z's, as far as the likelihood can tell."""
        return Z

    def __matmul__(self, M: Matrix) -> Matrix:
        return scaled_rows(M, self.scales)

    def transposed_times(self, U: Array) -> Array:
        """Return WᵀU."""
        return self.scales[:, None] * U


@attrs.frozen(eq=False)
class Centring(Whitening):
    """That of rows in sets, each of which has an unknown level of its own.

    A set's precision is diag(λ) − λλᵀ/Σλ, so W takes its weighted mean off its rows.
    """

    sets: Indices

    @cached_property
    def shares(self) -> Array:
        return self.information / np.bincount(self.sets, self.information)[self.sets]

    @cached_property
    def scales(self) -> Array:
        return np.sqrt(self.diagonal)

    @property
    def diagonal(self) -> Array:
        return self.information * np.maximum(1 - self.shares, 1e-10)

    @property
    def alone(self) -> Array:
        return self.diagonal

    def centred(self, M: Matrix) -> Matrix:
        return M - (self._averaging @ M)[self.sets]

    def compared(self, Z: Matrix) -> Matrix:
        """Return rows that, if they were independent, would vary as Z's do within their sets."""
        return scaled_rows(self.centred(Z), np.sqrt(self.information / self.diagonal))

    def __matmul__(self, M: Matrix) -> Matrix:
        return scaled_rows(self.centred(M), np.sqrt(self.information))

    def transposed_times(self, U: Array) -> Array:
        U = np.sqrt(self.information)[:, None] * U
        sums = np.add.reduceat(U, self._averaging.indptr[:-1])
        return U - self.shares[:, None] * sums[self.sets]

    @cached_property
    def _averaging(self) -> Matrix:
        starts = np.append(0, np.bincount(self.sets).cumsum())
        return sparse.csr_array((self.shares, np.arange(len(self.sets)), starts))
