"""Many tasks in one array, so that they are checked and packed without a Python loop."""

import operator
from collections.abc import Sequence
from typing import Any, TypeVar, overload

import attrs
import numpy as np

from lrl.core.arrays import Array, Indices, Matrix, finite_array, finite_matrix, is_sparse, stack
from lrl.core.errors import InputError
from lrl.core.task import Task

Built = TypeVar("Built", Task, "StackedTasks")


@attrs.frozen(eq=False, init=False, repr=False)
class StackedTasks(Sequence[Task]):
    """T tasks in one array. It is a sequence of `Task`, which lrl reads faster than a list.

    The arrays are copied, so later changes to yours have no effect. They are kept as n rows, of
    which task t has those from `starts[t]` to `starts[t + 1]`. A slice shares a dense X.

    Args:
        X: T×m×d. With `sizes` it is n×d, dense or SciPy sparse, with the rows in order of task.
        y: One target a row: T×m, or with `sizes` a vector of n.
        sizes: Each task's number of rows, which may differ.
        row_weights: As in `Task`, and shaped like y.
        weights: How much each task counts beside the others.
    """

    X: Matrix
    y: Array
    starts: Indices
    row_weights: Array | None
    weights: Array
    _names: Sequence[str | None]

    def __init__(
        self, X: Any, y: Any, *, sizes: Any = None, row_weights: Any = None, weights: Any = None
    ) -> None:
        try:
            X = _blocks(X) if sizes is None else finite_matrix(X, "X")
            if 0 in X.shape:
                raise InputError(f"X is empty, with shape {X.shape}. Give it rows and features.")
            shape = X.shape[:-1]
            if sizes is None:
                X, sizes = X.reshape(-1, X.shape[2]), np.full(*shape)
            y, starts = _shaped(y, "y", shape, "row"), _starts(sizes, X.shape[0])
            T = len(starts) - 1
            weights = _weights(np.ones(T) if weights is None else weights, "weights", (T,), "task")
            if row_weights is not None:
                row_weights = _weights(row_weights, "row_weights", shape, "row")
                for t in np.flatnonzero(np.maximum.reduceat(row_weights, starts[:-1]) == 0)[:1]:
                    raise InputError(f"every row of task {t} has weight 0. Leave the task out.")
        except InputError as error:
            raise InputError(f"StackedTasks: {error}") from None
        self.__attrs_init__(X, y, starts, row_weights, weights, [None] * T)

    def __repr__(self) -> str:
        return f"StackedTasks({len(self)} tasks, {len(self.y)} rows × {self.X.shape[1]} features)"

    def __len__(self) -> int:
        return len(self.weights)

    @overload
    def __getitem__(self, position: int) -> Task: ...
    @overload
    def __getitem__(self, position: slice) -> Sequence[Task]: ...
    def __getitem__(self, position: int | slice) -> Task | Sequence[Task]:
        if not isinstance(position, slice):
            if not -len(self) <= operator.index(position) < len(self):
                raise IndexError(f"There is no task {position} among {len(self)}.")
            t = range(len(self))[position]
            return _unchecked(Task, *self._rows(t, t + 1), float(self.weights[t]), self._names[t])
        chosen = range(len(self))[position]
        if chosen.step != 1 or not chosen:
            return [self[t] for t in chosen]
        X, y, row_weights = self._rows(chosen.start, chosen.stop)
        starts = self.starts[chosen.start : chosen.stop + 1] - self.starts[chosen.start]
        per_task = self.weights[position], self._names[position]
        return _unchecked(StackedTasks, X, y, starts, row_weights, *per_task)

    def _rows(self, first: int, stop: int) -> tuple[Matrix, Array, Array | None]:
        rows = slice(self.starts[first], self.starts[stop])
        weights = None if self.row_weights is None else self.row_weights[rows]
        return self.X[rows], self.y[rows], weights


def stacked(tasks: Sequence[Task]) -> StackedTasks:
    """Return tasks of one width in one array, which is a copy unless they are in one already."""
    if isinstance(tasks, StackedTasks):
        return tasks
    targets, row_weights = [task.y for task in tasks], None
    if any(task.row_weights is not None for task in tasks):
        row_weights = np.concatenate(
            [np.ones(len(t.y)) if t.row_weights is None else t.row_weights for t in tasks]
        )
    X, y = stack([task.X for task in tasks]), np.concatenate(targets)
    per_task = np.array([task.weight for task in tasks]), [task.name for task in tasks]
    starts = np.cumsum([0, *map(len, targets)])
    return _unchecked(StackedTasks, X, y, starts, row_weights, *per_task)


def _unchecked(kind: type[Built], *fields: Any) -> Built:
    """Build a `kind` from arrays that were checked before, and copy none of them."""
    built = object.__new__(kind)
    built.__attrs_init__(*fields)
    return built


def _blocks(X: Any) -> Array:
    """Return X as T×m×d."""
    listed = isinstance(X, list | tuple)
    ragged = listed and len({np.shape(block) for block in X if hasattr(block, "shape")}) > 1
    if ragged or is_sparse(X) or getattr(X, "ndim", 3) != 3:
        raise InputError(
            "X is not a dense array of tasks × rows × features. Pass one, or pass all rows as a "
            "matrix, with each task's number of rows in sizes=."
        )
    return finite_array(X, "X", 3)


def _shaped(values: Any, name: str, shape: tuple[int, ...], unit: str) -> Array:
    """Return `values`, which must have `shape`, as a vector."""
    array = finite_array(values, name, len(shape))
    if array.shape != shape:
        raise InputError(f"{name} has shape {array.shape}, not {shape}. Give one value a {unit}.")
    return array.reshape(-1)


def _weights(values: Any, name: str, shape: tuple[int, ...], unit: str) -> Array:
    weights = _shaped(values, name, shape, unit)
    if weights.min() < 0:
        place = [int(i) for i in np.unravel_index(weights.argmin(), shape)]
        raise InputError(f"{name}{place} is {weights.min()}. Use weights of at least 0.")
    return weights


def _starts(sizes: Any, rows: int) -> Indices:
    sizes = finite_array(sizes, "sizes", 1)
    for t in np.flatnonzero((sizes < 1) | (sizes % 1 != 0))[:1]:
        raise InputError(f"sizes[{t}] is {sizes[t]:g}. Give each task's number of rows, from 1.")
    if sizes.sum() != rows:
        raise InputError(
            f"sizes add up to {sizes.sum():.0f}, but X has {rows} rows. "
            "Give each task's number of rows."
        )
    starts = np.append(0, sizes.astype(np.int64).cumsum())
    starts.flags.writeable = False
    return starts
