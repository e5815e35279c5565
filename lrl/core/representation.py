"""What is learned: B = c·I + FFᵀ, positive semidefinite with trace 1, and an optional mean."""

from functools import cached_property
from typing import Any, Self

import attrs
import numpy as np
from scipy import sparse

from lrl.core.arrays import Array, Matrix, dense, finite_array, finite_matrix, is_sparse, whole
from lrl.core.errors import InputError

# A d×d array of this side takes 2 GiB.
_LARGEST_SQUARE = 16_384
_ROUNDING = 1e-6


def _columns(F: Any) -> Array:
    return finite_array(F, "F", 2)


def _mean(mean: Any) -> Array | None:
    return None if mean is None else finite_array(mean, "mean", 2 if np.ndim(mean) == 2 else 1)


@attrs.frozen(eq=False, repr=False)
class Representation:
    """B = c·I + FFᵀ with trace 1. A task's coefficients under it are mean + Bu.

    Attributes:
        c: The weight that every direction has.
        F: The learned directions, d×r, scaled by the roots of their weights.
        mean: The coefficients that all tasks share, or None. A classifier of three classes or
            more has one row a class.
    """

    c: float = attrs.field(converter=float)
    F: Array = attrs.field(converter=_columns)
    mean: Array | None = attrs.field(default=None, converter=_mean)

    def __attrs_post_init__(self) -> None:
        trace = self.c * self.d + np.vdot(self.F, self.F)
        if not (self.c >= 0 and abs(trace - 1) < _ROUNDING):
            raise InputError(
                f"c·I + FFᵀ needs c ≥ 0 and trace 1, but c is {self.c} and the trace {trace}. "
                "Representation.from_factor rescales."
            )
        if self.mean is not None and self.mean.shape[-1] != self.d:
            raise InputError(f"mean has shape {self.mean.shape}. Give it {self.d} entries.")

    def __repr__(self) -> str:
        mean = "" if self.mean is None else ", with a mean"
        return f"Representation(d={self.d}, c={self.c:.3g}, {self.F.shape[1]} columns{mean})"

    @classmethod
    def identity(cls, d: int) -> Self:
        """Return B = I/d, under which every task learns alone."""
        return cls(1 / whole(d, "d"), np.zeros((d, 0)))

    @classmethod
    def from_factor(cls, M: Any) -> Self:
        """Return B = MMᵀ for a d×r matrix M, rescaled to unit Frobenius norm."""
        M = finite_array(M, "M", 2)
        if not M.any():
            raise InputError("M is zero, so it has no direction. Give it a non-zero entry.")
        M = M / np.abs(M).max()
        return cls(0.0, M / np.linalg.norm(M))

    @classmethod
    def from_matrix(cls, B: Any) -> Self:
        """Return a symmetric, positive semidefinite d×d matrix, rescaled to trace 1.

        Departures from either of up to 10⁻⁶ of its size are taken for rounding, and removed.

        >>> Representation.from_matrix([[3, 0], [0, 1]]).matrix().round(2)
        array([[0.75, 0.  ],
               [0.  , 0.25]])
        """
        B = dense(finite_matrix(B, "B"))
        if B.shape[0] != B.shape[1]:
            raise InputError(f"B has shape {B.shape}. Make it square, or use from_factor for an M.")
        if not B.any():
            raise InputError("B is zero, so it has no direction. Give it a non-zero entry.")
        B = B / np.abs(B).max()
        if np.abs(B - B.T).max() > _ROUNDING:
            raise InputError("B is not symmetric. Pass (B + B.T) / 2, or use from_factor for an M.")
        values, vectors = np.linalg.eigh((B + B.T) / 2)
        if values[0] < -_ROUNDING * values[-1]:
            raise InputError(
                "B has a negative eigenvalue, so it is not positive semidefinite. "
                "Clip its eigenvalues at 0 first."
            )
        return cls.from_spectrum(values[::-1], vectors[:, ::-1])

    @classmethod
    def from_spectrum(
        cls, values: Array, vectors: Array, floor: float = 0.0, rank: int | None = None
    ) -> Self:
        """Return the B, rescaled to trace 1, with these eigenpairs and `floor` on all the rest.

        `values` descend, and none is below `floor`. Eigenvalues past `rank` are averaged with
        the floor, so that the leading ones keep their weight.
        """
        d, n = vectors.shape
        values = np.maximum(values, 0.0)
        if rank is not None and rank < n:
            floor = (values[rank:].sum() + floor * (d - n)) / (d - rank)
            values, vectors = values[:rank], vectors[:, :rank]
        elif n == d:
            floor = values[-1]
        noise = 1e-14 * values.max(initial=floor)
        floor = floor if floor > noise else 0.0
        kept = values - floor > noise
        excess = values[kept] - floor
        trace = floor * d + excess.sum()
        return cls(floor / trace, vectors[:, kept] * np.sqrt(excess / trace))

    @property
    def d(self) -> int:
        """The number of features."""
        return len(self.F)

    def with_mean(self, mean: Any) -> Self:
        """Return the same B with another shared mean, or with None."""
        return attrs.evolve(self, mean=mean)

    def spectrum(self) -> tuple[Array, Array]:
        """Return B's leading eigenvalues, descending, and eigenvectors. All others equal c."""
        vectors, roots, _ = np.linalg.svd(self.F, full_matrices=False)
        # Fixing each sign keeps embeddings and plots the same from one machine to the next.
        largest = vectors[np.abs(vectors).argmax(axis=0), np.arange(len(roots))]
        return self.c + roots**2, vectors * np.sign(largest)

    def matrix(self) -> Array:
        """Return B, d×d."""
        if self.d > _LARGEST_SQUARE:
            raise InputError(
                f"A {self.d}×{self.d} array would take {self.d**2 / 2**27:.0f} GiB. "
                "Use .c and .F, or .truncate(k) first."
            )
        return self.F @ self.F.T + self.c * np.eye(self.d)

    def factor(self) -> Array:
        """Return an M with B = MMᵀ. It is F where c = 0, and d×d otherwise."""
        return self._square_root if self.c else self.F

    @cached_property
    def _square_root(self) -> Array:
        values, vectors = np.linalg.eigh(self.matrix())
        return _columns((vectors * np.sqrt(np.maximum(values, 0.0)))[:, ::-1])

    @cached_property
    def _triangular_factor(self) -> Array:
        """A triangular factor of B, which is much quicker to compute than its eigenvectors."""
        tall = np.vstack([self.F.T, np.sqrt(self.c) * np.eye(self.d)])
        return np.transpose(np.linalg.qr(tall, mode="r"))

    def truncate(self, k: int) -> Self:
        """Return B's top k directions, rescaled to trace 1, with c = 0."""
        k = min(whole(k, "k"), self.d)
        values, vectors = self.spectrum()
        if self.c and k > len(values):
            # The directions that are left all weigh c, so any orthonormal choice will do.
            vectors = np.linalg.qr(np.hstack([vectors, np.eye(self.d, k - len(values))]))[0]
            values = np.append(values, np.full(k - len(values), self.c))
        return self.from_factor(vectors[:, :k] * np.sqrt(values[:k])).with_mean(self.mean)

    def transform(self, X: Any) -> Array:
        """Return XM, the rows in the learned space."""
        X = finite_matrix(X, "X")
        if X.shape[1] != self.d:
            raise InputError(f"X has {X.shape[1]} features. Give the {self.d} that B was made for.")
        return dense(X @ self.factor())

    def features(self, X: Matrix) -> Matrix:
        """Return a Z with ZZᵀ = XBXᵀ. Unlike `transform` it needs no d×d array for a thin F."""
        if not self.c:
            return X @ self.F
        if is_sparse(X):
            return sparse.hstack([X * np.sqrt(self.c), sparse.csr_array(X @ self.F)], format="csr")
        if 2 * self.F.shape[1] > self.d:
            # A square factor is then at most twice the size of F, and makes Z narrower.
            return X @ self._triangular_factor
        own = X * np.sqrt(self.c)
        return np.hstack([own, X @ self.F]) if self.F.size else own

    def times(self, U: Matrix) -> Array:
        """Return UB for rows U, which may be sparse, without forming B."""
        product: Array = (U @ self.F) @ self.F.T
        return product + self.c * dense(U) if self.c else product
