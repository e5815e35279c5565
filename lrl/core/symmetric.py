"""Symmetric matrices in low-rank form, so that learners need no d×d array unless d is small."""

from typing import Self

import attrs
import numpy as np
import scipy.linalg

from lrl.core.arrays import DENSE_LIMIT, Array
from lrl.core.representation import Representation


@attrs.frozen(eq=False)
class Symmetric:
    """shift·I + V·diag(weights)·Vᵀ, where V is d×n. It adds, subtracts and scales."""

    V: Array
    weights: Array
    shift: float = 0.0

    # Without this, a NumPy scalar on the left would try to broadcast over the instance.
    __array_ufunc__ = None

    @classmethod
    def zero(cls, d: int) -> Self:
        """Return the d×d zero matrix."""
        return cls.gram(np.zeros((d, 0)))

    @classmethod
    def gram(cls, G: Array) -> Self:
        """Return GGᵀ."""
        return cls(G, np.ones(G.shape[1]))

    @classmethod
    def of(cls, representation: Representation) -> Self:
        """Return B."""
        return cls(representation.F, np.ones(representation.F.shape[1]), representation.c)

    def __add__(self, other: "Symmetric") -> "Symmetric":
        weights = np.concatenate([self.weights, other.weights])
        return Symmetric(np.hstack([self.V, other.V]), weights, self.shift + other.shift)

    def __rmul__(self, scale: float) -> "Symmetric":
        return Symmetric(self.V, scale * self.weights, scale * self.shift)

    def __sub__(self, other: "Symmetric") -> "Symmetric":
        return self + -1.0 * other

    def basis(self) -> Array:
        """Return at most min(d, n) orthonormal columns whose span includes that of V."""
        d, n = self.V.shape
        if n >= d:
            return np.eye(d)
        if d > DENSE_LIMIT and self.V.any():
            return _orthonormal(_orthonormal(self.V))
        return np.asarray(scipy.linalg.qr(self.V, mode="economic", check_finite=False)[0], float)

    def within(self, basis: Array) -> Array:
        """Return the small matrix that acts as this one does on the span of `basis`."""
        V = basis.T @ self.V
        return (V * self.weights) @ V.T + self.shift * np.eye(len(V))

    def compress(self, rank: int | None = None) -> "Symmetric":
        """Return the eigendecomposition, descending, without the terms past `rank`."""
        basis = self.basis()
        values, vectors = np.linalg.eigh(Symmetric(self.V, self.weights).within(basis))
        return Symmetric(basis @ vectors[:, ::-1][:, :rank], values[::-1][:rank], self.shift)

    def normalize(self, rank: int | None = None) -> Representation:
        """Return this matrix, whose weights must not be negative, rescaled to trace 1."""
        eigen = self.compress()
        return Representation.from_spectrum(eigen.weights + self.shift, eigen.V, self.shift, rank)


def _orthonormal(V: Array) -> Array:
    """Return columns that span V to seven digits. Done twice, they are orthonormal to rounding.

    It is all matrix products, which on a tall V are many times faster than a QR decomposition.
    """
    gram = V.T @ V
    lengths = np.sqrt(np.diag(gram))
    scale = 1 / np.where(lengths > 0, lengths, np.inf)
    values, vectors = np.linalg.eigh(scale * gram * scale[:, None])
    kept = values > 1e-14 * values[-1]
    return V @ (scale[:, None] * vectors[:, kept] / np.sqrt(values[kept]))  # type: ignore[no-any-return]


def gram_norm(G: Array) -> float:
    """Return ‖GGᵀ‖_F, by way of the smaller Gram matrix."""
    return float(np.linalg.norm(G.T @ G if G.shape[1] < G.shape[0] else G @ G.T))
