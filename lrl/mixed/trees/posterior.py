"""Updates each task's marginal precision S for a few more columns G, by Woodbury's identity."""

import numpy as np

from lrl.core.arrays import Array, Indices
from lrl.core.kernels import dot, kernel, tight


@kernel
def join_columns(
    S: tuple[Array, Indices, Indices], diagonal: Array, M: Array
) -> tuple[Array, Array]:
    """Return the derivatives of rᵀS′r/2 − log det(S′)/2, where S′ = (S⁻¹ + GGᵀ)⁻¹.

    M has the rows r and Gᵀ. With v and V the mean and the covariance of a task's coefficients of
    G, and e = S′r, the results in M's shape are e and evᵀ − GV, and their curvatures S′ᵢᵢ and
    S′ᵢᵢ(vₖ² + Vₖₖ).
    """
    flat, starts, places = S
    k = len(M) - 1
    SM, curvature = np.zeros_like(M), np.empty_like(M)
    V, v, pull, SGV = np.empty((k, k)), np.empty(k), np.empty(k), np.empty(k)
    for t in range(len(starts) - 1):
        first, end = starts[t], starts[t + 1]
        for j in range(k + 1):
            _times(flat[places[t] : places[t + 1]], M[j, first:end], SM[j, first:end])
        for a in range(k):
            pull[a] = dot(M[1 + a, first:end], SM[0, first:end])
            for b in range(k):
                V[a, b] = (a == b) + dot(M[1 + a, first:end], SM[1 + b, first:end])
        _invert(V)
        for a in range(k):
            v[a] = dot(V[a], pull)
        for i in range(first, end):
            e, own = SM[0, i], diagonal[i]
            for a in range(k):
                SGV[a] = 0.0
                for b in range(k):
                    SGV[a] += SM[1 + b, i] * V[b, a]
                e, own = e - SM[1 + a, i] * v[a], own - SM[1 + a, i] * SGV[a]
            SM[0, i], curvature[0, i] = e, max(own, 1e-9)
            for a in range(k):
                SM[1 + a, i] = e * v[a] - SGV[a]
                curvature[1 + a, i] = curvature[0, i] * (v[a] ** 2 + V[a, a])
    return SM, curvature


@tight
def _times(N: Array, x: Array, out: Array) -> None:
    """Add Sx to the zeros of `out`, given the task's flat factor of `kernels.factor_inverses`."""
    m = len(x)
    for first in range(0, len(N), m):
        row = N[first : first + m]
        total = dot(row, x)
        for i in range(m):
            out[i] += total * row[i]
    if len(N) < m * m:
        for i in range(m):
            out[i] = x[i] - out[i]


@tight
def _invert(A: Array) -> None:
    """Invert in place a matrix that is at least I."""
    for p in range(len(A)):
        pivot, A[p, p] = max(A[p, p], 1.0), 1.0
        for j in range(len(A)):
            A[p, j] /= pivot
        for i in range(len(A)):
            if i != p:
                factor, A[i, p] = A[i, p], 0.0
                for j in range(len(A)):
                    A[i, j] -= factor * A[p, j]
