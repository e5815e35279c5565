"""The column that a row's expected count is proportional to: an exposure, or its trials."""

import numpy as np
from numpy.typing import NDArray

from lrl.core.errors import InputError
from lrl.tables.cells import Cells, Floats
from lrl.tables.columns import Column
from lrl.tables.frames import Name
from lrl.tables.spelling import Quantity


def is_duration(cells: Cells, name: Name, weights: Floats) -> bool:
    """Whether the column holds durations, by the rule that a feature is read by."""
    try:
        return Column.fit(name, cells, weights, None).kind == "duration"
    except InputError:
        # `read` then names the first cell that is no number.
        return False


def read(cells: Cells, in_days: bool, needed: NDArray[np.bool_] | bool = True) -> Floats:
    """Each row's exposure. One that is not `needed` may be missing, and is then 1.

    `in_days` says that the model was fitted on durations, so that either they or days may be given.
    """
    remedy = "Give each row an exposure of 0 or more."
    quantity: Quantity = "duration" if in_days and cells.quantity != "number" else "number"
    advice = f"Give each row's exposure as a {quantity} of 0 or more."
    values = cells.read(quantity, advice).astype(np.float64)
    wrong = (values < 0) | (np.isnan(values) & needed)
    cells.refuse_any(wrong, f"is missing or negative. {remedy}")
    return np.nan_to_num(values, nan=1.0)


def exposed(cells: Cells, in_days: bool, y: Floats, needed: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Whether each row had any exposure. One that had none can have had no events."""
    is_exposed = read(cells, in_days, needed) > 0
    problem = "is no exposure at all, but the row's target is not 0. Correct one, or drop the row."
    cells.refuse_any(~is_exposed & needed & (y != 0), problem)
    return is_exposed


def trials(cells: Cells, needed: NDArray[np.bool_] | bool = True) -> Floats:
    """Each row's number of trials. One that is not `needed` may be missing, and is then 1."""
    remedy = "Give each row's trials as a whole number of 0 or more."
    values = cells.read("number", remedy).astype(np.float64)
    wrong = (values < 0) | (values % 1 > 0) | (np.isnan(values) & needed)
    cells.refuse_any(wrong, f"is no number of trials. {remedy}")
    return np.nan_to_num(values, nan=1.0)
