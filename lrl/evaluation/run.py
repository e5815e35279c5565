"""Cross-validation over tasks, and over time, beside strong baselines."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np
from sklearn.base import clone, is_classifier

from lrl.core.arrays import Indices, whole
from lrl.core.errors import InputError
from lrl.core.results import Progress, Reporter
from lrl.evaluation import advice, forecasts, methods, scoring, verdict
from lrl.evaluation.results import METHODS, Evaluation
from lrl.evaluation.scoring import Metric
from lrl.evaluation.splits import Sample, Split, Splitter
from lrl.evaluation.timeline import Timeline
from lrl.evaluation.trial import Data, Trial, parts
from lrl.fitted import cleaning
from lrl.fitted.reading import Reader
from lrl.fitted.targets import Labels, Ordered
from lrl.models.base import MetaEstimator
from lrl.tables import frames, targets
from lrl.tables.containers import check_alignment
from lrl.tables.forms import RIVALS
from lrl.tables.ids import split_key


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
    scored on the rows that none of them saw. With `time` those are its first rows, and the
    verdict is on forecasts: the table is cut at three times, and what followed each is forecast.
    The latest value and the seasonal naive forecast are then baselines too, and each series'
    errors are divided by its own naive ones, so that large and small series count alike.

    Args:
        estimator: A `MetaRegressor`, `MetaClassifier` or `MetaChoice` with a `task`, or a
            scikit-learn `Pipeline` that ends in one. It is not changed.
        X: The features and the task's column.
        y: The target.
        sample_weight: A weight for each row.
        shots: By default 1, 2, 4 and so on, up to two thirds of a typical task's rows. With `time`
            they start at 0, unless nothing but its rows could tell a series' size. For `MetaChoice`
            they count choice sets.
        baselines: Your own scikit-learn estimators, by name. Each gets X as it is, and is fitted
            on the training tasks together with the new tasks' labelled rows.
        metric: A function of (y_true, y_pred), as in `sklearn.metrics`. A classifier that has
            probabilities gives it those, the second class's or with more a column for each, unless
            it refuses them and takes labels.
        seed: Picks the folds and the labelled rows.
        progress: Called with a `Progress` after each fold and each cut.
    """
    steps, model = parts(estimator)
    if not isinstance(model, MetaEstimator):
        raise InputError(
            f"Cannot evaluate {estimator!r}. Pass a MetaRegressor or MetaClassifier, or a Pipeline "
            "that ends in one."
        )
    if steps:
        check_alignment(X, y=y, sample_weight=sample_weight)
    else:
        X, y, _ = cleaning.for_fit(X, y, sample_weight, model, is_classifier(model))
    data, rng = _data(model, X, y, sample_weight), np.random.default_rng(whole(seed, "seed", 0))
    table, model = data.prepared(steps, np.flatnonzero(data.weights), model), clone(model)
    reader, rows = model._first_rows(table, data.y, data.weights)
    data = attrs.evolve(data, sets=reader.sets(table).owners) if reader.choice_set else data
    if reader.has_trials:
        data = attrs.evolve(data, trials=reader.exposures(table, data.weights > 0))
    measure = Metric(data, model._settings(reader).family, metric)
    own = _checked(baselines, metric, measure)
    splitter, timeline = Splitter(rows, data.weights), None
    if reader.clock:
        timeline = Timeline.of(
            splitter.rows, reader.times(table, False), reader.clock, model.season
        )
    counts = splitter.shots(shots, _starts_from_nothing(reader))
    folds, cuts = splitter.new_tasks(counts, bool(timeline), rng), []
    if timeline:
        folds, cuts = list(map(timeline.soon_after, folds)), timeline.cuts()
        measure = measure.over(timeline, [(timeline.rows, timeline.rows)])
    # A fold's weights mean what the whole table's do, and that has been checked for totals.
    settled: dict[str, Any] = {"weights": reader.weighting.meaning, "keep_totals": True}
    if reader.clock and not reader.clock.period:
        # The times of an early cut might not show what they are.
        column = reader.clock.column
        kind = column.form if column.form in RIVALS else column.kind
        settled["types"] = {column.name: kind, **(model.types or {})}
    parts(estimator := clone(estimator))[1].set_params(**settled)
    trials = [Trial(data, split, estimator) for split in (*folds, *(cut.split for cut in cuts))]
    query = Sample.join([split.query for split in folds])
    measure = measure.probed(query)

    found = []
    for done, trial in enumerate(trials, 1):
        found.append(methods.predicted(trial, own, measure, timeline, rng))
        if progress:
            progress(Progress("evaluating", done, len(trials) + 1))
    by_shots = {
        n: measure.scores(query, methods.gathered(found[: len(folds)], k), _scored(folds, n))
        for k, n in enumerate(counts)
    }
    helps, answer = verdict.on_new_tasks(measure.name, by_shots)

    ahead, aside, tips = None, "", []
    if timeline:
        helps, answer, aside = False, verdict.NO_FORECASTS, answer
    if timeline and cuts:
        names = [", ".join(split_key(key, len(reader.task))) for key in rows.keys]
        ahead, helps, answer = forecasts.judged(timeline, cuts, found[len(folds) :], measure, names)
    if not model.trees:
        first = len(folds) if cuts else 0
        tips += advice.on_trees(trials[first], found[first]["shared"][-1], measure)
    if not (timeline or reader.choice_set):
        tips += advice.on_time(trials[0], table, reader, splitter, measure)
    if progress:
        progress(Progress("evaluating", len(trials) + 1, len(trials) + 1))
    return Evaluation(
        measure.name,
        counts,
        n_tasks=len(np.unique(query.tasks)),
        helps=helps,
        verdict=answer,
        forecasts=ahead,
        advice=tuple(tips),
        higher_is_better=measure.higher_is_better,
        on_new_tasks=aside,
        **scoring.columns(list(by_shots.values())),
    )


def _starts_from_nothing(reader: Reader) -> bool:
    """Whether the rows are series, of which one with no rows can be given a sensible forecast."""
    if not (clock := reader.clock):
        return False
    has_features = any(column.name != clock.column.name for column in reader.encoder.columns)
    is_described = has_features or bool(reader.levels.columns) or reader.exposure is not None
    return is_described or isinstance(reader.target, Labels)


def _scored(folds: Sequence[Split], shots: int) -> Indices:
    """Return the places, among all folds' queries, that are scored after so many shots."""
    starts = np.cumsum([0, *(len(split.query.rows) for split in folds)])
    return np.concatenate(
        [start + s.scored[shots] for start, s in zip(starts, folds, strict=False)]
    )


def _data(model: MetaEstimator, X: Any, y: Any, sample_weight: Any) -> Data:
    table = frames.as_table(X)
    n, weights = table.shape[0], targets.row_weights(sample_weight, table.shape[0])
    if isinstance(target := model._target(y, weights, None), Ordered):
        # The folds get arrays, which have no order but that of their values.
        ranks, classes = (target.encode(y, n)[:, 0] + 1) / 2, target.classes
        is_whole = classes.dtype.kind in "biuf" and not (classes % 1).any()
        is_sorted = is_whole and (classes[1:] > classes[:-1]).all()
        classes = classes if is_sorted else np.arange(len(classes))
        weights = targets.labelled_weights(weights, ranks >= 0)
        return Data(table, classes[np.nan_to_num(ranks).astype(np.int64)], weights, classes)
    if isinstance(target, Labels):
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
