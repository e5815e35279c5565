"""One supervised problem, whose arrays are validated when it is built."""

import math
from collections.abc import Iterable, Iterator
from numbers import Real
from typing import Any

import attrs
import numpy as np

from lrl.core.arrays import Array, Matrix, finite_array, finite_matrix
from lrl.core.errors import InputError


@attrs.frozen(eq=False, init=False, repr=False)
class Task:
    """A few examples of one problem. The arrays are copied, so changing yours has no effect.

    Args:
        X: The rows, m×d, dense or SciPy sparse.
        y: One target a row: ±1 for hinge and logistic.
        row_weights: How often each row counts. A weight of 2 repeats the row, and 0 leaves it out.
        weight: How much the task counts beside the others.
        name: What error messages call the task. Without it they give its position.
    """

    X: Matrix
    y: Array
    row_weights: Array | None
    weight: float
    name: str | None

    def __init__(
        self,
        X: Any,
        y: Any,
        *,
        row_weights: Any = None,
        weight: float = 1.0,
        name: str | None = None,
    ) -> None:
        try:
            X, y = finite_matrix(X, "X"), finite_array(y, "y", 1)
            if row_weights is not None:
                row_weights = finite_array(row_weights, "row_weights", 1)
            _check_sizes(X, y, row_weights, weight)
        except InputError as error:
            raise InputError(f"Task{'' if name is None else f' {name!r}'}: {error}") from None
        self.__attrs_init__(X, y, row_weights, float(weight), name)

    def __repr__(self) -> str:
        return f"Task({self.X.shape[0]} rows × {self.X.shape[1]} features, name={self.name!r})"

    def _title(self, position: int) -> str:
        """Return how a message refers to this task, which came at `position`."""
        return f"Task {position if self.name is None else self.name!r}"


def _check_sizes(X: Matrix, y: Array, row_weights: Array | None, weight: object) -> None:
    m, d = X.shape
    if m == 0 or d == 0:
        raise InputError(f"X is empty ({m} rows, {d} features). Leave the task out.")
    if len(y) != m:
        raise InputError(f"X has {m} rows but y has {len(y)}. Give one target a row.")
    if not isinstance(weight, Real) or not 0 <= float(weight) < math.inf:
        raise InputError(f"weight is {weight!r}. Pass a finite number of at least 0.")
    if row_weights is None:
        return
    if len(row_weights) != m:
        raise InputError(f"X has {m} rows but row_weights has {len(row_weights)}. Give one a row.")
    if row_weights.min() < 0:
        row = int(np.argmin(row_weights))
        raise InputError(f"row_weights[{row}] is {row_weights[row]}. Use weights of at least 0.")
    if not row_weights.any():
        raise InputError("every row has weight 0, so the task is empty. Leave it out.")


def checked(tasks: Iterable[Any], d: int | None = None) -> Iterator[Task]:
    """Yield each of `tasks`, which may be (X, y) pairs, as a Task as wide as `d` or the first."""
    if not isinstance(tasks, Iterable):
        raise InputError(f"tasks is {tasks!r}. Pass a list, or any iterable, of lrl.Task.")
    for position, task in enumerate(tasks):
        if not isinstance(task, Task):
            task = _from_pair(task, position)
        d = d or task.X.shape[1]
        if task.X.shape[1] != d:
            raise InputError(
                f"{task._title(position)} has {task.X.shape[1]} features, where {d} are expected. "
                "Give every task, and the representation, the same columns."
            )
        yield task


def _from_pair(pair: Any, position: int) -> Task:
    if callable(pair):
        raise InputError(f"Task {position} is a function. Those load tasks only with a client=.")
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        whole = ", or lrl.StackedTasks(X, y) for all of them" * isinstance(pair, np.ndarray)
        raise InputError(f"Task {position} is a {type(pair).__name__}. Pass lrl.Task(X, y){whole}.")
    try:
        return Task(*pair)
    except InputError as error:
        raise InputError(str(error).replace("Task", f"Task {position}", 1)) from None
