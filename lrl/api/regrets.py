"""`regret`: what an online run lost to the best fixed representation in hindsight."""

import json
from collections.abc import Iterable
from typing import Any

import attrs
import numpy as np

from lrl.api.arguments import NO_TASKS, objective_of
from lrl.api.optimizing import optimize
from lrl.api.solving import solve_many
from lrl.core.arrays import Array, Indices, finite_array
from lrl.core.errors import InputError
from lrl.core.protocols import DualSolver, Loss
from lrl.core.results import Optimum
from lrl.core.task import Task, checked
from lrl.registry.lookup import describe
from lrl.training.online import Learned
from lrl.training.packing import pack


@attrs.frozen(eq=False)
class Regret:
    """How much more loss an online run had than the best fixed representation.

    Attributes:
        total: Σ Gₜ(Bₜ) − Σ Gₜ(B*), where B* is `optimum`'s representation.
        margin: The most that the exact optimum could add to `total`, by the certificate.
        history: Pairs (t, the same sums over the first t tasks, against the same B*).
        optimum: The best fixed representation for all the tasks.
    """

    total: float
    margin: float
    history: tuple[tuple[int, float], ...] = attrs.field(repr=False)
    optimum: Optimum = attrs.field(repr=False)


def regret(
    tasks: Iterable[Task],
    played: Learned | Iterable[float],
    *,
    loss: str | Loss,
    lam: float,
    solver: str | DualSolver | None = None,
    tol: float = 1e-3,
    rank: int | None = None,
    mean: bool = False,
    mean_ridge: float = 1e-6,
    by_size: bool = False,
    n_jobs: int | None = None,
) -> Regret:
    """Compare the losses of an online run with those of the optimum for the same tasks.

    The tasks' weights are scaled to a mean of 1, and tasks of weight 0 are not counted.

    Args:
        tasks: All the tasks of the run, in its order.
        played: What `learn` returned or, from a loop of your own, each task's `solution.primal`.
        loss: That of the run, like `lam`, `mean`, `mean_ridge` and `by_size`.
        lam: As in `optimize`.
        solver: As in `optimize`.
        tol: As in `optimize`. A smaller one narrows the result's `margin`.
        rank: As in `optimize`. If the optimum has a higher rank, `margin` is wide.
        mean: As in `optimize`. The mean's penalty is in neither sum.
        mean_ridge: As in `optimize`.
        by_size: As in `optimize`.
        n_jobs: Threads, or -1 for all cores. The result does not depend on it.
    """
    objective, given = objective_of(loss, solver, lam, mean_ridge, mean), list(checked(tasks))
    if not given:
        raise InputError(NO_TASKS)
    omega = np.concatenate([shard.omega for shard in pack(given, objective.loss, by_size)])
    counted = omega > 0
    if isinstance(played, Learned):
        settings = {"loss": describe("loss", objective.loss), "lam": objective.lam}
        settings |= {"mean": bool(mean) and objective.mean_ridge, "by_size": bool(by_size)}
        steps, suffered = _spans(played, settings, int(counted.sum()))
    else:
        steps, suffered = np.arange(1, counted.sum() + 1), _losses(played, len(given))[counted]
    shared: dict[str, Any] = {"loss": objective.loss, "lam": lam, "solver": objective.solver}
    shared |= {"by_size": by_size, "n_jobs": n_jobs}
    optimum = optimize(given, tol=tol, rank=rank, mean=mean, mean_ridge=mean_ridge, **shared)
    best = solve_many(given, optimum.representation, **shared).primal[counted]
    omega = omega[counted] / omega[counted].mean()
    running = np.cumsum(omega * (np.repeat(suffered, np.diff(steps, prepend=0)) - best))[steps - 1]
    margin = len(omega) * max(optimum.certificate.upper - optimum.certificate.lower, 0.0)
    history = tuple(zip(steps.tolist(), running.tolist(), strict=True))
    return Regret(history[-1][1], margin, history, optimum)


def _spans(learned: Learned, settings: dict[str, Any], count: int) -> tuple[Indices, Array]:
    """Return the last step of each span of the run, and the mean loss suffered in it."""
    run = json.loads(learned.state.settings)
    for name, value in settings.items():
        if (had := run[name]) != value:
            # The setting "mean" holds mean_ridge if the run had a mean, and otherwise False.
            name = "mean=True, mean_ridge" if name == "mean" and had else name
            raise InputError(f"The run had {name}={had}. Pass the same here.")
    if learned.state.tasks != count:
        raise InputError(
            f"The run saw {learned.state.tasks} tasks, but there are {count} here. "
            "Pass all of its tasks, in its order."
        )
    steps, losses = zip(*learned.history, strict=True)
    return np.array(steps), np.array(losses)


def _losses(played: Iterable[float], count: int) -> Array:
    if not isinstance(played, Iterable):
        raise InputError(
            f"played is a {type(played).__name__}. Pass what learn returned, or each task's loss."
        )
    losses = finite_array(list(played), "played", 1)
    if len(losses) != count:
        raise InputError(f"played has {len(losses)} losses for {count} tasks. Give one a task.")
    return losses
