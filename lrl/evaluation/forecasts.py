"""Scores the forecasts from several cuts in time, and picks a few series to show."""

from collections.abc import Mapping, Sequence

import numpy as np

from lrl.core.arrays import Array, Indices
from lrl.evaluation import scoring, verdict
from lrl.evaluation.methods import Found, gathered
from lrl.evaluation.results import Forecasts, Series
from lrl.evaluation.scoring import Metric
from lrl.evaluation.splits import LEAST_TASKS, Sample
from lrl.evaluation.timeline import Cut, Timeline
from lrl.evaluation.trial import Predictions

_BANDS, _BY_SIZE, _DRAWN_ROWS = 4, 5, 500


def judged(
    timeline: Timeline,
    cuts: Sequence[Cut],
    found: Sequence[Found],
    metric: Metric,
    names: Sequence[str],
) -> tuple[Forecasts, bool, str]:
    """Return the forecasts' errors, whether lrl's are clearly the best, and the verdict."""
    query, predictions = Sample.join([cut.split.query for cut in cuts]), gathered(found, 0)
    metric = metric.over(timeline, [(cut.split.train, cut.split.query) for cut in cuts])
    (unit, step), overall = timeline.unit, metric.scores(query, predictions)
    ends, bands = _bands(np.concatenate([cut.steps for cut in cuts]), query.tasks)
    by_band = [
        metric.scores(query, predictions, np.flatnonzero(bands == k)) for k in range(len(ends))
    ]
    by_cut = [
        metric.scores(cut.split.query, gathered([own], 0))
        for cut, own in zip(cuts, found, strict=True)
    ]

    def name(cut: Cut) -> str:
        if timeline.common_end is None:
            return f"{verdict.distance(cut.back * step, unit)} before each series' end"
        return timeline.clock.spell(timeline.times[cut.split.train.rows].max())

    forecasts = Forecasts(
        tuple((step * ends).tolist()),
        unit,
        n_tasks=len(np.unique(query.tasks)),
        overall={method: float(own[0]) for method, own in overall.by_method.items()},
        cuts=tuple(map(name, cuts[::-1])),
        by_cut=scoring.columns(by_cut[::-1])["error"],
        is_staggered=timeline.common_end is None,
        series=_shown(timeline, cuts[0], gathered(found[:1], 0), metric, names),
        **scoring.columns(by_band),
    )
    reach = verdict.distance(forecasts.horizons[-1], unit)
    wins, answer = verdict.on_forecasts(metric.name, reach, overall, by_cut)
    return forecasts, wins, f"{answer} {verdict.STAGGERED}" if forecasts.is_staggered else answer


def _bands(steps: Array, tasks: Indices) -> tuple[Array, Indices]:
    """Return the ends of a few bands of about equally many rows, and each row's band."""
    for count in range(_BANDS, 0, -1):
        ends = np.unique(np.quantile(steps, np.arange(1, count + 1) / count, method="inverted_cdf"))
        found = np.searchsorted(ends, steps)
        if all(len(np.unique(tasks[found == k])) >= LEAST_TASKS for k in range(len(ends))):
            break
    return ends, found


def _shown(
    timeline: Timeline,
    cut: Cut,
    found: Mapping[str, Predictions],
    metric: Metric,
    names: Sequence[str],
) -> tuple[Series, ...]:
    """Return series from the smallest to the largest, and last the one that lrl forecast worst."""
    data, (train, query) = metric.data, (cut.split.train, cut.split.query)
    y, label, column = data.y, None, None
    if data.classes is not None:
        counts = np.sum(y[train.rows, None] == data.classes, axis=0)
        column = 1 if len(counts) == 2 else int(counts.argmax())
        y, label = 1.0 * (y == data.classes[column]), str(data.classes[column])
    shared, naive = found["shared"], "seasonal" if "seasonal" in found else "latest"
    lines = [
        own.values if column is None else own.values[:, column] for own in (shared, found[naive])
    ]
    drawn = np.column_stack(lines if shared.ends is None else [*lines, shared.ends])

    tasks, places = np.unique(query.tasks, return_inverse=True)
    errors = np.abs(lines[0] - y[query.rows]) / (
        1 if metric.units is None else metric.units[query.rows]
    )
    worst = tasks[np.argmax(np.bincount(places, errors) / np.bincount(places))]
    others = tasks[tasks != worst]
    sizes = (
        np.bincount(train.tasks, np.abs(y[train.rows]))[others] / np.bincount(train.tasks)[others]
    )
    ranks = np.unique(np.linspace(0, len(others) - 1, _BY_SIZE).round().astype(np.int64))
    reach = max(4 * timeline.horizon, 2 * timeline.calendar.lag, 24)

    def series(task: int) -> Series:
        past, own = train.rows[train.tasks == task], np.flatnonzero(query.tasks == task)
        past = past[timeline.positions[past] > timeline.positions[past].max() - reach]
        rows = np.append(past, query.rows[own])
        rows = rows[np.argsort(timeline.times[rows], kind="stable")]
        rows = rows[:: -(1 + len(rows) // _DRAWN_ROWS)][::-1]
        # Where a time has several rows, their forecasts are drawn as one.
        times, periods = np.unique(timeline.times[query.rows[own]], return_inverse=True)
        means = [np.bincount(periods, values) / np.bincount(periods) for values in drawn[own].T]
        return Series(
            task=names[task],
            times=timeline.stamps(timeline.times[rows]),
            outcomes=y[rows],
            forecast_times=timeline.stamps(times),
            forecast=means[0],
            naive=means[1],
            interval=np.column_stack(means[2:]) if means[2:] else None,
            label=label,
        )

    return tuple(map(series, [*others[np.argsort(sizes, kind="stable")[ranks]], worst]))
