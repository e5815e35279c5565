"""`choose_lam`: the λ whose representation serves held-out tasks best."""

import math
import warnings
from collections.abc import Callable, Iterable

import attrs

from lrl.api.arguments import NO_TASKS
from lrl.api.learning import learn
from lrl.api.scoring import HeldOut, Scores
from lrl.core.arrays import positive
from lrl.core.errors import InputError, LrlWarning
from lrl.core.protocols import DualSolver, Loss
from lrl.core.representation import Representation
from lrl.core.results import Optimum
from lrl.core.task import Task, checked
from lrl.registry.lookup import resolve_pair
from lrl.training.online import Learned


@attrs.frozen(eq=False)
class LamChoice:
    """The λ that `choose_lam` chose, with the scores of all that it tried.

    Attributes:
        lam: The λ with the least mean error over the shots. A tie goes to the largest.
        representation: What was learned with it.
        scores: The `Scores` of every λ that was tried, from the largest down.
    """

    lam: float
    representation: Representation
    scores: dict[float, Scores] = attrs.field(repr=False)


def choose_lam(
    tasks: Iterable[Task],
    held_out: Iterable[Task],
    *,
    loss: str | Loss,
    lams: Iterable[float] | None = None,
    fit: Callable[..., Learned | Optimum] = learn,
    shots: int | Iterable[int] = (1, 2, 4, 8),
    metric: str | None = None,
    solver: str | DualSolver | None = None,
    by_size: bool = False,
    seed: int = 0,
    n_jobs: int | None = None,
) -> LamChoice:
    """Learn a representation from `tasks` with each λ, and `score` it on `held_out`.

    It gives a notice if the error is still falling at an end of `lams`. The best score is biased
    low by the selection, so report one from a third set of tasks.

    Args:
        tasks: The tasks to learn from. They are held in memory.
        held_out: Other tasks. Every λ is scored on the same rows of them.
        loss: As in `solve`.
        lams: The values to try. By default six powers of ten, from about the rows' mean squared
            norm down: 1 to 10⁻⁵ for rows of unit length.
        fit: `learn`, `optimize`, or either with further arguments, such as
            `functools.partial(lrl.learn, mean=True)`. It is given the tasks, `loss`, `lam`,
            `solver`, `by_size` and `n_jobs`.
        shots: As in `score`.
        metric: As in `score`.
        solver: As in `solve`.
        by_size: As in `learn`.
        seed: As in `score`.
        n_jobs: Threads, or -1 for all cores. The result does not depend on it.
    """
    if not callable(fit):
        raise InputError(f"fit is {fit!r}. Pass a function, such as lrl.learn or lrl.optimize.")
    (loss, solver), given = resolve_pair(loss, solver), list(checked(tasks))
    if not given:
        raise InputError(NO_TASKS)
    split = HeldOut.of(checked(held_out, given[0].X.shape[1]), loss, shots, metric, seed)
    scores: dict[float, Scores] = {}
    best = None
    for lam in _candidates(lams, given):
        result = fit(given, loss=loss, lam=lam, solver=solver, by_size=by_size, n_jobs=n_jobs)
        if not isinstance(result, Learned | Optimum):
            raise InputError(f"fit returned {result!r}. Return the result of learn or optimize.")
        scores[lam] = split.score(result.representation, lam, solver, by_size, n_jobs)
        if best is None or scores[lam].error.mean() < scores[best.lam].error.mean():
            best = LamChoice(lam, result.representation, scores)
    assert best is not None
    _warn_at_an_end(best)
    return best


def _candidates(lams: Iterable[float] | None, tasks: list[Task]) -> list[float]:
    """Return the values of λ, descending."""
    if lams is None:
        # Rows s times as long pose the same problem with s²λ.
        square = sum((task.X**2).sum() for task in tasks) / sum(len(task.y) for task in tasks)
        top = round(math.log10(square or 1.0))
        return [float(f"1e{top - k}") for k in range(6)]
    found = {positive(lam, "A value of lams") for lam in lams} if isinstance(lams, Iterable) else ()
    if not found:
        raise InputError(f"lams is {lams!r}. Pass the values to try, such as [1e-2, 1e-3, 1e-4].")
    return sorted(found, reverse=True)


def _warn_at_an_end(choice: LamChoice) -> None:
    lams, best = list(choice.scores), choice.scores[choice.lam]
    # Of two values, the better is always at an end.
    if len(lams) < 3 or choice.lam in lams[1:-1]:
        return
    neighbour, beyond = (lams[1], "larger") if choice.lam == lams[0] else (lams[-2], "smaller")
    if (choice.scores[neighbour].error - best.error).mean() > best.standard_error.mean():
        message = f"The error is still falling at lam={choice.lam:g}. Add {beyond} values to lams."
        warnings.warn(message, LrlWarning, stacklevel=3)
