"""The checks and the warning that the public functions share."""

import itertools
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np

from lrl.core.arrays import positive
from lrl.core.errors import ConvergenceWarning, InputError
from lrl.core.representation import Representation
from lrl.core.results import Status
from lrl.core.stacked import StackedTasks
from lrl.core.task import Task, checked
from lrl.registry.lookup import resolve_pair
from lrl.training.shard import Objective

NO_TASKS = "There are no tasks. Pass at least one; a generator can be used only once."


def objective_of(
    loss: Any, solver: Any, lam: float, mean_ridge: float = 1e-6, mean: Any = None
) -> Objective:
    """Check the arguments that define the objective, and look up its loss and solver."""
    if np.ndim(mean):
        raise InputError("mean is an array. Pass True to learn one, or use .with_mean to set one.")
    pair = resolve_pair(loss, solver)
    return Objective(*pair, positive(lam, "lam"), positive(mean_ridge, "mean_ridge"))


def width(representation: Representation) -> int:
    """Return the number of features, or raise if tasks cannot be solved under this argument."""
    if not isinstance(representation, Representation):
        raise InputError(
            f"representation is a {type(representation).__name__}. Pass a result's "
            ".representation, or Representation.from_factor(M)."
        )
    if representation.mean is not None and representation.mean.ndim > 1:
        raise InputError("The representation has a mean for each class. Pick one with .with_mean.")
    return representation.d


def check_progress(progress: object, name: str = "progress") -> None:
    if progress is not None and not callable(progress):
        raise InputError(f"{name} is {progress!r}. Pass a function, such as print.")


def tasks_of(tasks: Iterable[Any], d: int | None) -> Iterable[Task]:
    """Like `checked`, but stacked tasks stay stacked."""
    if not isinstance(tasks, StackedTasks):
        return checked(tasks, d)
    next(checked(tasks, d))  # All are as wide as the first.
    return tasks


def peek(items: Iterable[Any]) -> tuple[Any, Iterable[Any]]:
    """Return the first item, and an iterable that still includes it."""
    stream = iter(items)
    for first in stream:
        return first, items if isinstance(items, StackedTasks) else itertools.chain([first], stream)
    raise InputError(NO_TASKS)


def warn_short(tasks: int, depth: int = 3) -> None:
    """Warn that the solver missed its tolerance on this many tasks, unless there are none."""
    if tasks:
        message = f"On {tasks} task{'s' * (tasks > 1)}: {Status.STOPPED_SHORT.value}"
        warnings.warn(message, ConvergenceWarning, stacklevel=depth)
