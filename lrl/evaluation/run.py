"""Cross-validation over tasks, and over time, beside strong baselines."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np
from sklearn.base import clone

from lrl.core.arrays import Array, whole
from lrl.core.errors import InputError
from lrl.core.results import Progress, Reporter
from lrl.evaluation import advice, scoring, splits, verdict
from lrl.evaluation.baselines import POOLED, Baselines
from lrl.evaluation.results import METHODS, Evaluation, Forecasts
from lrl.evaluation.scoring import Metric
from lrl.evaluation.splits import Sample, Splitter
from lrl.evaluation.trial import Data, Predictions, Trial, parts
from lrl.fitted.reading import MOST_TREE_CLASSES
from lrl.fitted.targets import Labels, Numbers
from lrl.models.base import MetaEstimator
from lrl.tables import frames, targets
from lrl.training.passes import threads

# Each method's predictions, after each support.
Found = dict[str, list[Predictions]]


def evaluate(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    shots: Sequence[int] | None = None,
    baselines: Mapping[str, Any] | None = None,
    metric: Callable[..., float] | None = None,
    seed: int = 0,
    progress: Reporter | None = None,
) -> Evaluation:
    """Cross-validate over tasks, beside a random-intercept model, each task alone, and LightGBM.

    Each fold fits a copy of `estimator`. A held-out task gives each method `shots` rows, and is
    scored on the rows that none of them saw. With `time` those are its first rows, and one more
    fit forecasts the latest 15% of the rows for the tasks that it knows.

    Args:
        estimator: A `MetaRegressor`, `MetaClassifier` or `MetaChoice` with a `task`, or a
            scikit-learn `Pipeline` that ends in one. It is not changed.
        X: The features and the task's column.
        y: The target.
        sample_weight: A weight for each row.
        shots: By default 1, 2, 4 and so on, up to two thirds of a typical task's rows. With `time`
            they start at 0. For `MetaChoice` they count choice sets.
        baselines: Your own scikit-learn estimators, by name. Each gets X as it is, and is fitted
            on the training tasks together with the new tasks' labelled rows.
        metric: A function of (y_true, y_pred), as in `sklearn.metrics`. A classifier that has
            probabilities gives it those, the second class's or with more a column for each, unless
            it refuses them and takes labels.
        seed: Picks the folds and the labelled rows.
        progress: Called with a `Progress` after each fold.
    """
    steps, model = parts(estimator)
    if not isinstance(model, MetaEstimator):
        raise InputError(
            f"Cannot evaluate {estimator!r}. Pass a MetaRegressor or MetaClassifier, or a Pipeline "
            "that ends in one."
        )
    data, rng = _data(model, X, y, sample_weight), np.random.default_rng(whole(seed, "seed", 0))
    table, model = data.prepared(steps, np.flatnonzero(data.weights)), clone(model)
    reader, rows = model._first_rows(table, data.y, data.weights)
    data = attrs.evolve(data, sets=reader.sets(table).owners) if reader.choice_set else data
    measure = Metric(data, model._settings(reader).family, metric)
    own = _checked(baselines, metric, measure)
    splitter, timed = Splitter(rows, data.weights), reader.clock is not None
    counts = splitter.shots(shots, timed)
    # A fold's weights mean what the whole table's do.
    parts(estimator := clone(estimator))[1].set_params(weights=reader.weighting.meaning)
    trials = [Trial(data, split, estimator) for split in splitter.new_tasks(counts, timed, rng)]
    query = Sample.join([trial.split.query for trial in trials])
    measure = measure.probed(query)

    found = []
    for done, trial in enumerate(trials, 1):
        found.append(_predicted(trial, own, measure, rng))
        if progress:
            progress(Progress("evaluating", done, len(trials) + 1))
    ranks = np.concatenate([trial.split.ranks for trial in trials])
    by_shots = {
        n: measure.scores(query, _gathered(found, k), np.flatnonzero(ranks >= n))
        for k, n in enumerate(counts)
    }
    helps, answer = verdict.on_new_tasks(measure.name, by_shots)

    forecasts, tips = None, []
    if reader.clock and (made := splitter.forecast(reader.times(table, False))):
        split, horizons = made
        ahead = _gathered([_predicted(Trial(data, split, estimator), own, measure, rng)], 0)
        forecasts = _forecasts(measure, split.query, horizons, reader.clock.unit, ahead)
        overall = measure.scores(split.query, ahead)
        answer += f" {verdict.on_forecasts(measure.name, overall)}"
    elif timed:
        answer += f" {verdict.NO_FORECASTS}"
    if not model.trees:
        tips += advice.on_trees(trials[0], found[0]["shared"][-1], measure)
    if not (timed or reader.choice_set):
        tips += advice.on_time(trials[0], table, reader, splitter, measure)
    if progress:
        progress(Progress("evaluating", len(trials) + 1, len(trials) + 1))
    return Evaluation(
        measure.name,
        counts,
        n_tasks=len(np.unique(query.tasks)),
        helps=helps,
        verdict=answer,
        forecasts=forecasts,
        advice=tuple(tips),
        higher_is_better=measure.higher_is_better,
        **scoring.columns(list(by_shots.values())),
    )


def _data(model: MetaEstimator, X: Any, y: Any, sample_weight: Any) -> Data:
    table = frames.as_table(X)
    frames.check_alignment(table, y=y, sample_weight=sample_weight)
    n, weights = table.shape[0], targets.row_weights(sample_weight, table.shape[0])
    if isinstance(target := model._target(y, weights, None), Labels):
        codes = targets.labels(y, n, target.classes)[1]
        weights = targets.labelled_weights(weights, codes >= 0)
        return Data(table, target.classes[codes], weights, target.classes)
    values = targets.numbers(y, n)
    return Data(table, values, targets.labelled_weights(weights, ~np.isnan(values)), None)


def _checked(baselines: Any, metric: Any, measure: Metric) -> Mapping[str, Any]:
    """Return the user's baselines, once they and the metric are known to be of use."""
    if not (metric is None or callable(metric)):
        raise InputError(
            f"metric is {metric!r}. Pass a function, such as sklearn.metrics.mean_absolute_error."
        )
    if not isinstance(baselines or {}, Mapping):
        raise InputError("baselines must be a dict from a name to an estimator. Give each a name.")
    needed = (
        "predict_proba"
        if measure.data.classes is not None and measure.with_probabilities
        else "predict"
    )
    for name, baseline in (baselines or {}).items():
        if name in METHODS or not isinstance(name, str):
            raise InputError(
                f"A baseline is named {name!r}. Use text other than {frames.listing(METHODS)}."
            )
        is_able = all(hasattr(baseline, method) for method in ("get_params", "fit", needed))
        if isinstance(baseline, type) or not is_able:
            raise InputError(
                f"The baseline {name!r} is no scikit-learn estimator with {needed}. "
                "Pass an instance of one."
            )
    return baselines or {}


