"""Runs the estimator and every baseline on a split."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lrl.evaluation.baselines import POOLED, Baselines
from lrl.evaluation.lagged_classes import LaggedClasses
from lrl.evaluation.lagged_numbers import LaggedNumbers
from lrl.evaluation.scoring import Metric
from lrl.evaluation.timeline import Timeline
from lrl.evaluation.trial import Predictions, Trial
from lrl.fitted.reading import MOST_TREE_CLASSES
from lrl.training.passes import threads

# Each method's predictions, after each support.
Found = dict[str, list[Predictions]]


def predicted(
    trial: Trial,
    own: Mapping[str, Any],
    metric: Metric,
    timeline: Timeline | None,
    rng: np.random.Generator,
) -> Found:
    # The user's come first, so that one that cannot read X fails before the long work.
    given = {
        n: list(trial.of_baseline(n, each, metric.with_probabilities)) for n, each in own.items()
    }
    model = trial.fitted()
    found = {"shared": list(trial.of_model(model))}
    found["pooled"] = list(trial.of_model(pooled := trial.fitted(**POOLED)))
    with threads(1):
        baselines, lagged = Baselines(trial, pooled if timeline else model, rng), None
        found["alone"] = list(baselines.alone())
        if timeline:
            kind = LaggedNumbers if trial.data.classes is None else LaggedClasses
            lagged = kind(trial, baselines.reader, timeline, metric, rng)
        if baselines.train.design.n_responses <= MOST_TREE_CLASSES:
            found["boosted"] = list((lagged or baselines).boosted())
        if lagged:
            found["latest"] = list(lagged.latest())
        if lagged and lagged.lag > 1:
            found["seasonal"] = list(lagged.seasonal())
    return found | given


def gathered(folds: Sequence[Found], support: int) -> dict[str, Predictions]:
    """Return each method's predictions in all folds, after one of the supports."""
    joined = {}
    for name in folds[0]:
        own = [found[name][support] for found in folds]
        ends = [each.ends for each in own if each.ends is not None]
        values = np.concatenate([each.values for each in own])
        joined[name] = Predictions(values, np.concatenate(ends) if ends else None)
    return joined
