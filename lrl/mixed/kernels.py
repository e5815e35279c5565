"""Compiled linear algebra on many small matrices. Task t has rows starts[t] to starts[t + 1]."""

import numpy as np

from lrl.core.arrays import Array, Indices
from lrl.core.kernels import kernel, tight


@tight
def _cholesky(A: Array) -> None:
    """Overwrite A with a lower triangular L, LLᵀ = A. Unlike LAPACK's, it takes a singular A."""
    for i in range(len(A)):
        row = A[i]
        for j in range(i + 1):
            rest, other = row[j], A[j]
            for k in range(j):
                rest -= row[k] * other[k]
            if j < i:
                row[j] = rest / other[j] if other[j] else 0.0
            else:
                row[i] = np.sqrt(rest) if rest > 1e-13 * row[i] else 0.0
        for j in range(i + 1, len(A)):
            row[j] = 0.0


@tight
def _forward(L: Array, M: Array, triangular: bool) -> None:
    """Overwrite M with L⁻¹M. `triangular` says that M is lower triangular too."""
    for i in range(len(M)):
        row = M[i]
        for k in range(i):
            share, other = L[i, k], M[k]
            for j in range(k + 1 if triangular else len(row)):
                row[j] -= share * other[j]
        scale = 1.0 / L[i, i] if L[i, i] else 0.0
        for j in range(len(row)):
            row[j] *= scale


@kernel
def _factor(rows: Array) -> tuple[Array, float]:
    """Return the Cholesky factor of I + rows·rowsᵀ, and that matrix's log-determinant."""
    K = np.dot(rows, rows.T)
    for i in range(len(K)):
        K[i, i] += 1.0
    _cholesky(K)
    volume = 0.0
    for i in range(len(K)):
        volume += 2 * np.log(max(K[i, i], 1.0))
    return K, volume


@kernel
def condense(R: Array, starts: Indices) -> tuple[Array, Indices]:
    """Replace each task of over d rows by d rows with the same Gram matrix."""
    d = R.shape[1]
    kept = np.zeros(len(starts), np.int64)
    for t in range(len(starts) - 1):
        kept[t + 1] = kept[t] + min(starts[t + 1] - starts[t], d)
    if kept[-1] == len(R):
        return R, kept
    out = np.empty((kept[-1], d))
    for t in range(len(starts) - 1):
        own = R[starts[t] : starts[t + 1]]
        if len(own) > d:
            own = np.dot(own.T, own)
            _cholesky(own)
            own = own.T.copy()
        for i in range(len(own)):
            for j in range(d):
                out[kept[t] + i, j] = own[i, j]
    return out, kept


@kernel
def factor_inverses(Phi: Array, starts: Indices, places: Indices) -> tuple[Array, float]:
    """Return each task's N, flat from places[t], and the sum of log det(I + ΦΦᵀ).

    Where N is square, (I + ΦΦᵀ)⁻¹ is NᵀN. Where it has a row for each column of Φ, it is I − NᵀN.
    """
    flat, volume = np.zeros(places[-1]), 0.0
    for t in range(len(starts) - 1):
        own = Phi[starts[t] : starts[t + 1]]
        N = flat[places[t] : places[t + 1]].reshape((-1, len(own)))
        square = len(N) == len(own)
        for i in range(len(own)):
            if square:
                N[i, i] = 1.0
            else:
                for j in range(len(N)):
                    N[j, i] = own[i, j]
        L, part = _factor(own if square else N)
        _forward(L, N, square)
        volume += part
    return flat, volume


@kernel
def times_inverses(flat: Array, starts: Indices, places: Indices, M: Array) -> Array:
    """Return (I + ΦΦᵀ)⁻¹M in each task, from what `factor_inverses` returned."""
    out = np.zeros_like(M)
    for t in range(len(starts) - 1):
        own, result = M[starts[t] : starts[t + 1]], out[starts[t] : starts[t + 1]]
        N = flat[places[t] : places[t + 1]].reshape((-1, len(own)))
        if N.size > 64 and M.shape[1] > 1:
            np.dot(N.T, np.dot(N, own), result)
        else:
            _add_projection(N, own, result)
        if len(N) < len(own):
            for i in range(len(own)):
                for j in range(M.shape[1]):
                    result[i, j] = own[i, j] - result[i, j]
    return out


@tight
def _add_projection(N: Array, M: Array, out: Array) -> None:
    """Add NᵀNM to `out`. For small N this takes less time than a call into BLAS."""
    for j in range(M.shape[1]):
        for k in range(len(N)):
            total = 0.0
            for i in range(len(M)):
                total += N[k, i] * M[i, j]
            for i in range(len(M)):
                out[i, j] += total * N[k, i]


@kernel
def posterior_variances(R: Array, own: Indices, Z: Array, asked: Indices) -> Array:
    """Return zᵀ(I + RᵀR)⁻¹z for each row of Z, with the R of its task. R is overwritten."""
    out = np.empty(len(Z))
    for t in range(len(own) - 1):
        Y = R[own[t] : own[t + 1]]
        if len(Y):
            _forward(_factor(Y)[0], Y, False)
        for row in range(asked[t], asked[t + 1]):
            variance = 0.0
            for j in range(Z.shape[1]):
                variance += Z[row, j] ** 2
            for i in range(len(Y)):
                seen = 0.0
                for j in range(Z.shape[1]):
                    seen += Y[i, j] * Z[row, j]
                variance -= seen**2
            out[row] = max(variance, 0.0)
    return out


@kernel
def order_within(keys: Array, rows: Indices, starts: Indices) -> Indices:
    """Return `rows` with those of each task in the order of their keys."""
    out = np.empty_like(rows)
    for t in range(len(starts) - 1):
        own = rows[starts[t] : starts[t + 1]]
        for i, place in enumerate(np.argsort(keys[own], kind="mergesort")):
            out[starts[t] + i] = own[place]
    return out
