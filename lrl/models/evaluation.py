"""Does sharing help on this table? Error against labelled rows, on tasks never trained on."""

import math
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np
from sklearn.base import clone

from lrl.core.arrays import Array, Indices, whole
from lrl.core.batch import ranges
from lrl.core.errors import InputError
from lrl.core.protocols import Loss
from lrl.core.results import Progress, Reporter
from lrl.models.base import MetaEstimator
from lrl.models.calibration import AS_IS, Line, by_class, calibrated, fit_line, log_losses
from lrl.models.fitting import Fitting
from lrl.models.groups import Groups
from lrl.models.holdout import FOLDS, Episodes
from lrl.models.known import Block
from lrl.models.tuning import descend
from lrl.tables.frames import as_table
from lrl.tables.targets import row_weights
from lrl.training.passes import threads
from lrl.training.refinement import Prior
from lrl.training.shard import Objective

METHODS = ("shared", "pooled", "alone")
_BASELINES = {"pooled": "one pooled model", "alone": "learning each task alone"}
# Folds are run until this many tasks are held out; the baselines are tuned on this many more.
_HELD_OUT, _TUNED_ON = 2000, 500


@attrs.frozen(eq=False)
class Evaluation:
    """What `evaluate` measured. Printing it gives the table and the verdict.

    Attributes:
        metric: "RMSE", "log loss" or, for a loss that gives no probabilities, "error rate".
        shots: The numbers of labelled rows that a new task was given.
        error: For "shared", "pooled" and "alone", the error at each of `shots`.
        standard_error: The same for its standard error over tasks.
        n_tasks: The number of held-out tasks that were scored.
        helps: Whether sharing clearly beat both baselines at some number of rows.
        verdict: The answer as a sentence.
    """

    metric: str
    shots: tuple[int, ...]
    error: dict[str, Array]
    standard_error: dict[str, Array]
    n_tasks: int
    helps: bool
    verdict: str

    def __str__(self) -> str:
        lines = [f"{self.metric} on {self.n_tasks:,} held-out tasks, ± one standard error"]
        lines.append("rows" + "".join(f"{method:>22}" for method in METHODS))
        for k, shots in enumerate(self.shots):
            cells = (f"{self.error[m][k]:.4g} ± {self.standard_error[m][k]:.2g}" for m in METHODS)
            lines.append(f"{shots:>4}" + "".join(f"{cell:>22}" for cell in cells))
        return "\n".join([*lines, self.verdict])


def evaluate(
    estimator: MetaEstimator,
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    shots: Sequence[int] | None = None,
    seed: int = 0,
    progress: Reporter | None = None,
) -> Evaluation:
    """Cross-validate over tasks, beside one pooled linear model and a linear model for each task.

    Each fold fits a copy of `estimator`. A held-out task gives each method `shots` random rows,
    and is scored on the rows that none of them saw. The baselines are tuned on training tasks.

    Args:
        estimator: A `MetaRegressor` or `MetaClassifier` with a `task`. It is not changed.
        X: The features and the task's column.
        y: The target.
        sample_weight: A weight for each row.
        shots: By default 1, 2, 4 and so on, up to two thirds of a typical task's rows.
        seed: Picks the folds and the labelled rows.
        progress: Called with a `Progress` after each fold.
    """
    if not isinstance(estimator, MetaEstimator):
        raise InputError(f"Cannot evaluate {estimator!r}. Pass a MetaRegressor or MetaClassifier.")
    table, model = as_table(X), clone(estimator)
    weights = row_weights(sample_weight, table.shape[0])
    whole_table = model._prepare(table, y, weights)
    _, keys, codes = whole_table.reader.features(table, "the model")
    place = {key: k for k, key in enumerate(keys)}
    groups, codes_of = whole_table.rows.groups, np.array([place[k] for k in whole_table.rows.keys])
    counts = _shots(shots, groups.sizes)
    rng = np.random.default_rng(whole(seed, "seed", 0))
    order = rng.permutation(np.flatnonzero(groups.sizes > counts[-1]))
    if len(order) < 3:
        raise InputError(
            f"{len(order)} of the {len(groups)} tasks have over {counts[-1]} labelled rows, and "
            "at least 3 must. Name the task's column, or ask for fewer shots."
        )
    n_folds = min(FOLDS, len(order), math.ceil(FOLDS * _HELD_OUT / len(order)))
    sums = []
    for fold in range(n_folds):
        held = np.sort(order[fold::FOLDS])
        fitting = model._prepare(table, y, weights * ~np.isin(codes, codes_of[held]))
        new = fitting.reader.rows(table, y, weights, "the model").groups.take(held)
        sums.append(_fold(fitting, new, counts, rng, model.n_jobs))
        if progress:
            progress(Progress("evaluating", fold + 1, n_folds))
    errors, weight = (np.concatenate(parts, axis=-1) for parts in zip(*sums, strict=True))
    return _summary(_metric(whole_table.trainer.objective.loss), counts, errors, weight)


def _shots(shots: Sequence[int] | None, sizes: Indices) -> tuple[int, ...]:
    if shots is not None:
        if not (given := np.atleast_1d(shots).tolist()):
            raise InputError("shots is empty. Pass numbers of labelled rows, such as [2, 4, 8].")
        return tuple(sorted({whole(count, "Each of shots") for count in given}))
    typical = np.median(sizes[sizes > 1]) if sizes.max() > 1 else 1
    most = max(min(int(2 * typical / 3), 128), 1)
    return tuple(2**k for k in range(most.bit_length()))


