"""Which cells of a table are missing, as the encoder reads it."""

import numpy as np
from numpy.typing import NDArray

from lrl.core.arrays import Array
from lrl.mixed.design.screening import MANY_LEVELS
from lrl.mixed.trees.forest import Inputs
from lrl.tables.encoder import Encoder
from lrl.tables.frames import Table


def missing_cells(encoder: Encoder, cells: Inputs) -> NDArray[np.bool_]:
    """Return a rows × columns mask. It leaves out large categories, which count as factors do."""
    is_category = np.array([column.kind == "category" for column in encoder.columns], bool)
    is_small = np.array([column.width <= MANY_LEVELS for column in encoder.columns], bool)
    own = cells[:, : len(is_small)]
    return np.where(is_category, own < 0, np.isnan(own)) & is_small  # type: ignore[no-any-return]


def missing_shares(encoder: Encoder, table: Table, weights: Array) -> Array:
    """Return the share of each column's cells that are missing. Wide sparse input has none."""
    if encoder.fill is not None:
        return np.zeros(len(encoder.columns))
    missing = missing_cells(encoder, encoder.cells(table, "the model"))
    return np.array([weights[column].sum() for column in missing.T]) / weights.sum()  # type: ignore[no-any-return]
