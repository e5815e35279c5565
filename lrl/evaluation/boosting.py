"""LightGBM as the boosted baselines run it."""

from typing import Any

import numpy as np
from scipy import sparse

from lrl.core.arrays import Array, Indices, Matrix, is_sparse
from lrl.mixed.trees.booster import lightgbm

_SETTINGS = {"min_data_in_leaf": 10, "num_threads": 1, "verbosity": -1, "deterministic": True}


def inputs(X: Matrix, codes: Indices, more: Array) -> Matrix:
    """Return the factors' codes, the features and some more columns, side by side."""
    levels = np.where(codes < 0, np.nan, codes)
    if is_sparse(X):
        return sparse.csr_matrix(
            sparse.hstack([sparse.csr_array(levels), X, sparse.csr_array(more)])
        )
    return np.hstack([levels, X, more])


def for_classes(count: int) -> dict[str, Any]:
    return {"objective": "multiclass", "num_class": count} if count > 2 else {"objective": "binary"}


def probabilities(values: Array) -> Array:
    """Return a column for each class, given what the trees predict."""
    return np.column_stack([1 - values, values]) if values.ndim == 1 else values


def trees(
    settings: dict[str, Any],
    inputs: Matrix,
    labels: Any,
    weights: Array,
    *,
    factors: int,
    tuning: Any,
    held: Any,
    start: Array | None = None,
    most: int = 1000,
) -> Any:
    """Choose the rounds by fitting the `tuning` rows and scoring the `held` ones, and fit both."""
    library, settings = lightgbm(), _SETTINGS | settings

    def dataset(rows: Any) -> Any:
        return library.Dataset(
            inputs[np.flatnonzero(rows)],
            labels[rows],
            weight=weights[rows],
            init_score=None if start is None else start[rows],
            categorical_feature=list(range(factors)),
        )

    rounds, stop = 1, library.early_stopping(20, verbose=False)
    if tuning.any() and held.any():
        tried = library.train(settings, dataset(tuning), most, [dataset(held)], callbacks=[stop])
        rounds = tried.best_iteration
    return library.train(settings, dataset(tuning | held), max(rounds, 1))
