"""Tries `trees=True` and `time=` on an estimator that has neither, and says where they help."""

import re

import numpy as np

from lrl.core.errors import InputError
from lrl.evaluation.scoring import Metric
from lrl.evaluation.splits import Splitter
from lrl.evaluation.timeline import Timeline
from lrl.evaluation.trial import Predictions, Trial
from lrl.evaluation.verdict import NARROW, is_clear
from lrl.fitted.reading import Reader
from lrl.tables import frames
from lrl.tables.frames import Table
from lrl.tables.times import Clock

_WORTHWHILE = 0.02
_TIME = re.compile(
    r"t|(.*[\W_])?(time(stamp)?|date|year|quarter|month|week|day|period|wave)s?", re.I
)


def on_trees(trial: Trial, shared: Predictions, metric: Metric) -> list[str]:
    """Compare on one split, given the estimator's own predictions after the largest support."""
    try:
        model = trial.fitted(trees=True)
    except InputError:
        # The table is past the trees' limits.
        return []
    if not model._fitted.model.trees:
        return []
    *_, found = trial.of_model(model)
    unseen = trial.split.scored[shots := max(trial.split.supports)]
    scores = metric.scores(trial.split.query, {"shared": shared, "trees": found}, unseen)
    if not is_clear(scores, "trees", "shared", _WORTHWHILE):
        return []
    share = scores.gain("trees", "shared")[0]
    if trial.split.is_forecast:
        return [
            "trees=True (--trees) would help: after the latest cut in time, it made the "
            f"{metric.name} of forecasts {share:.0%} better."
        ]
    return [
        f"trees=True (--trees) would help: on one fold, with {shots} labelled "
        f"row{'s' * (shots != 1)}, it made a new task's {metric.name} {share:.0%} better."
    ]


def on_time(
    trial: Trial, table: Table, reader: Reader, splitter: Splitter, metric: Metric
) -> list[str]:
    """Forecast with and without time=, if a column of the table looks like a time."""
    timeline = _likely_time(table, reader, splitter)
    if not (timeline and (cuts := timeline.cuts(1))):
        return []
    name, split = timeline.clock.column.name, cuts[0].split
    trial = Trial(trial.data, split, trial.estimator)
    metric = metric.over(timeline, [(split.train, split.query)])
    try:
        (plain,), (timed,) = (trial.of_model(trial.fitted(time=each)) for each in (None, name))
    except InputError:
        return []
    before, after = (
        metric.scores(trial.split.query, {"shared": own, "other": other})
        for own, other in ((plain, timed), (timed, plain))
    )
    is_overconfident = (before.coverage or 1) < min(NARROW, (after.coverage or 0) - 0.05)
    if not (is_clear(after, "shared", "other", _WORTHWHILE) or is_overconfident):
        return []
    without, given = (
        f"{scores.by_method['shared'][0]:.4g}"
        + ("" if scores.coverage is None else f" and 90% intervals cover {scores.coverage:.0%}")
        for scores in (before, after)
    )
    return [
        f"time={name!r} (--time) would help, and the errors above are not those of forecasts. On "
        f"the latest rows of known tasks, the {metric.name} is {without}. With it, it is {given}."
    ]


def _likely_time(table: Table, reader: Reader, splitter: Splitter) -> Timeline | None:
    """Look for a column that changes within tasks, and has dates, rises, or is named as a time."""
    design, found = splitter.design, []
    rows = splitter.positions[np.lexsort([splitter.positions, design.owners])]
    within = np.diff(design.owners) == 0
    for column in reader.encoder.columns if reader.encoder.fill is None else ():
        if column.kind not in ("number", "date", "duration"):
            continue
        times = column.numbers(frames.cells(table, column.name)).astype(np.float64)
        steps = np.diff(times[rows])[within]
        signs = (
            column.kind == "date",
            bool((steps >= 0).all()),
            bool(_TIME.fullmatch(str(column.name))),
        )
        if any(signs) and steps.any() and not np.isnan(times[rows]).any():
            found.append(((*signs, len(np.unique(times))), column, times))
    if not found:
        return None
    _, column, times = max(found, key=lambda each: each[0])
    return Timeline.of(splitter.rows, np.nan_to_num(times), Clock(column))