def _predicted(
    trial: Trial, own: Mapping[str, Any], measure: Metric, rng: np.random.Generator
) -> Found:
    # The user's come first, so that one that cannot read X fails before the long work.
    given = {
        n: list(trial.of_baseline(n, each, measure.with_probabilities)) for n, each in own.items()
    }
    model = trial.fitted()
    found = {"shared": list(trial.of_model(model))}
    found["pooled"] = list(trial.of_model(trial.fitted(**POOLED)))
    with threads(1):
        baselines = Baselines(trial, model, rng)
        found["alone"] = list(baselines.alone())
        if baselines.train.design.n_responses <= MOST_TREE_CLASSES:
            found["boosted"] = list(baselines.boosted())
        if baselines.reader.clock and isinstance(baselines.reader.target, Numbers):
            found["latest"] = list(baselines.latest())
    return found | given


def _gathered(folds: Sequence[Found], support: int) -> dict[str, Predictions]:
    """Return each method's predictions in all folds, after one of the supports."""
    gathered = {}
    for name in folds[0]:
        own = [found[name][support] for found in folds]
        ends = [each.ends for each in own if each.ends is not None]
        values = np.concatenate([each.values for each in own])
        gathered[name] = Predictions(values, np.concatenate(ends) if ends else None)
    return gathered


def _forecasts(
    measure: Metric, query: Sample, horizons: Array, unit: str, found: dict[str, Predictions]
) -> Forecasts:
    ends, bands = splits.bands(horizons, query.tasks)
    rows = (np.flatnonzero(bands == k) for k in range(len(ends)))
    table = scoring.columns([measure.scores(query, found, own) for own in rows])
    return Forecasts(tuple(ends.tolist()), unit, n_tasks=len(np.unique(query.tasks)), **table)
