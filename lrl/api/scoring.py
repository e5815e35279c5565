"""`score`: how well held-out tasks are learned from a few rows under a representation."""

import math
import warnings
from collections.abc import Iterable
from typing import Self

import attrs
import numpy as np

from lrl.api.arguments import NO_TASKS, width
from lrl.api.solving import solve_many
from lrl.core.arrays import Array, Indices, positive, whole
from lrl.core.batch import Batch, dots
from lrl.core.compiled import vectorized
from lrl.core.errors import InputError, LrlWarning
from lrl.core.protocols import DualSolver, Loss
from lrl.core.representation import Representation
from lrl.core.task import Task, checked
from lrl.registry.lookup import resolve_pair, title
from lrl.training.packing import pack


@attrs.frozen(eq=False)
class Scores:
    """What `score` measured. Printing it gives a table.

    Attributes:
        metric: "error rate" or "loss".
        shots: The numbers of rows that a task was fitted on, ascending.
        error: The metric's mean over the tasks, at each of `shots`.
        standard_error: The standard error of each mean.
        n_tasks: The number of tasks that were scored.
    """

    metric: str
    shots: tuple[int, ...]
    error: Array
    standard_error: Array
    n_tasks: int

    def __str__(self) -> str:
        caption = f"{self.metric} on {self.n_tasks:,} held-out tasks, ± one standard error"
        rows = zip(self.shots, self.error, self.standard_error, strict=True)
        return "\n".join([caption, *(f"{k:4}-shot  {e:#.4g} ± {s:#.2g}" for k, e, s in rows)])


def score(
    tasks: Iterable[Task],
    representation: Representation,
    *,
    loss: str | Loss,
    lam: float,
    shots: int | Iterable[int] = (1, 2, 4, 8),
    metric: str | None = None,
    solver: str | DualSolver | None = None,
    by_size: bool = False,
    seed: int = 0,
    n_jobs: int | None = None,
) -> Scores:
    """Fit each held-out task on a few of its rows, and measure its error on the others.

    Each task's rows are shuffled once. It is fitted on the first k for each k in `shots`, and
    always scored on those past the largest k. A task with no such row is left out, with a notice.
    Row weights count in the fit and in the error, and task weights in the mean.

    Args:
        tasks: Tasks that the representation was not learned from.
        representation: As in `solve`.
        loss: As in `solve`.
        lam: As in `solve`.
        shots: The numbers of rows to fit on. With 0 a task has only the representation's mean.
        metric: "error rate", the default for a classification loss, where a prediction of 0 is
            half an error. Or "loss", the default for any other: the mean of ℓ, with no penalty.
        solver: As in `solve`.
        by_size: As in `solve`.
        seed: Shuffles the rows. Calls with the same tasks and seed use the same rows.
        n_jobs: Threads, or -1 for all cores. The result does not depend on it.
    """
    d, lam, pair = width(representation), positive(lam, "lam"), resolve_pair(loss, solver)
    held_out = HeldOut.of(checked(tasks, d), pair[0], shots, metric, seed)
    return held_out.score(representation, lam, pair[1], by_size, n_jobs)


@attrs.frozen(eq=False)
class HeldOut:
    """Tasks that are split once, so that every representation is scored on the same rows.

    Attributes:
        support: For each number of shots, the tasks to fit. There are none for 0.
        query: The rows that are scored.
        shares: Each task's share of the mean.
    """

    loss: Loss
    metric: str
    support: dict[int, list[Task]]
    query: Batch
    shares: Array

    @classmethod
    def of(
        cls,
        tasks: Iterable[Task],
        loss: Loss,
        shots: int | Iterable[int],
        metric: str | None,
        seed: int,
    ) -> Self:
        metric, counts, given = _metric(metric, loss), _counts(shots), list(tasks)
        if not given:
            raise InputError(NO_TASKS)
        # Packing refuses a target that the loss does not take, and names its task and row.
        for _ in pack(given, loss, False):
            pass
        rng, most = np.random.default_rng(whole(seed, "seed", 0)), counts[-1]
        shuffled = [
            (task, rng.permutation(_rows_with_weight(task))) for task in given if task.weight
        ]
        kept = [(task, rows) for task, rows in shuffled if len(rows) > most]
        if len(kept) < 2:
            raise InputError(
                f"Scoring needs two tasks of weight above 0 with more than {most} rows, and there "
                f"{'is one' if kept else 'are none'}. Lower shots, or pass more tasks."
            )
        if len(kept) < len(shuffled):
            message = (
                f"{len(shuffled) - len(kept)} of {len(shuffled)} tasks are left out, since they "
                f"have no row to score after {most} shots. Lower shots to include them."
            )
            warnings.warn(message, LrlWarning, stacklevel=3)
        support = {k: [_take(task, rows[:k]) for task, rows in kept if k] for k in counts}
        query = Batch.of([_take(task, rows[most:]) for task, rows in kept], 1.0)
        weights = np.array([task.weight for task, _ in kept])
        return cls(loss, metric, support, query, weights / weights.sum())

    def score(
        self, B: Representation, lam: float, solver: DualSolver, by_size: bool, n_jobs: int | None
    ) -> Scores:
        T, by_task = len(self.query), []
        for tasks in self.support.values():
            if tasks:
                coef = solve_many(
                    tasks, B, loss=self.loss, lam=lam, solver=solver, by_size=by_size, n_jobs=n_jobs
                ).coef
            else:
                coef = np.tile(np.zeros(B.d) if B.mean is None else B.mean, (T, 1))
            by_task.append(self._errors(coef))
        error = np.array(by_task) @ self.shares
        deviations = (np.array(by_task) - error[:, None]) * self.shares
        spread = np.linalg.norm(deviations, axis=1) * math.sqrt(T / (T - 1))
        return Scores(self.metric, tuple(self.support), error, spread, T)

    def _errors(self, coef: Array) -> Array:
        """Return each task's error, given its coefficients as a row of T×d."""
        query = self.query
        predictions = dots(query.X, query.starts, coef)
        if self.metric == "loss":
            errors = vectorized(self.loss, "value", predictions, query.y)
        else:
            errors = (1 - np.sign(predictions) * query.y) / 2
        return query.per_task(query.shares * errors)


def _metric(metric: str | None, loss: Loss) -> str:
    offered = ("loss",) if loss.labels is None else ("error rate", "loss")
    if metric is not None and metric not in offered:
        raise InputError(
            f"metric is {metric!r}. With the loss {title('loss', loss)}, pass "
            f"{' or '.join(map(repr, offered))}."
        )
    return metric or offered[0]


def _counts(shots: int | Iterable[int]) -> list[int]:
    given = shots if isinstance(shots, Iterable) else [shots]
    if counts := sorted({whole(k, "A number of shots", 0) for k in given}):
        return counts
    raise InputError("shots is empty. Pass at least one number of rows, such as (1, 2, 4).")


def _rows_with_weight(task: Task) -> Indices:
    return np.arange(len(task.y)) if task.row_weights is None else np.flatnonzero(task.row_weights)


def _take(task: Task, rows: Indices) -> Task:
    weights = None if task.row_weights is None else task.row_weights[rows]
    return Task(task.X[rows], task.y[rows], row_weights=weights, name=task.name)
