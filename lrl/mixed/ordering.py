"""Puts rows in an order that depends only on what they hold, and sees what their weights mean."""

import attrs
import numpy as np

from lrl.core.arrays import Array, Indices, Matrix, is_sparse
from lrl.mixed.design import Design
from lrl.mixed.kernels import order_within, permute_rows


def sorted_design(design: Design, owners: Indices) -> tuple[Design, Indices]:
    """Return the rows of positive weight by group, and which of the groups in `owners` have any.

    Rows are drawn by position when they are held out, so a fit depends on their order. A dense X
    is sorted in place, since a copy would set the fit's peak of memory.
    """
    rows = np.flatnonzero(design.weights)
    rows, sizes = rows[np.argsort(owners[rows], kind="stable")], np.bincount(owners[rows])
    starts = np.append(0, np.cumsum(sizes[sizes > 0]))
    targets = np.nan_to_num(design.Y) @ _irregular(design.heads)
    keys = _cells(design.X, design.codes) + targets + 1e-8 * np.log(design.weights + 1e-300)
    order, X = order_within(keys, rows, starts), design.X
    if is_sparse(X):
        return design.select(order, starts), np.flatnonzero(sizes)
    permute_rows(X, np.append(order, np.flatnonzero(design.weights == 0)), np.empty(X.shape[1]))
    rest, X = attrs.evolve(design, X=X[:, :0], Z=X[:, :0]).select(order, starts), X[: len(order)]
    return attrs.evolve(rest, X=X, Z=X), np.flatnonzero(sizes)


def is_frequency_table(design: Design) -> bool:
    """Whether the rows list each outcome of a cell once, so that their weights must be counts.

    A cell is a group with its features. Means with their precisions do not look so, because their
    targets do not recur, and nor do a survey's rows, because some of those are the same.
    """
    n, weights = len(design.Y), design.weights
    if weights.max() <= 1 or np.ptp(weights) == 0:
        return False
    outcomes = np.unique(design.Y @ _irregular(design.heads), return_inverse=True)[1]
    if outcomes.max() > n / 4:
        return False
    features = np.unique(_cells(design.X, design.codes).round(11), return_inverse=True)[1]
    _, cells, sizes = np.unique(
        design.owners * n + features, return_inverse=True, return_counts=True
    )
    return bool(np.mean(sizes[cells] > 1) >= 0.5 and len(np.unique(cells * n + outcomes)) == n)


def _cells(X: Matrix, codes: Indices) -> Array:
    """Return a number for each row's features and levels.

    The order of the columns only breaks ties, so it seldom changes a fit either.
    """
    squares = X.power(2).sum(axis=1) if is_sparse(X) else np.einsum("ij,ij->i", X, X)
    features = X @ (1 + 1e-5 * _irregular(X.shape[1])) + squares / np.pi
    return features + np.sin(codes + 1.0) @ _irregular(codes.shape[1])  # type: ignore[no-any-return]


def _irregular(n: int) -> Array:
    return 1.5 + np.sin(np.arange(1.0, n + 1) ** 2)
