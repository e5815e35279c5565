"""`optimize` and `certify`: many passes over stored tasks."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from lrl.api.arguments import check_progress, objective_of, peek, tasks_of, warn_short, width
from lrl.core.arrays import positive, whole
from lrl.core.errors import ConvergenceWarning, InputError
from lrl.core.protocols import DualSolver, Loss
from lrl.core.representation import Representation
from lrl.core.results import Certificate, Optimum, Reporter, Status
from lrl.core.task import Task, checked
from lrl.training import certifying, optimizer
from lrl.training.census import affordable_rank, census
from lrl.training.cluster import cluster, deal
from lrl.training.packing import pack
from lrl.training.passes import Local, Passes, threads
from lrl.training.shard import Shard

Partition = Callable[[], Iterable[Task]]


def optimize(
    tasks: Iterable[Task] | Iterable[Partition],
    *,
    loss: str | Loss,
    lam: float,
    solver: str | DualSolver | None = None,
    tol: float = 1e-3,
    rank: int | None = None,
    start: Representation | None = None,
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
        start: A representation to start from, such as the result for a nearby `lam`. The result
            is no worse, to within `tol`, unless `start` has more columns than `rank`. If I/d has
            a lower objective than `start`, the search begins there instead.
        mean: Also learn coefficients μ that all tasks share.
        mean_ridge: γ in the penalty γ/2·‖μ‖².
        by_size: Use λₜ = lam/mₜ, and weigh each task by its mₜ rows.
        max_passes: No step is begun after this many passes over the tasks.
        n_jobs: Threads, or -1 for all cores. The result does not depend on it.
        client: A `dask.distributed.Client`, whose workers then hold the tasks.
        progress: Called with a `Progress` each time the bounds are computed.
    """
    objective = objective_of(loss, solver, lam, mean_ridge, mean)
    tol, max_passes = positive(tol, "tol"), whole(max_passes, "max_passes")
    rank = None if rank is None else whole(rank, "rank")
    check_progress(progress)
    if start is not None and not isinstance(start, Representation):
        raise InputError(f"start is a {type(start).__name__}. Pass a result's .representation.")
    d = None if start is None else width(start)
    if start is not None and start.mean is not None and not mean:
        raise InputError("start has a mean. Pass mean=True to learn one, or start.with_mean(None).")
    with _stored(tasks, d, objective.loss, by_size, n_jobs, client) as passes:
        count = census(passes)
        optimum = optimizer.optimize(
            passes,
            count,
            objective,
            _with_mean(start or Representation.identity(count.d), mean),
            tol=tol,
            rank=affordable_rank(rank, count.d),
            max_passes=max_passes,
            progress=progress,
            warm=start is not None,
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
    objective, tol = objective_of(loss, solver, lam, mean_ridge, mean), positive(tol, "tol")
    d, representation = width(representation), _with_mean(representation, mean)
    if mean is False and representation.mean is not None:
        raise InputError("The representation has a mean. Leave mean= out, or use .with_mean(None).")
    with _stored(tasks, d, objective.loss, by_size, n_jobs, client) as passes:
        bounds, short = certifying.certify(passes, census(passes), objective, representation, tol)
    warn_short(short if bounds.gap > tol else 0)
    return bounds


def _with_mean(representation: Representation, mean: bool | None) -> Representation:
    """Return `representation`, with a mean of 0 if one is asked for and it has none."""
    if mean and representation.mean is None:
        return representation.with_mean(np.zeros(representation.d))
    return representation


def _shards(tasks: Iterable[Any], d: int | None, loss: Loss, by_size: bool) -> list[Shard]:
    return list(pack(tasks_of(tasks, d), loss, by_size))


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
    first, tasks = peek(tasks if isinstance(tasks, Iterable) else checked(tasks))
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
