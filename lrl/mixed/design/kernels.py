"""Compiled loops over the rows of many groups. Task t has rows starts[t] to starts[t + 1]."""

import numpy as np

from lrl.core.arrays import Array, Indices
from lrl.core.kernels import copy, kernel, tight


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


@kernel
def condense(R: Array, starts: Indices) -> tuple[Array, Indices]:
    """Replace each task of d rows or more by d rows with the same Gram matrix."""
    d = R.shape[1]
    kept = np.zeros(len(starts), np.int64)
    for t in range(len(starts) - 1):
        kept[t + 1] = kept[t] + min(starts[t + 1] - starts[t], d)
    out = np.empty((kept[-1], d))
    for t in range(len(starts) - 1):
        own = R[starts[t] : starts[t + 1]]
        if len(own) >= d:
            own = np.dot(own.T, own)
            _cholesky(own)
            own = own.T.copy()
        for i in range(len(own)):
            for j in range(d):
                out[kept[t] + i, j] = own[i, j]
    return out, kept


@tight
def permute_rows(X: Array, order: Indices, spare: Array) -> None:
    """Overwrite X with X[order], cycle by cycle, through one spare row. `order` is used up."""
    for first in range(len(X)):
        if order[first] == first:
            continue
        copy(X[first], spare)
        i = first
        while order[i] != first:
            source, order[i] = order[i], i
            copy(X[source], X[i])
            i = source
        copy(spare, X[i])
        order[i] = i


@kernel
def order_within(keys: Array, rows: Indices, starts: Indices) -> Indices:
    """Return `rows` with those of each task in the order of their keys."""
    out = np.empty_like(rows)
    for t in range(len(starts) - 1):
        own = rows[starts[t] : starts[t + 1]]
        for i, place in enumerate(np.argsort(keys[own], kind="mergesort")):
            out[starts[t] + i] = own[place]
    return out
