"""The column that a row's expected count is proportional to."""

import numpy as np
from numpy.typing import NDArray

from lrl.tables.cells import Cells, Floats


def read(cells: Cells, needed: NDArray[np.bool_] | bool = True) -> Floats:
    """Each row's exposure. One that is not `needed` may be missing, and is then 1."""
    remedy = "Give each row an exposure of 0 or more."
    values = cells.read("number", remedy).astype(np.float64)
    wrong = (values < 0) | (np.isnan(values) & needed)
    cells.refuse_any(wrong, f"is missing or negative. {remedy}")
    return np.nan_to_num(values, nan=1.0)


def exposed(cells: Cells, y: Floats, needed: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Whether each row had any exposure. One that had none can have had no events."""
    is_exposed = read(cells, needed) > 0
    problem = "is no exposure at all, but the row's target is not 0. Correct one, or drop the row."
    cells.refuse_any(~is_exposed & needed & (y != 0), problem)
    return is_exposed
