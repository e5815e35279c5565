"""The four verbs. They check their arguments, turn names into components, and call a driver."""

import itertools
import json
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import attrs
import numpy as np

from lrl.core.arrays import positive, whole
from lrl.core.errors import ConvergenceWarning, InputError, LrlWarning
from lrl.core.protocols import DualSolver, EigenOracle, Loss, OnlineLearner, Setup
from lrl.core.representation import Representation
from lrl.core.results import Certificate, Optimum, Reporter, Solution, Solutions, Status
from lrl.core.task import Task, checked
from lrl.registry.lookup import describe, resolve, resolve_pair, title
from lrl.training import certificate, optimizer
from lrl.training.census import affordable_rank, census
from lrl.training.cluster import cluster, deal
from lrl.training.online import Learned, Online, State
from lrl.training.passes import Local, Passes, threads
from lrl.training.shard import Objective, Shard, pack
from lrl.training.stream import Checkpoint, consume

_NO_TASKS = "There are no tasks. Pass at least one; a generator can be used only once."
Partition = Callable[[], Iterable[Task]]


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
    objective = _objective(loss, solver, lam)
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
    """Like `solve` for each of `tasks`, and many times faster than a loop over it."""
    return _solve(tasks, representation, _objective(loss, solver, lam), tol, by_size, n_jobs)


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
) -> Learned:
    """Learn a representation in one pass over a stream of tasks, in constant memory.

    Args:
        tasks: Any iterable. The tasks may differ in their number of rows.
        loss: As in `solve`.
        lam: As in `solve`.
        learner: The online rule.
        solver: As in `solve`.
        oracle: What finds the learner's eigenvectors.
        rank: The most columns of F. Memory is then O(d·rank).
        horizon: The T in the paper's step sizes; by default `len(tasks)`. It ends no stream.
        seed: The source of the oracle's and the learner's randomness.
        state: The `.state` of an earlier call with the same arguments, to go on from.
        mean: Also learn coefficients μ that all tasks share.
        mean_ridge: γ in the penalty γ/2·‖μ‖².
        by_size: Use λₜ = lam/mₜ, and weigh each task by its mₜ rows.
        batch_size: Tasks an update. By default a sixteenth of those seen, from 1 to 512.
        tol: The solver's. By default 1e-4, or 1e-7 for a learner that takes one task at a time.
        checkpoint: A file that the run is saved to. If it exists, the run goes on from it, and
            skips the tasks of the same stream that it had consumed.
        checkpoint_every: The tasks between two saves.
        n_jobs: Threads, or -1 for all cores. The result does not depend on it.
        progress: Called with a `Progress` after each mini-batch.
    """
    objective = _objective(loss, solver, lam, mean_ridge, mean)
    rule, eigen = resolve("learner", learner), resolve("oracle", oracle)
    if batch_size is not None and whole(batch_size, "batch_size") > 1 and not rule.batched:
        raise InputError(
            f"The learner {title('learner', rule)} takes one task at a time. Leave batch_size out."
        )
    if state is not None and not isinstance(state, State):
        raise InputError(f"state is {state!r}. Pass the .state of an earlier result of learn.")
    if not isinstance(checkpoint, str | os.PathLike | None):
        raise InputError(f"checkpoint is {checkpoint!r}. Pass the path of a file.")
    _check_progress(progress)
    length = _length(tasks)
    first, stream = _peek(checked(tasks, state.pending.rows.shape[1] if state else None))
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
        stream = _watched(stream, stated - (state.tasks if state else 0))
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
            _counted(stream),
            by_size=by_size,
            threads=pool,
            checkpoint=file,
            progress=progress,
            total=length or stated,
        )
        learned = online.result(state)
    if not learned.history:
        raise InputError("Every task has weight 0. Give at least one a weight above 0.")
    _warn_short(state.short + state.pending.short - short)
    return learned


