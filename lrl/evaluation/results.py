"""What `evaluate` returns, and its tables as text."""

from collections.abc import Sequence

import attrs
import numpy as np

from lrl.core.arrays import Array

# What a sentence calls the estimator and each built-in baseline.
METHODS = {
    "shared": "lrl",
    "pooled": "one pooled model with task intercepts",
    "alone": "learning each task alone",
    "boosted": "boosted trees",
    "latest": "carrying each task's latest value on",
    "seasonal": "repeating the last season",
}


@attrs.frozen(eq=False)
class Series:
    """One series around the latest cut in time, as the report draws it.

    Attributes:
        task: Its id.
        times: Those of its latest rows, before and after the cut, as dates or numbers.
        outcomes: Their targets.
        forecast_times: The distinct times after the cut.
        forecast: lrl's at each of those.
        naive: That of "seasonal", or where there is no season of "latest".
        interval: The two ends of each forecast's 90% interval, if there are any.
        label: For a classifier, the class whose probability is forecast. An outcome is 1 or 0.
    """

    task: str
    times: np.ndarray
    outcomes: Array
    forecast_times: np.ndarray
    forecast: Array
    naive: Array
    interval: Array | None = None
    label: str | None = None


@attrs.frozen(eq=False)
class Forecasts:
    """The errors of forecasts for known tasks, from fits on the rows up to a few cuts in time.

    Attributes:
        horizons: The rows are scored in bands. These are the bands' furthest distances from a cut.
        unit: That of the horizons: from "minutes" to "years", or the units of the time's column.
        error: For each method, the error in each band.
        standard_error: The same for its standard error over tasks.
        n_tasks: The number of tasks that were scored.
        coverage: The share of each band's targets within their 90% intervals, if there are any.
        overall: For each method, the error over all bands and cuts, on which the verdict rests.
        cuts: Where the table was cut, in words, the earliest first.
        by_cut: For each method, the error after each cut.
        is_staggered: Whether the series end at different times, so that each had its own cuts.
        series: Up to five from the smallest to the largest, and then the one forecast worst.
    """

    horizons: tuple[float, ...]
    unit: str
    error: dict[str, Array]
    standard_error: dict[str, Array]
    n_tasks: int
    coverage: Array | None = None
    overall: dict[str, float] = attrs.Factory(dict)
    cuts: tuple[str, ...] = ()
    by_cut: dict[str, Array] = attrs.Factory(dict)
    is_staggered: bool = False
    series: tuple[Series, ...] = ()


@attrs.frozen(eq=False)
class Evaluation:
    """What `evaluate` measured. Printing it gives the tables, the verdict and any advice.

    Attributes:
        metric: "RMSE", the mean "deviance" of a loss with a link, "log loss", "error rate" for a
            loss that gives no probabilities, or the name of your own. With `time`, numbers have
            the "MASE", or the "RMSSE" if many are 0.
        shots: The numbers of labelled rows that a new task was given.
        error: For "shared", "pooled", "alone", "boosted", with `time` "latest" and any "seasonal",
            and your own baselines, the error at each of `shots`.
        standard_error: The same for its standard error over tasks.
        n_tasks: The number of held-out tasks that were scored.
        helps: Whether sharing clearly beat the best baseline at some number of rows. With `time`,
            whether the forecasts for known tasks did.
        verdict: The answer in words.
        coverage: The share of the targets within their 90% intervals, at each of `shots`. It is
            None where the estimator gives no intervals.
        forecasts: With `time`, the errors for known tasks by horizon.
        advice: A sentence for each of `trees=True` and `time=` that was found to help.
        higher_is_better: Whether the metric is a score, such as R², and not an error.
        on_new_tasks: With `time`, where the verdict is on forecasts, the answer for new tasks.
    """

    metric: str
    shots: tuple[int, ...]
    error: dict[str, Array]
    standard_error: dict[str, Array]
    n_tasks: int
    helps: bool
    verdict: str
    coverage: Array | None = None
    forecasts: Forecasts | None = None
    advice: tuple[str, ...] = ()
    higher_is_better: bool = False
    on_new_tasks: str = ""

    def __str__(self) -> str:
        lines = []
        for caption, header, rows in tables(self):
            widths = [max(map(len, column)) + 3 for column in zip(header, *rows, strict=True)]
            lines.append(caption)
            lines += ["".join(map(str.rjust, row, widths))[3:] for row in (header, *rows)]
        return "\n".join([*lines, *sentences(self)])


def sentences(evaluation: Evaluation) -> list[str]:
    """Return what follows the tables. The verdict is last."""
    return [
        each for each in (*evaluation.advice, evaluation.on_new_tasks, evaluation.verdict) if each
    ]


def tables(evaluation: Evaluation) -> list[tuple[str, list[str], list[list[str]]]]:
    """Return the caption, header and rows of the new tasks' table, and of any forecasts'."""

    def table(
        caption: str, first: str, labels: Sequence[str], found: Evaluation | Forecasts
    ) -> tuple[str, list[str], list[list[str]]]:
        columns = {first: labels}
        for name, errors in found.error.items():
            pairs = zip(errors, found.standard_error[name], strict=True)
            columns[name] = [f"{error:#.4g} ± {spread:#.2g}" for error, spread in pairs]
        if found.coverage is not None:
            columns["90% cover"] = [f"{share:.0%}" for share in found.coverage]
        rows = list(map(list, zip(*columns.values(), strict=True)))
        return f"{evaluation.metric} {caption}, ± one standard error", list(columns), rows

    caption, shots = f"on {evaluation.n_tasks:,} held-out tasks", list(map(str, evaluation.shots))
    found = [table(caption, "rows", shots, evaluation)]
    if ahead := evaluation.forecasts:
        caption = f"of forecasts for {ahead.n_tasks:,} known tasks, by horizon in {ahead.unit}"
        found.append(table(caption, "horizon", [f"up to {h:.4g}" for h in ahead.horizons], ahead))
    return found
