"""The notice for a learner whose step and bound assume that no row is longer than 1."""

import warnings
from collections.abc import Iterable
from typing import TypeVar

import attrs
import numpy as np

from lrl.core.arrays import is_sparse
from lrl.core.errors import LrlWarning
from lrl.core.stacked import StackedTasks
from lrl.core.task import Task

Rows = TypeVar("Rows", Task, StackedTasks)

# Rows that were normalised in single precision pass, as do rows divided by the norm as printed.
_ROUNDING = 1e-5


@attrs.define
class RowNorms:
    """The largest norm among the rows of weight above 0 that have been seen."""

    largest: float = 0.0

    def watch(self, tasks: Iterable[Task]) -> Iterable[Task]:
        """Return the same tasks, and record the norms of their rows as they are read."""
        return self._see(tasks) if isinstance(tasks, StackedTasks) else map(self._see, tasks)

    def warn(self, learner: str) -> None:
        """Give the notice, if a row lay outside the unit ball."""
        if self.largest > 1 + _ROUNDING:
            message = (
                f"The step and the regret bound of {learner} assume rows in the unit ball, but the "
                f"largest norm is {self.largest:.6g}. Divide X by that in every task, new ones "
                "too, or use the learner 'mmw', which needs no scale."
            )
            warnings.warn(message, LrlWarning, stacklevel=3)

    def _see(self, rows: Rows) -> Rows:
        X = rows.X
        squares = X.multiply(X).sum(axis=1) if is_sparse(X) else np.einsum("ij,ij->i", X, X)
        counted = squares if rows.row_weights is None else squares[rows.row_weights > 0]
        self.largest = max(self.largest, float(np.sqrt(counted.max())))
        return rows
