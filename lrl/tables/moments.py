"""Weighted centres and scales that hold from 1e-300 to 1e300.

A scale of infinity marks a feature that did not vary, which so encodes as 0 whatever it holds.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from lrl.tables.cells import Codes, Floats

_EPSILON = float(np.finfo(np.float64).eps)
_ODD = 30


def center_and_scale(values: NDArray[Any], weights: Floats) -> tuple[float, float]:
    """The mean and deviation of the values that are not NaN."""
    counted = ~np.isnan(values) & (weights > 0)
    if not counted.all():
        values, weights = values[counted], weights[counted]
    if not len(values):
        return 0.0, np.inf
    low, high = float(values.min()), float(values.max())
    largest = max(-low, high)
    if _is_rounding(values, high - low, largest):
        return low, np.inf
    unit, total = _unit(largest), weights.sum()
    scaled = np.divide(values, unit, dtype=np.float64)
    mean = scaled @ weights / total
    scaled -= mean
    scaled *= scaled
    return float(mean * unit), float(np.sqrt(scaled @ weights / total) * unit) or np.inf


def _is_rounding(values: NDArray[Any], span: float, largest: float) -> bool:
    """Whether the values differ by no more than the error of a few operations on doubles."""
    if span <= 4 * _EPSILON * largest:
        return True
    if span <= 64 * _EPSILON * largest:
        return bool((values % 1).any())
    return largest < 2**-40 and _is_residue(values)


def may_be_rounding(read: Callable[[], NDArray[Any]], center: float, scale: float) -> bool:
    """Whether single precision could explain all the variation in the values that `read` gives."""
    if scale < 1e-5 * abs(center):
        return bool(np.nan_to_num(read() % 1).any())
    return abs(center) + scale < 2**-12 and _is_residue(np.nan_to_num(read()))


def _is_residue(values: NDArray[Any]) -> bool:
    """Whether all are small multiples of one power of two, as where the terms of a sum cancel."""
    unit = _unit(float(np.abs(values).max()))
    return not (np.divide(values, unit, dtype=np.float64) * 2**16 % 1).any()


def frequencies(codes: Codes, n_levels: int, weights: Floats) -> Floats:
    """Each level's share of the rows that have one."""
    mass = np.bincount(codes + 1, weights, n_levels + 1)[1:]
    return np.asarray(mass / mass.sum(), dtype=np.float64)


def odd_units(X: "sparse.csr_array[np.float64]", weights: Floats) -> Floats:
    """For each column whose entries are of another size than most columns', by how much. Else 1.

    Counts of words must keep their sizes, but a price among them would drown them all.
    """
    sizes = abs(X[np.flatnonzero(weights)])
    sizes.data[np.isnan(sizes.data)] = 0
    weights, units = weights[weights > 0] / weights.sum(), np.ones(X.shape[1])
    counts = weights @ (sizes > 0)
    if (is_used := counts > 0).any():
        means = (weights @ sizes)[is_used] / counts[is_used]
        ratios = means / np.median(means)
        # Chance can make the few entries of a rare column small, but not large.
        units[is_used] = np.where((ratios > _ODD) | (ratios < _ODD**-2), ratios, 1.0)
    return units


def means_and_row_norm(X: "sparse.csr_array[np.float64]", weights: Floats) -> tuple[Floats, float]:
    """The columns' means, and the root mean square of the rows' norms once NaN is the mean."""
    X, weights = X[np.flatnonzero(weights)], weights[weights > 0] / weights.sum()
    holes = np.isnan(X.data)
    X.data[holes] = 0
    unit = _unit(float(np.abs(X.data).max(initial=0)))
    X.data /= unit
    present = 1 - weights @ sparse.csr_array((holes, X.indices, X.indptr), shape=X.shape)
    means = np.divide(weights @ X, present, out=np.zeros(X.shape[1]), where=present > 0)
    X.data[holes] = means[X.indices[holes]]
    X.data **= 2
    return means * unit, float(np.sqrt((weights @ X).sum()) * unit) or np.inf


def _unit(largest: float) -> float:
    """A power of two near `largest`: dividing by it is exact, and squares then cannot overflow."""
    return float(np.ldexp(0.5, np.frexp(largest)[1]))
