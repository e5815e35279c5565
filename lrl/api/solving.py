"""`solve` and `solve_many`: new tasks under a given representation."""

from collections.abc import Iterable
from typing import Any

import attrs
import numpy as np

from lrl.api.arguments import NO_TASKS, objective_of, tasks_of, warn_short, width
from lrl.core.arrays import positive
from lrl.core.errors import InputError
from lrl.core.protocols import DualSolver, Loss
from lrl.core.representation import Representation
from lrl.core.results import Solution, Solutions
from lrl.core.stacked import stacked
from lrl.core.task import Task
from lrl.training.packing import Run, runs
from lrl.training.passes import threads
from lrl.training.shard import Objective


def solve(
    task: Task,
    representation: Representation,
    *,
    loss: str | Loss,
    lam: float,
    solver: str | DualSolver | None = None,
    tol: float = 1e-7,
    by_size: bool = False,
) -> Solution:
    """Fit one task under a representation, and around its mean if it has one.

    Args:
        task: The examples.
        representation: What was learned, or `Representation.identity(d)` to learn alone.
        loss: A registered name or an instance, as for every component.
        lam: λ, the strength of the penalty λ/2·‖w‖².
        solver: By default "newton" for a smooth loss and "sdca" for any other.
        tol: The duality gap to reach, relative to the objective.
        by_size: Use λₜ = lam/mₜ for a task of mₜ rows, so that one `lam` suits every size.
    """
    objective = objective_of(loss, solver, lam)
    return _solve([task], representation, objective, tol, by_size, None)[0]


def solve_many(
    tasks: Iterable[Task],
    representation: Representation,
    *,
    loss: str | Loss,
    lam: float,
    solver: str | DualSolver | None = None,
    tol: float = 1e-7,
    by_size: bool = False,
    n_jobs: int | None = None,
) -> Solutions:
    """Like `solve` for each of `tasks`, and many times faster than a loop over it.

    `StackedTasks` are faster again than a list.
    """
    return _solve(tasks, representation, objective_of(loss, solver, lam), tol, by_size, n_jobs)


def _solve(
    tasks: Iterable[Task],
    representation: Representation,
    objective: Objective,
    tol: float,
    by_size: bool,
    n_jobs: int | None,
) -> Solutions:
    # Every task is checked before the first is solved.
    given, tol = list(runs(tasks_of(tasks, width(representation)))), positive(tol, "tol")
    if not given:
        raise InputError(NO_TASKS)

    def solve_run(run: Run) -> tuple[Any, ...]:
        rows = stacked(run.tasks)
        shard = attrs.evolve(run, tasks=rows).shard(objective.loss, by_size)
        duals = shard.solve(objective, representation, tol)
        coef, alpha = shard.coefficients(objective.lam, representation), duals.alpha
        if rows.row_weights is not None:
            # The solver never saw the rows of weight 0. Their α is 0.
            alpha = np.zeros(len(rows.y))
            alpha[rows.row_weights > 0] = duals.alpha
        return coef, duals.primal, duals.dual, duals.converged, alpha, np.diff(rows.starts)

    with threads(n_jobs) as pool:
        parts = zip(*pool.map(solve_run, given), strict=True)
        coef, primal, dual, converged, alpha, sizes = map(np.concatenate, parts)
    warn_short(int(np.count_nonzero(~converged)), depth=4)
    return Solutions(coef, primal, dual, converged, alpha, np.append(0, sizes.cumsum()))
