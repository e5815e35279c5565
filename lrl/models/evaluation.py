"""Does sharing help on this table? Error against labelled rows, on tasks never trained on."""

import math
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np
from scipy import sparse
from sklearn.base import clone

from lrl.core.arrays import Array, Indices, whole
from lrl.core.batch import ranges
from lrl.core.errors import InputError
from lrl.core.results import Progress, Reporter
from lrl.mixed import holdout
from lrl.mixed.calibration import (
    AS_IS,
    Calibration,
    by_class,
    calibrated,
    fit_calibration,
    log_losses,
)
from lrl.mixed.chunks import chunks
from lrl.mixed.design import Design, indicators
from lrl.mixed.effects import Block
from lrl.mixed.family import Family
from lrl.mixed.holdout import FOLDS, MOST_ROWS, Episodes
from lrl.mixed.predictor import Predictor
from lrl.mixed.priors import Prior
from lrl.mixed.selection import descend
from lrl.mixed.train import train
from lrl.mixed.trees import stages
from lrl.mixed.trees.columns import extended
from lrl.models.base import MetaEstimator
from lrl.models.reading import Reader
from lrl.tables.frames import as_table
from lrl.tables.targets import row_weights
from lrl.training.passes import Local, Threads, threads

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
    reader, everything = model._first_rows(table, y, weights)
    family, (keys, codes) = model._settings(reader).family, reader.tasks(table)
    place = {key: k for k, key in enumerate(keys)}
    sizes, codes_of = everything.design.counts, np.array([place[k] for k in everything.keys])
    counts = _shots(shots, sizes)
    rng = np.random.default_rng(whole(seed, "seed", 0))
    order = rng.permutation(np.flatnonzero(sizes > counts[-1]))
    if len(order) < 3:
        raise InputError(
            f"{len(order)} of the {len(sizes)} tasks have over {counts[-1]} labelled rows, and "
            "at least 3 must. Name the task's column, or ask for fewer shots."
        )
    n_folds = min(FOLDS, len(order), math.ceil(FOLDS * _HELD_OUT / len(order)))
    sums = []
    for fold in range(n_folds):
        held = np.sort(order[fold::FOLDS])
        reader, kept = model._first_rows(table, y, weights * ~np.isin(codes, codes_of[held]))
        new = reader.rows(table, y, weights, "the model")[1].design.take(held)
        with threads(model.n_jobs) as pool:
            sums.append(_fold(model, reader, kept.design, new, counts, rng, pool))
        if progress:
            progress(Progress("evaluating", fold + 1, n_folds))
    errors, weight = (np.concatenate(parts, axis=-1) for parts in zip(*sums, strict=True))
    return _summary(_metric(family), counts, errors, weight)


def _shots(shots: Sequence[int] | None, sizes: Indices) -> tuple[int, ...]:
    if shots is not None:
        if not (given := np.atleast_1d(shots).tolist()):
            raise InputError("shots is empty. Pass numbers of labelled rows, such as [2, 4, 8].")
        return tuple(sorted({whole(count, "Each of shots") for count in given}))
    typical = np.median(sizes[sizes > 1]) if sizes.max() > 1 else 1
    most = max(min(int(2 * typical / 3), 128), 1)
    return tuple(2**k for k in range(most.bit_length()))


def _metric(family: Family) -> str:
    if not family.classifies:
        return "RMSE"
    return "log loss" if family.smooth else "error rate"