def _metric(loss: Loss) -> str:
    if loss.labels is None:
        return "RMSE"
    return "log loss" if hasattr(loss, "curvature") else "error rate"


def _fold(
    fitting: Fitting, new: Groups, counts: tuple[int, ...], rng: np.random.Generator, n_jobs: Any
) -> tuple[Array, Array]:
    """Return methods × shots × tasks sums of errors, and each task's weight."""
    objective, train = fitting.trainer.objective, fitting.rows.groups
    with threads(n_jobs) as pool:
        shared, line = fitting.prior(pool)
        pooled, pooled_line = _pooled(train, objective, fitting.trainer.mean, rng)
        episodes, errors = _episodes(new, counts, rng), []
        practice = _episodes(train, counts, rng, _TUNED_ON)
        for episode, rehearsal in zip(episodes, practice, strict=True):
            alone, alone_line = _alone(rehearsal, objective, fitting.trainer.mean)
            scores = [
                calibrated(episode.predict(objective, shared, False)[0], line),
                calibrated(episode.query.X @ pooled.T, pooled_line),
                calibrated(episode.predict(objective, alone, False)[0], alone_line),
            ]
            errors.append([_errors(s, episode.query, objective.loss) for s in scores])
    query = episodes[0].query
    weights, firsts = query.weights * fitting.reader.unit, query.starts[:-1]
    by_task = np.add.reduceat(np.array(errors) * weights, firsts, axis=-1).swapaxes(0, 1)
    return fitting.reader.target.scale**2 * by_task, np.add.reduceat(weights, firsts)


def _episodes(
    groups: Groups, counts: tuple[int, ...], rng: np.random.Generator, most: int | None = None
) -> list[Episodes]:
    """Return one set of episodes for each of `counts`, with nested supports and one query."""
    chosen = rng.permutation(np.flatnonzero(groups.sizes > counts[-1]))[:most]
    largest = np.full(len(chosen), counts[-1])
    support, query = groups.split(chosen, largest, groups.sizes[chosen] - largest, rng)
    cuts = (ranges(support.starts[:-1], np.full(len(chosen), count)) for count in counts)
    return [Episodes(support.select(*cut), query) for cut in cuts]


def _pooled(
    train: Groups, objective: Objective, zero: Array, rng: np.random.Generator
) -> tuple[Array, Line]:
    """Return heads × d coefficients of one model of all rows, its ridge tuned on held-out tasks."""
    order = rng.permutation(len(train))[: 5 * _TUNED_ON]
    parts = (train.take(part).merged() for part in np.split(order, [(4 * len(order)) // 5]))
    prior, line = _alone(Episodes(*parts), objective, zero)
    return Block.solve(train.merged(), objective, prior, evidence=False, tol=1e-6).coef[:, 0], line


def _alone(practice: Episodes, objective: Objective, zero: Array) -> tuple[Prior, Line]:
    """Return the prior of a task that borrows only the strength and calibration that do best."""
    B = Prior.plain(zero).representation
    prior = Prior(B, descend(lambda k: practice.losses(objective, Prior(B, k)).sum(), 2.0))
    if _metric(objective.loss) != "log loss":
        return prior, AS_IS
    scores, query = practice.predict(objective, prior, False)[0], practice.query
    return prior, fit_line(scores, query.Y, query.weights, objective.loss)


def _errors(scores: Array, query: Groups, loss: Loss) -> Array:
    if loss.labels is None:
        return np.asarray((scores - query.Y)[:, 0] ** 2)
    if hasattr(loss, "curvature"):
        return log_losses(scores, query.Y, loss)
    return np.asarray(by_class(scores).argmax(axis=1) != by_class(query.Y).argmax(axis=1), float)


def _mean(sums: Array, weight: Array) -> tuple[Array, Array]:
    """Return the mean over rows, and its standard error where tasks are what is sampled."""
    mean, n = sums.sum(axis=-1) / weight.sum(), len(weight)
    residuals = sums - mean[..., None] * weight
    return mean, np.sqrt((residuals**2).sum(axis=-1) * n / (n - 1)) / weight.sum()


def _summary(metric: str, counts: tuple[int, ...], sums: Array, weight: Array) -> Evaluation:
    error, spread = _mean(sums, weight)
    if metric == "RMSE":
        error = np.sqrt(error)
        spread = spread / np.maximum(2 * error, 1e-300)
    gain, doubt = _mean(sums[1:] - sums[0], weight)
    shares = 1 - error[0] / np.maximum(error[1:], 1e-300)
    # The bar is above two standard errors, since each number of rows is another chance to pass it.
    wins = (gain > 2.5 * doubt) & (shares > 0.005)
    clear = wins.all(axis=0)
    if clear.any():
        k = int(np.argmax(np.where(clear, shares.min(axis=0), -np.inf)))
        verdict = (
            f"Sharing helps: with {counts[k]} labelled row{'s' * (counts[k] > 1)}, a new task's "
            f"{metric} is {shares[0, k]:.0%} below that of {_BASELINES['pooled']} and "
            f"{shares[1, k]:.0%} below that of {_BASELINES['alone']}."
        )
    else:
        rival = _BASELINES[METHODS[1 + int(error[1:].mean(axis=1).argmin())]]
        verdict = (
            "Sharing does not help here: at no number of labelled rows is it clearly better than "
            f"both baselines. The better of those is {rival}."
        )
    errors, spreads = (dict(zip(METHODS, values, strict=True)) for values in (error, spread))
    return Evaluation(metric, counts, errors, spreads, len(weight), bool(clear.any()), verdict)
