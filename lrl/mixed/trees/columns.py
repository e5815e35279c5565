"""Fitted trees, as a map from a row to further features: the tree columns."""

import attrs
import numpy as np

from lrl.core.arrays import Array, Indices, Matrix
from lrl.mixed.design.rows import Design, with_columns
from lrl.mixed.trees.folds import UNSEEN
from lrl.mixed.trees.forest import Forest, Inputs
from lrl.mixed.trees.inputs import Coding


@attrs.frozen(eq=False)
class Trees:
    """The columns are X·linear + (the forests' mean)·mixing.

    They are a curve for each response and then any directions and periods. They go just before
    the constant.

    Attributes:
        forests: One for each fold.
        linear: encoded features × columns.
        mixing: the forests' outputs × columns.
        recent: If the last columns are those of periods, some of the latest times that those have
            seen. A row whose last cell, its time, is later than all gets the mean over them.
    """

    coding: Coding
    forests: tuple[Forest, ...]
    linear: Array
    mixing: Array
    recent: tuple[float, ...] = ()

    @property
    def width(self) -> int:
        return int(self.linear.shape[1])

    def columns(
        self, X: Matrix, cells: Inputs, codes: Indices, folds: Indices | int = UNSEEN
    ) -> Array:
        """Return the columns. A row that has a fold gets the values of that fold's forest alone."""
        inputs, own = self.coding.inputs(cells, codes), np.broadcast_to(folds, len(cells))
        is_new = cells[:, -1] > max(self.recent) if self.recent else np.zeros(len(cells), bool)
        sums = np.zeros((len(cells), len(self.mixing)))
        sums[~is_new], new = self._sums(inputs[~is_new], own[~is_new]), inputs[is_new]
        for time in self.recent if len(new) else ():
            new[:, cells.shape[1] - 1] = time
            sums[is_new] += self._sums(new, own[is_new]) / len(self.recent)
        return X @ self.linear + sums @ self.mixing  # type: ignore[no-any-return]

    def _sums(self, inputs: Inputs, folds: Indices) -> Array:
        sums = np.zeros((len(inputs), len(self.mixing)))
        for fold, forest in enumerate(self.forests):
            rows = (folds == fold) | (folds == UNSEEN)
            sums[rows] += forest.predict(inputs[rows], len(self.mixing))
        sums[folds == UNSEEN] /= len(self.forests)
        return sums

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
