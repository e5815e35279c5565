"""The doubt that a missing cell leaves: how far the prediction moves as the cell takes values."""

from collections.abc import Iterator
from statistics import NormalDist

import attrs
import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from lrl.core.arrays import Array, dense, is_sparse
from lrl.mixed.model import Query
from lrl.mixed.screening import MANY_LEVELS
from lrl.mixed.trees.columns import with_columns
from lrl.mixed.trees.forest import Inputs
from lrl.models.fitted import Fitted
from lrl.tables.encoder import Encoder
from lrl.tables.frames import Table

_DRAWS = 16


def variances(fitted: Fitted, table: Table, owner: str, query: Query, scores: Array) -> Array:
    """Return each score's mean squared move. `query` is the table, encoded."""
    encoder, trees, found = fitted.reader.encoder, fitted.model.trees, np.zeros(len(scores))
    # A missing cell is encoded as 0, so most tables need no second look.
    if encoder.fill is not None or (not is_sparse(query.X) and query.X.all()):
        return found
    if isinstance(table, sparse.csr_array):
        table = table.toarray()
    cells = fitted.reader.cells(table, owner)
    missing = _missing(encoder, cells)
    if not len(rows := np.flatnonzero(missing.any(axis=1))):
        return found
    X, cells, missing = query.X[rows][:, np.r_[: encoder.width - 1, -1]], cells[rows], missing[rows]
    asked = Query(X, query.codes[rows], query.times[rows], query.keys, query.owners[rows])
    scores = (scores[:, None] - query.offsets)[rows, 0]
    sources = [j for j, column in enumerate(encoder.columns) for _ in range(column.width)]
    holes = sparse.csr_array(missing)[:, sources]
    holes.resize(X.shape)
    for values, features in _draws(encoder):
        change = holes @ sparse.diags_array(features)
        filled = X + (change if is_sparse(X) else dense(change))
        if trees:
            np.copyto(cells[:, : len(values)], values, where=missing)
            filled = with_columns(filled, trees.columns(filled, cells, asked.codes))
        moved = fitted.model.predict(attrs.evolve(asked, X=filled), False).values[:, 0] - scores
        found[rows] += moved**2 / _DRAWS
    return found


def _missing(encoder: Encoder, cells: Inputs) -> NDArray[np.bool_]:
    """Return which cells are. The doubt about a large category is already among the levels'."""
    is_category = np.array([column.kind == "category" for column in encoder.columns], bool)
    is_small = np.array([column.width <= MANY_LEVELS for column in encoder.columns], bool)
    own = cells[:, : len(is_small)]
    return np.where(is_category, own < 0, np.isnan(own)) & is_small  # type: ignore[no-any-return]


def _draws(encoder: Encoder) -> Iterator[tuple[Inputs, Array]]:
    """Yield rows, as cells and encoded, in which each column has its spread in training."""
    shares = (np.arange(_DRAWS) + 0.5) / _DRAWS
    normal = np.array([NormalDist().inv_cdf(share) for share in shares])
    cells, first = np.zeros((len(encoder.columns), _DRAWS), np.float32), 0
    for j, column in enumerate(encoder.columns):
        span, first = slice(first, first + column.width), first + column.width
        if column.kind != "category":
            cells[j] = normal / normal.std() * np.isfinite(encoder.scale[span])
        elif column.width:
            counts = np.cumsum(encoder.center[span] + 1e-12)
            cells[j] = np.searchsorted(counts, shares * counts[-1])
    rows = np.random.default_rng(0).permuted(cells, axis=1).T
    return zip(rows, encoder.from_cells(rows), strict=True)
