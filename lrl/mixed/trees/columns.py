"""Fitted trees, as a map from a row to further features: the tree columns."""

import attrs
import numpy as np
from scipy import sparse

from lrl.core.arrays import Array, Indices, Matrix, is_sparse
from lrl.mixed.design.rows import Design
from lrl.mixed.trees.folds import UNSEEN
from lrl.mixed.trees.forest import Forest, Inputs
from lrl.mixed.trees.inputs import Coding


@attrs.frozen(eq=False)
class Trees:
    """The columns are X·linear + (the forests' mean)·mixing.

    They are a curve for each response and then any directions, and go just before the constant.

    Attributes:
        forests: One for each fold.
        linear: encoded features × columns.
        mixing: the forests' outputs × columns.
    """

    coding: Coding
    forests: tuple[Forest, ...]
    linear: Array
    mixing: Array

    @property
    def width(self) -> int:
        return int(self.linear.shape[1])

    def columns(
        self, X: Matrix, cells: Inputs, codes: Indices, folds: Indices | int = UNSEEN
    ) -> Array:
        """Return the columns. A row that has a fold gets the values of that fold's forest alone."""
        inputs, outputs = self.coding.inputs(cells, codes), len(self.mixing)
        own, sums = np.broadcast_to(folds, len(inputs)), np.zeros((len(inputs), outputs))
        for fold, forest in enumerate(self.forests):
            rows = (own == fold) | (own == UNSEEN)
            sums[rows] += forest.predict(inputs[rows], outputs)
        sums[own == UNSEEN] /= len(self.forests)
        return X @ self.linear + sums @ self.mixing  # type: ignore[no-any-return]

    def extended(self, design: Design, folds: Indices | int = UNSEEN) -> Design:
        """Return a design of encoded rows with the columns among its features."""
        X = with_columns(design.X, self.columns(design.X, design.cells, design.codes, folds))
        return attrs.evolve(design, X=X, Z=X)

    def standardised(self, design: Design, folds: Indices) -> "Trees":
        """Return the trees whose columns have mean 0 and variance 1 on these held-out rows."""
        columns = self.columns(design.X, design.cells, design.codes, folds)
        mean = np.average(columns, axis=0, weights=design.weights)
        spread = np.sqrt(np.average((columns - mean) ** 2, axis=0, weights=design.weights))
        scale = np.where(spread > 1e-9, spread, np.inf)
        linear = np.vstack([self.linear[:-1], self.linear[-1] - mean])
        return attrs.evolve(self, linear=linear / scale, mixing=self.mixing / scale)


def extended(design: Design, trees: Trees | None, folds: Indices | int = UNSEEN) -> Design:
    return trees.extended(design, folds) if trees else design


def with_columns(X: Matrix, columns: Array) -> Matrix:
    parts: list[Matrix] = [X[:, :-1], columns, X[:, -1:]]
    return sparse.hstack(parts, format="csr") if is_sparse(X) else np.hstack(parts)
