"""`learn`: one pass over a stream."""

import json
import os
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import attrs
import numpy as np

from lrl.api.arguments import check_progress, objective_of, peek, tasks_of, warn_short
from lrl.api.unit_ball import RowNorms
from lrl.core.arrays import positive, whole
from lrl.core.errors import InputError, LrlWarning
from lrl.core.protocols import DualSolver, EigenOracle, Loss, OnlineLearner, Setup
from lrl.core.results import Reporter
from lrl.core.stacked import StackedTasks
from lrl.core.task import Task
from lrl.registry.lookup import describe, resolve, title
from lrl.training.census import affordable_rank
from lrl.training.online import Learned, Online, State
from lrl.training.passes import threads
from lrl.training.stream import Callback, Checkpoint, consume


def learn(
    tasks: Iterable[Task],
    *,
    loss: str | Loss,
    lam: float,
    learner: str | OnlineLearner[Any] = "mmw",
    solver: str | DualSolver | None = None,
    oracle: str | EigenOracle = "dense",
    rank: int | None = None,
    horizon: int | None = None,
    seed: int = 0,
    state: State | None = None,
    mean: bool = False,
    mean_ridge: float = 1e-6,
    by_size: bool = False,
    batch_size: int | None = None,
    tol: float | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    checkpoint_every: int = 10_000,
    n_jobs: int | None = None,
    progress: Reporter | None = None,
    callback: Callback | None = None,
) -> Learned:
    """Learn a representation in one pass over a stream of tasks, in constant memory.

    Args:
        tasks: Any iterable, of which `StackedTasks` is the fastest. The tasks may differ in their
            number of rows.
        loss: As in `solve`.
        lam: As in `solve`.
        learner: The online rule. If it has a true `assumes_unit_ball`, as the paper's have, rows
            of norm above 1 get a notice at the end.
        solver: As in `solve`.
        oracle: What finds the learner's eigenvectors.
        rank: The most columns of F. Memory is then O(d·rank).
        horizon: The T in the paper's step sizes; by default `len(tasks)`. It does not end the
            stream.
        seed: The source of the oracle's and the learner's randomness.
        state: The `.state` of an earlier call with the same arguments, to go on from.
        mean: Also learn coefficients μ that all tasks share.
        mean_ridge: γ in the penalty γ/2·‖μ‖².
        by_size: Use λₜ = lam/mₜ, and weigh each task by its mₜ rows.
        batch_size: Tasks per update. By default a sixteenth of those seen, from 1 to 512.
        tol: The solver's tolerance. By default 1e-4, or 1e-7 for a learner that is not `batched`.
        checkpoint: A file that the run is saved to. If it exists, the run goes on from it, and
            skips the tasks of the same stream that it had consumed.
        checkpoint_every: The tasks between two saves.
        n_jobs: Threads, or -1 for all cores. The result does not depend on it.
        progress: Called with a `Progress` after each mini-batch.
        callback: Called as `callback(t, representation)` once with each iterate, and its mean,
            just before it is played on a mini-batch. t counts the tasks of weight above 0 before
            that mini-batch, including those that `state` or `checkpoint` has already seen.
    """
    objective = objective_of(loss, solver, lam, mean_ridge, mean)
    rule, eigen = resolve("learner", learner), resolve("oracle", oracle)
    if batch_size is not None and whole(batch_size, "batch_size") > 1 and not rule.batched:
        raise InputError(
            f"The learner {title('learner', rule)} takes one task at a time. Leave batch_size out."
        )
    if state is not None and not isinstance(state, State):
        raise InputError(f"state is {state!r}. Pass the .state of an earlier result of learn.")
    if not isinstance(checkpoint, str | os.PathLike | None):
        raise InputError(f"checkpoint is {checkpoint!r}. Pass the path of a file.")
    check_progress(progress)
    check_progress(callback, "callback")
    length = _length(tasks)
    first, stream = peek(tasks_of(tasks, state.pending.rows.shape[1] if state else None))
    d = first.X.shape[1]
    stated = None if horizon is None else whole(horizon, "horizon")
    horizon = (state.horizon or None) if state else stated or length
    if not rule.batched and stated not in (None, horizon):
        raise InputError(f"state was made with horizon={horizon}, which set its step. Repeat that.")
    rank = affordable_rank(rank, d)
    setup = Setup(d, objective.lam, rank, horizon, eigen, whole(seed, "seed", 0))
    tol = positive(tol, "tol") if tol is not None else 1e-4 if rule.batched else 1e-7
    online = Online(objective, rule, setup, tol, batch_size)
    settings = json.dumps(
        {"loss": describe("loss", objective.loss), "learner": describe("learner", rule)}
        | {"lam": objective.lam, "rank": rank, "batch_size": batch_size and int(batch_size)}
        | {"mean": bool(mean) and objective.mean_ridge, "by_size": bool(by_size)}
    )
    if state is not None and state.settings != settings:
        raise InputError(f"state was made with {state.settings}. Repeat those, not {settings}.")
    if stated is not None and length is None:
        stream = _warn_past_horizon(stream, stated - (state.tasks if state else 0))
    if not (isinstance(stream, StackedTasks) and stream.weights.all()):
        stream = _without_zero_weights(stream)
    norms = RowNorms()
    if getattr(rule, "assumes_unit_ball", False):
        stream = norms.watch(stream)
    short = state.short + state.pending.short if state else 0
    every = whole(checkpoint_every, "checkpoint_every")
    file = None
    if checkpoint is not None:
        parts = [describe("solver", objective.solver), describe("oracle", eigen)]
        run = [settings, *parts, tol, setup.seed, stated, state.tasks if state else 0]
        file = Checkpoint(checkpoint, every, json.dumps(run))
    with threads(n_jobs) as pool:
        state = consume(
            online,
            state or online.start(np.zeros(d) if mean else None, settings),
            stream,
            stored=type(tasks) in (list, tuple, StackedTasks),
            by_size=by_size,
            threads=pool,
            checkpoint=file,
            progress=progress,
            callback=callback,
            total=length or stated,
        )
        learned = online.result(state)
    if not learned.history:
        raise InputError("Every task has weight 0. Give at least one a weight above 0.")
    norms.warn(title("learner", rule))
    warn_short(state.short + state.pending.short - short)
    return learned


def _length(tasks: Any) -> int | None:
    try:
        return len(tasks)
    except TypeError:
        # A progress bar or a data loader may have a __len__ that raises, so it must be called.
        return None


def _without_zero_weights(tasks: Iterable[Task]) -> Iterator[Task]:
    """Yield the tasks of weight above 0. Later ones are named by their original position."""
    shifted = False
    for position, task in enumerate(tasks):
        shifted |= not task.weight
        if task.weight:
            yield attrs.evolve(task, name=str(position)) if shifted and not task.name else task


def _warn_past_horizon(tasks: Iterable[Task], horizon: int) -> Iterator[Task]:
    """Yield `tasks`, and warn if there are more than `horizon`, since they may never end."""
    for position, task in enumerate(tasks):
        if position == horizon:
            message = "The stream goes on past horizon. itertools.islice ends one."
            warnings.warn(message, LrlWarning, stacklevel=7)
        yield task
