"""The uncertainty from missing cells: how a score changes as they take their training values."""

from collections.abc import Iterator
from statistics import NormalDist

import attrs
import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from lrl.core.arrays import Array, Indices, dense, is_sparse
from lrl.fitted.gaps import missing_cells
from lrl.fitted.reading import Reader
from lrl.mixed.design.rows import with_columns
from lrl.mixed.families.linked import Linked
from lrl.mixed.model import Model, Query
from lrl.mixed.trees.forest import Inputs
from lrl.tables.encoder import Encoder
from lrl.tables.frames import Table

_DRAWS = 16


@attrs.frozen(eq=False)
class Moves:
    """How the scores of rows with missing cells move, as those cells take their training values.

    Attributes:
        rows: The positions of those rows.
        missing: rows × columns. Which of their cells are missing.
        changes: draws × rows. The change of each score under each draw of the values.
    """

    rows: Indices
    missing: NDArray[np.bool_]
    changes: Array

    def keeping_means(self, family: Linked, scores: Array, shares: Array) -> "Moves":
        """Return the moves under a link, given all rows' scores.

        Where a share of a column was missing in training, the fitted intercept already holds that
        share of what averaging adds to the score. `shares` has it for each column.
        """
        scores = scores[self.rows]
        added = family.link(family.means(scores + self.changes).mean(axis=0)) - scores
        held = (self.missing @ shares) / self.missing.sum(axis=1)
        return attrs.evolve(self, changes=self.changes - added * held)


def moves(
    reader: Reader, model: Model, table: Table, owner: str, query: Query, scores: Array
) -> Moves | None:
    """Return those of a table, or None if no cell is missing. `query` is the table, encoded."""
    encoder, trees, changes = reader.encoder, model.trees, []
    # A missing cell is encoded as 0, so most tables need no second look.
    if encoder.fill is not None or (not is_sparse(query.X) and query.X.all()):
        return None
    if isinstance(table, sparse.csr_array):
        table = table.toarray()
    cells = reader.cells(table, owner)
    missing = missing_cells(encoder, cells)
    if not len(rows := np.flatnonzero(missing.any(axis=1))):
        return None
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
        moved = model.scores(attrs.evolve(asked, X=filled))[:, 0]
        changes.append(moved - scores)
    return Moves(rows, missing, np.array(changes))


def _draws(encoder: Encoder) -> Iterator[tuple[Inputs, Array]]:
    """Yield rows, as cells and encoded, that sample each column's training distribution."""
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
