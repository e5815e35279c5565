"""Draws a few series with their forecasts, intervals and outcomes."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from lrl.core.errors import InputError
from lrl.evaluation.results import Evaluation, Series
from lrl.report import facts
from lrl.report.drawing import BLUE, GREY, PLAIN, RED, legend_of, mark_dates, new_figure


def forecasts(evaluation: Evaluation) -> Figure:
    """Plot a few series around the latest cut in time: what was forecast, and what happened.

    They run from the smallest to the largest. The last is the one that lrl forecast worst.
    """
    facts.check_evaluation(evaluation)
    if not (evaluation.forecasts and (shown := evaluation.forecasts.series)):
        raise InputError(
            "The evaluation has no forecasts of series. "
            "Evaluate a MetaRegressor or MetaClassifier that has time=."
        )
    rows, naive = -(-len(shown) // 2), facts.naive(evaluation.forecasts)
    figure, panels = new_figure(0.5 + 2.2 * rows, 2, rows=rows)
    for axes, series in zip(panels, shown, strict=False):
        _draw(axes, series, facts.method(naive))
        title = facts.label(series.task, 24) + " (forecast worst)" * (series is shown[-1])
        axes.set_title(title, size="medium", loc="left", **PLAIN)
    for axes in panels[len(shown) :]:
        axes.set_axis_off()
    if (label := shown[0].label) is not None:
        figure.supylabel(f"Probability of {facts.label(label)}", size="medium", **PLAIN)
    legend_of(figure, handles=panels[0].get_legend_handles_labels()[0])
    return figure


def _draw(axes: Axes, series: Series, naive: str) -> None:
    times, ahead = series.times, series.forecast_times
    is_line = series.label is None and len(np.unique(times)) == len(times)
    axes.plot(
        times, series.outcomes, ".-" if is_line else ".", c="black", lw=1, ms=3, label="Outcome"
    )
    dots: dict[str, Any] = {"marker": "o" if len(ahead) < 5 else None, "ms": 4, "zorder": 3}
    axes.plot(ahead, series.forecast, c=BLUE, lw=2, label="lrl's forecast", **dots)
    if series.interval is not None:
        look: dict[str, Any] = {"color": BLUE, "alpha": 0.18, "label": "Its 90% interval"}
        if len(ahead) > 1:
            axes.fill_between(ahead, *series.interval.T, lw=0, **look)
        else:
            axes.vlines(ahead, *series.interval.T, lw=8, **look)
    axes.plot(ahead, series.naive, c=RED, lw=1.2, ls="--", label=naive, **dots)
    if len(past := times[times < ahead[0]]):
        axes.axvline(past[-1], c=GREY, lw=0.8, ls=":")
    if times.dtype.kind == "M":
        mark_dates(axes, 7)
    else:
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.yaxis.set_major_locator(MaxNLocator(4))
    if max(map(abs, axes.get_ylim())) >= 1e4:
        axes.yaxis.set_major_formatter(EngFormatter(sep=""))
