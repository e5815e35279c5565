"""Sorts rows by their contents, so that a fit does not depend on the table's order."""

import attrs
import numpy as np

from lrl.core.arrays import Array, Indices, is_sparse
from lrl.mixed.design.kernels import order_within, permute_rows
from lrl.mixed.design.rows import Design


def sorted_design(
    design: Design, owners: Indices, sets: Indices | None = None
) -> tuple[Design, Indices]:
    """Return the rows of positive weight sorted by group, and their original positions.

    Within a group they are sorted by a hash, since held-out rows are drawn by position. A dense X
    is sorted in place, since a copy would double the peak memory. The rows of each of the choice
    `sets` become adjacent.
    """
    if len(owners) == 1:
        return design, np.zeros(1, np.int64)
    rows = np.flatnonzero(design.weights)
    rows, sizes = rows[np.argsort(owners[rows], kind="stable")], np.bincount(owners[rows])
    starts = np.append(0, np.cumsum(sizes[sizes > 0]))
    keys = feature_hashes(design) + target_hashes(design) + 1e-8 * np.log(design.weights + 1e-300)
    keys += 1e-7 * np.sin(design.times)
    if sets is not None:
        totals = np.bincount(sets, keys**2).astype(np.float32)
        keys[np.lexsort((keys, sets, totals[sets]))] = np.arange(len(keys))
    order, X = order_within(keys, rows, starts), design.X
    if sets is not None:
        design.copies[order[1:]] = np.diff(sets[order]) != 0
    if is_sparse(X):
        return design.select(order, starts), order
    permute_rows(X, np.append(order, np.flatnonzero(design.weights == 0)), np.empty(X.shape[1]))
    rest, X = attrs.evolve(design, X=X[:, :0], Z=X[:, :0]).select(order, starts), X[: len(order)]
    return attrs.evolve(rest, X=X, Z=X), order


def feature_hashes(design: Design) -> Array:
    """Return a hash of each row's features and levels.

    The order of the columns only breaks ties, so it seldom changes a fit either.
    """
    X, codes = design.X, design.codes
    squares = X.power(2).sum(axis=1) if is_sparse(X) else np.einsum("ij,ij->i", X, X)
    features = X @ (1 + 1e-5 * _multipliers(X.shape[1])) + squares / np.pi
    return features + np.sin(codes + 1.0) @ _multipliers(codes.shape[1])  # type: ignore[no-any-return]


def target_hashes(design: Design) -> Array:
    return np.nan_to_num(design.Y) @ _multipliers(design.n_responses)


def _multipliers(n: int) -> Array:
    """Return n irregular numbers, so that different rows seldom get the same hash."""
    return 1.5 + np.sin(np.arange(1.0, n + 1) ** 2)