def _fold(
    model: MetaEstimator,
    reader: Reader,
    kept: Design,
    new: Design,
    counts: tuple[int, ...],
    rng: np.random.Generator,
    pool: Threads,
) -> tuple[Array, Array]:
    """Return methods × shots × tasks sums of errors, and each task's weight."""
    planned = stages.plan(model._settings(reader), reader.schema(), kept, pool)
    plan, trees, family = planned.plan, planned.trees, planned.settings.family
    rows = kept if planned.folds is None else extended(kept, trees, planned.folds)
    passes = Local(chunks(plan.layout.apply(rows)), pool)
    predictor = train(planned.settings, planned.schema, plan, rows, passes).predictor
    pooled, pooled_calibration = _pooled(_with_levels(kept, len(kept.factors)), family, rng)
    episodes, errors = _episodes(new, counts, rng), []
    query = episodes[0].query
    pooled_scores = _with_levels(query, len(kept.factors)).X @ pooled.T
    asked = plan.layout.apply(extended(query, trees))
    for episode, practice in zip(episodes, _episodes(kept, counts, rng, _TUNED_ON), strict=True):
        alone, alone_calibration = _alone(practice, family)
        support = plan.layout.apply(extended(episode.support, trees))
        scores = [
            calibrated(_shared(predictor, support, asked, pool), plan.calibration),
            calibrated(pooled_scores, pooled_calibration),
            calibrated(episode.predict(family, alone)[0], alone_calibration),
        ]
        errors.append([_errors(s, query, family) for s in scores])
    weights, firsts = query.weights * reader.weighting.unit, query.starts[:-1]
    by_task = np.add.reduceat(np.array(errors) * weights, firsts, axis=-1).swapaxes(0, 1)
    return reader.target.scale**2 * by_task, np.add.reduceat(weights, firsts)


def _episodes(
    design: Design, counts: tuple[int, ...], rng: np.random.Generator, most: int | None = None
) -> list[Episodes]:
    """Return one set of episodes for each of `counts`, with nested supports and one query."""
    chosen = rng.permutation(np.flatnonzero(design.counts > counts[-1]))[:most]
    largest = np.full(len(chosen), counts[-1])
    # Rows that count many times are scored on a sample of their copies.
    scored = np.minimum(design.counts - counts[-1], np.maximum(design.sizes, MOST_ROWS // 10))
    support, query = holdout.split(design, chosen, largest, scored[chosen], rng)
    cuts = (ranges(support.starts[:-1], np.full(len(chosen), count)) for count in counts)
    return [Episodes(support.select(*cut), query) for cut in cuts]


def _shared(predictor: Predictor, support: Design, query: Design, pool: Threads) -> Array:
    """Return the query's scores after adapting to the support. Both are in the model's layout."""
    predictor = predictor.learning_levels(support, pool, all_shared=False)
    doubt = predictor.shared.level_variances(predictor.layout, query.X, query.codes)
    tasks = Episodes(predictor.task_term(support), predictor.task_term(query), doubt)
    return tasks.predict(predictor.family, predictor.prior)[0]


def _with_levels(design: Design, known: int) -> Design:
    """Return the design with the first so many levels of its factors as features."""
    if not known:
        return design
    levels = indicators(np.where(design.codes < known, design.codes, -1), known)
    X = sparse.hstack([levels, sparse.csr_array(design.X)], format="csr")
    return attrs.evolve(design, X=X, Z=X)


def _pooled(kept: Design, family: Family, rng: np.random.Generator) -> tuple[Array, Calibration]:
    """Return heads × d coefficients of one model of all rows, its ridge tuned on held-out tasks."""
    order = rng.permutation(len(kept))[: 5 * _TUNED_ON]
    support, query = (kept.take(part).merged() for part in np.split(order, [4 * len(order) // 5]))
    prior, calibration = _alone(Episodes(support, query), family)
    block = Block.solve(kept.merged(), family, prior, evidence=False, tol=1e-6)
    return block.coef[:, 0], calibration


def _alone(practice: Episodes, family: Family) -> tuple[Prior, Calibration]:
    """Return the prior of a task that borrows only the strength and calibration that do best."""
    query = practice.query
    B = Prior.plain(query.zero_mean).representation
    prior = Prior(B, descend(lambda k: practice.losses(family, Prior(B, k)).sum(), 2.0))
    if not (family.classifies and family.smooth):
        return prior, AS_IS
    scores = practice.predict(family, prior)[0]
    return prior, fit_calibration(scores, query.Y, query.weights, family.loss)


def _errors(scores: Array, query: Design, family: Family) -> Array:
    if not family.classifies:
        return np.asarray((scores - query.Y)[:, 0] ** 2)
    if family.smooth:
        return log_losses(scores, query.Y, family.loss)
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