def optimize(
    tasks: Iterable[Task] | Iterable[Partition],
    *,
    loss: str | Loss,
    lam: float,
    solver: str | DualSolver | None = None,
    tol: float = 1e-3,
    rank: int | None = None,
    mean: bool = False,
    mean_ridge: float = 1e-6,
    by_size: bool = False,
    max_passes: int = 2000,
    n_jobs: int | None = None,
    client: Any = None,
    progress: Reporter | None = None,
) -> Optimum:
    """Find the best representation for stored tasks, and prove how near the best it is.

    If `tol` is not reached, it warns, and returns the best found with a status that says why.

    Args:
        tasks: The tasks. With `client` they may instead be functions without arguments that
            each return some of the tasks; these run on the workers.
        loss: As in `solve`.
        lam: As in `solve`.
        solver: As in `solve`.
        tol: The gap between the certificate's bounds to reach, relative to the objective.
        rank: The most columns of F. Memory is then O(d·rank) beyond the data.
        mean: Also learn coefficients μ that all tasks share.
        mean_ridge: γ in the penalty γ/2·‖μ‖².
        by_size: Use λₜ = lam/mₜ, and weigh each task by its mₜ rows.
        max_passes: No step is begun after this many passes over the tasks.
        n_jobs: Threads, or -1 for all cores. The result does not depend on it.
        client: A `dask.distributed.Client`, whose workers then hold the tasks.
        progress: Called with a `Progress` each time the bounds are taken.
    """
    objective = _objective(loss, solver, lam, mean_ridge, mean)
    tol, max_passes = positive(tol, "tol"), whole(max_passes, "max_passes")
    rank = None if rank is None else whole(rank, "rank")
    _check_progress(progress)
    with _stored(tasks, None, objective.loss, by_size, n_jobs, client) as passes:
        count = census(passes)
        start = Representation.identity(count.d).with_mean(np.zeros(count.d) if mean else None)
        optimum = optimizer.optimize(
            passes,
            count,
            objective,
            start,
            tol=tol,
            rank=affordable_rank(rank, count.d),
            max_passes=max_passes,
            progress=progress,
        )
    if optimum.status not in (Status.CONVERGED, Status.RANK_LIMIT):
        message = f"The gap is {optimum.certificate.gap:.2g}, above tol. {optimum.status.value}"
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return optimum


def certify(
    tasks: Iterable[Task] | Iterable[Partition],
    representation: Representation,
    *,
    loss: str | Loss,
    lam: float,
    solver: str | DualSolver | None = None,
    tol: float = 1e-3,
    mean: bool | None = None,
    mean_ridge: float = 1e-6,
    by_size: bool = False,
    n_jobs: int | None = None,
    client: Any = None,
) -> Certificate:
    """Bound a representation's objective on `tasks` from above, and the optimum from below.

    The arguments are those of `optimize`. The bounds are not tightened once they are within
    `tol`. `mean` says whether the optimum may have a mean; by default, if `representation` has.
    """
    objective, tol = _objective(loss, solver, lam, mean_ridge, mean), positive(tol, "tol")
    d = _width(representation)
    if mean and representation.mean is None:
        representation = representation.with_mean(np.zeros(d))
    if mean is False and representation.mean is not None:
        raise InputError("The representation has a mean. Leave mean= out, or use .with_mean(None).")
    with _stored(tasks, d, objective.loss, by_size, n_jobs, client) as passes:
        bounds, short = certificate.certify(passes, census(passes), objective, representation, tol)
    _warn_short(short if bounds.gap > tol else 0)
    return bounds


def _objective(
    loss: Any, solver: Any, lam: float, mean_ridge: float = 1e-6, mean: Any = None
) -> Objective:
    if np.ndim(mean):
        raise InputError("mean is an array. Pass True to learn one, or use .with_mean to set one.")
    pair = resolve_pair(loss, solver)
    return Objective(*pair, positive(lam, "lam"), positive(mean_ridge, "mean_ridge"))


def _width(representation: Representation) -> int:
    if not isinstance(representation, Representation):
        raise InputError(
            f"representation is a {type(representation).__name__}. Pass a result's "
            ".representation, or Representation.from_factor(M)."
        )
    if representation.mean is not None and representation.mean.ndim > 1:
        raise InputError("The representation has a mean for each class. Pick one with .with_mean.")
    return representation.d


def _check_progress(progress: object) -> None:
    if progress is not None and not callable(progress):
        raise InputError(f"progress is {progress!r}. Pass a function, such as print.")


def _peek(items: Iterable[Any]) -> tuple[Any, Iterator[Any]]:
    """Return the first item, and all of them."""
    stream = iter(items)
    for first in stream:
        return first, itertools.chain([first], stream)
    raise InputError(_NO_TASKS)


def _length(tasks: Any) -> int | None:
    try:
        return len(tasks)
    except TypeError:
        # Not only generators: a progress bar or a data loader may have a __len__ that refuses.
        return None


def _counted(tasks: Iterator[Task]) -> Iterator[Task]:
    """Yield the tasks of weight above 0. Once one is left out, later ones bear their position."""
    shifted = False
    for position, task in enumerate(tasks):
        shifted |= not task.weight
        if task.weight:
            yield attrs.evolve(task, name=str(position)) if shifted and not task.name else task


def _watched(tasks: Iterator[Task], horizon: int) -> Iterator[Task]:
    """Yield `tasks`, with a notice if they outlast `horizon`: they may never end."""
    for position, task in enumerate(tasks):
        if position == horizon:
            message = "The stream goes on past horizon. itertools.islice ends one."
            warnings.warn(message, LrlWarning, stacklevel=6)
        yield task


def _warn_short(tasks: int, depth: int = 3) -> None:
    if tasks:
        message = f"On {tasks} task{'s' * (tasks > 1)}: {Status.STOPPED_SHORT.value}"
        warnings.warn(message, ConvergenceWarning, stacklevel=depth)


def _shards(tasks: Iterable[Any], d: int | None, loss: Loss, by_size: bool) -> list[Shard]:
    return list(pack(checked(tasks, d), loss, by_size))


def _load(number: int, partition: Any, d: int | None, loss: Loss, by_size: bool) -> list[Shard]:
    if not callable(partition):
        kind = type(partition).__name__
        raise InputError(f"Partition {number} is a {kind}. Pass only functions, or only tasks.")
    try:
        return _shards(partition(), d, loss, by_size)
    except InputError as error:
        raise InputError(f"Partition {number}: {error}") from None


@contextmanager
def _stored(
    tasks: Iterable[Any], d: int | None, loss: Loss, by_size: bool, n_jobs: int | None, client: Any
) -> Iterator[Passes]:
    """Put the tasks in this process's memory, or in that of the client's workers."""
    if client is not None and not hasattr(client, "gather"):
        raise InputError(f"client is {client!r}. Pass a dask.distributed.Client.")
    first, tasks = _peek(tasks if isinstance(tasks, Iterable) else checked(tasks))
    with threads(n_jobs) as pool:
        if client is None:
            yield Local(_shards(tasks, d, loss, by_size), pool)
            return
        if callable(first):
            loaders: Any = [partial(_load, *item, d, loss, by_size) for item in enumerate(tasks)]
        else:
            loaders = deal(_shards(tasks, d, loss, by_size), client)
        with cluster(client, loaders) as passes:
            yield passes


def _solve(
    tasks: Iterable[Task],
    representation: Representation,
    objective: Objective,
    tol: float,
    by_size: bool,
    n_jobs: int | None,
) -> Solutions:
    given, tol = list(checked(tasks, _width(representation))), positive(tol, "tol")
    if not given:
        raise InputError(_NO_TASKS)

    def solve_shard(shard: Shard) -> tuple[Any, ...]:
        duals = shard.solve(objective, representation, tol)
        coef = shard.coefficients(objective.lam, representation)
        return coef, duals.primal, duals.dual, duals.converged, duals.alpha

    with threads(n_jobs) as pool:
        parts = pool.map(solve_shard, pack(given, objective.loss, by_size))
        coef, primal, dual, converged, alpha = map(np.concatenate, zip(*parts, strict=True))
    starts = np.cumsum([0] + [len(task.y) for task in given])
    if starts[-1] > len(alpha):
        # The solver never saw the rows of weight 0. Their α is 0.
        weights = [np.ones(len(t.y)) if t.row_weights is None else t.row_weights for t in given]
        seen, alpha = alpha, np.zeros(starts[-1])
        alpha[np.concatenate(weights) > 0] = seen
    _warn_short(int(np.count_nonzero(~converged)), depth=4)
    return Solutions(coef, primal, dual, converged, alpha, starts)
