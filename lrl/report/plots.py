"""The report's plots. Each is a new `Figure` that is not registered with pyplot."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator, PercentFormatter

from lrl.api.regrets import Regret
from lrl.core.arrays import Array
from lrl.core.errors import InputError
from lrl.core.results import Optimum
from lrl.evaluation.results import Evaluation, Forecasts
from lrl.models.base import MetaEstimator
from lrl.report import dependence, facts, subjects
from lrl.report.drawing import BLUE, COLOURS, GREY, PLAIN, RED, legend_of, mark_dates, new_figure
from lrl.training.online import Learned

_MOST_BARS, _WIDE = 20, 10


def few_shot(evaluation: Evaluation | subjects.HasScores) -> Figure:
    """Plot a new task's error against its labelled rows, and any forecasts' against the horizon.

    It takes what `evaluate`, `score` or `choose_lam` returns, or a dict from names to `Scores`.
    """
    ahead, higher_is_better = None, False
    if isinstance(evaluation, Evaluation):
        lines, metric = _lines(evaluation.shots, evaluation), evaluation.metric
        ahead, higher_is_better = evaluation.forecasts, evaluation.higher_is_better
    else:
        named = subjects.named_scores(evaluation)
        lines = [
            _Line(facts.label(name, 22), scores.shots, scores.error, scores.standard_error)
            for name, scores in named.items()
        ]
        metric = next(iter(named.values())).metric
    shots = sorted({k for line in lines for k in line.places})
    figure, (axes, *others) = new_figure(3.8, 2 if ahead else 1)
    if shots[0]:
        axes.set_xscale("log", base=2)
    else:
        axes.set_xscale("symlog", base=2, linthresh=1, linscale=0.5)
    _draw_errors(axes, lines)
    ticks = shots[:: 1 + len(shots) // 12]
    axes.set_xticks(ticks, map(str, ticks))
    axes.minorticks_off()
    axes.set_xlabel("Labelled rows of a new task")
    better = "higher" if higher_is_better else "lower"
    axes.set_ylabel(f"{facts.label(metric)} ({better} is better)", **PLAIN)
    if ahead:
        _draw_errors(others[0], _lines(ahead.horizons, ahead))
        others[0].set_xlabel(f"A forecast's horizon, in {facts.label(ahead.unit)}", **PLAIN)
    legend = legend_of(
        figure, handles=axes.containers, labels=["method"] * len(lines), ncols=4 - (len(lines) > 4)
    )
    for text, line in zip(legend.get_texts(), lines, strict=True):
        text.set(text=line.name, **PLAIN)
    return figure


class _Line(NamedTuple):
    name: str
    places: Sequence[float]
    error: Array
    standard_error: Array


def _lines(places: Sequence[float], found: Evaluation | Forecasts) -> list[_Line]:
    return [
        _Line(facts.method(name), places, errors, found.standard_error[name])
        for name, errors in found.error.items()
    ]


def _draw_errors(axes: Axes, lines: list[_Line]) -> None:
    styles = zip(cycle((BLUE, RED, GREY, *COLOURS[2:])), cycle(("o-", "s--", "^:", "D-.")))
    for line, (colour, style) in zip(lines, styles, strict=False):
        look: dict[str, Any] = {"c": colour, "capsize": 3, "zorder": 2 + (line is lines[0])}
        axes.errorbar(
            line.places, line.error, line.standard_error, fmt=style, label=line.name, **look
        )
    # One method that is far off would otherwise press all the others into one line.
    errors = np.concatenate([line.error for line in lines])
    if errors.max() > _WIDE * errors.min() > 0:
        axes.set_yscale("log")
        axes.set_ylim(errors.min() / 1.5, 2 * errors.max())
        axes.yaxis.set_major_locator(
            LogLocator(subs=(1, 3) if errors.max() < 1e3 * errors.min() else (1,))
        )
        axes.yaxis.set_major_formatter("{x:,g}")
        axes.yaxis.set_minor_locator(NullLocator())


def curves(model: MetaEstimator) -> Figure:
    """Plot the leading columns' effects in a model with trees: the shared one, and a few tasks'."""
    facts.check_model(model)
    if not model._fitted.model.trees:
        raise InputError(
            "The model has no trees, so its effects are its coefficients(). Fit it with trees=True."
        )
    found, heads = dependence.leading(model._fitted), model._fitted.reader.target.n_responses
    rows, across = -(-len(found) // 3), min(len(found), 3)
    figure, panels = new_figure(0.6 + 2.6 * rows, max(across, 1), rows=max(rows, 1))
    for axes, curve in zip(panels, found, strict=False):
        _draw_curve(axes, curve)
        name = curve.column.name if model.encoder_.named else f"x{curve.column.name}"
        name = curve.column.bend.name(str(name)) if curve.column.bend else name
        axes.set_xlabel(facts.label(name), **PLAIN)
        if heads > 1:
            axes.set_title(facts.label(model.classes_[curve.head]), size="medium", **PLAIN)
    for axes in panels[len(found) :]:
        axes.set_axis_off()
    target = (facts.score_name(model) or "").capitalize() or model.target_name_ or "Prediction"
    figure.supylabel(facts.label(target), size="medium", **PLAIN)
    if found:
        names = ["Shared", *(facts.task_name(model, key) or "All rows" for key in found[0].own)]
        legend = legend_of(figure, handles=panels[0].lines, labels=["task"] * len(names), ncols=5)
        for text, name in zip(legend.get_texts(), names, strict=True):
            text.set(text=facts.label(name, 14), **PLAIN)
    return figure


def _draw_curve(axes: Axes, curve: dependence.Curve) -> None:
    x: Any = curve.places
    is_category = curve.column.kind == "category"
    if is_category:
        levels, x = [facts.label(curve.column.levels[int(k)], 12) for k in x], np.arange(len(x))
        axes.set_xticks(x, levels, rotation=45, ha="right", size="small", **PLAIN)
    elif curve.column.kind == "date":
        x = np.datetime64("1970-01-01") + (86_400 * x).astype("timedelta64[s]")
        mark_dates(axes, 5)
    else:
        axes.xaxis.set_major_locator(MaxNLocator(4))
    style = "o" if is_category else "-"
    axes.plot(x, curve.shared, style, c="black", lw=2.5, ms=7, zorder=3)
    for values, colour in zip(curve.own.values(), COLOURS, strict=False):
        axes.plot(x, values, style, c=colour, lw=1.2, ms=4, zorder=4)


def spectrum(model: subjects.HasRepresentation) -> Figure:
    """Plot B's leading eigenvalues.

    It takes an estimator, a `Representation`, or a result that has one.
    """
    used = facts.eigenvalues(subjects.representation(model))[:_MOST_BARS]
    figure, (axes,) = new_figure(3.0)
    ranks = np.arange(1, len(used) + 1)
    axes.bar(ranks, used, 0.7, color=BLUE)
    axes.set(xticks=ranks, xlim=(0.4, max(len(used), 5) + 0.6), ylim=(0, None))
    axes.set(xlabel="Direction", ylabel="Share of B")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def directions(model: subjects.HasRepresentation) -> Figure:
    """Plot how the features, standardised for an estimator, load on up to three leading directions.

    It takes what `spectrum` takes.
    """
    shares, vectors = facts.leading(subjects.representation(model), 3)
    names, rows = subjects.loadings(model, vectors)
    figure, panels = new_figure(1.1 + 0.26 * len(names), len(shares), grid="x")
    places, reach = np.arange(len(names)), 1.1 * np.abs(rows).max()
    for k, (axes, values) in enumerate(zip(panels, rows.T, strict=True)):
        axes.barh(places, values, 0.7, color=[BLUE if value > 0 else RED for value in values])
        axes.axvline(0, c=GREY, lw=0.8)
        axes.set(xlim=(-reach, reach), ylim=(len(names) - 0.4, -0.6), yticks=[], xlabel="Loading")
        axes.set_title(_direction(k, shares[k]), size="medium")
        axes.xaxis.set_major_locator(MaxNLocator(3, symmetric=True))
    panels[0].set_yticks(places, names, **PLAIN)
    return figure


def task_map(model: MetaEstimator) -> Figure:
    """Plot the known tasks by how they depart from the mean along the top two directions.

    With three classes or more, a task has a point for each. Of over 2,000 points, a sample is
    drawn. The outermost are always drawn, and named.
    """
    facts.check_model(model)
    figure, (axes,) = new_figure(4.4, grid="both")
    shares, vectors = facts.leading(model.representation_, 2)
    by_head, keys = facts.positions(model, vectors)
    points = by_head.reshape(-1, len(shares))
    drawn, outermost = facts.sample(points)
    heads, tasks = np.divmod(np.arange(len(points)), len(keys))
    x, y = points[:, 0], points[:, 1] if len(shares) == 2 else tasks + 1
    look: dict[str, Any] = {"s": 22 if len(drawn) < 500 else 9, "alpha": 0.6, "linewidths": 0}
    if 1 < len(by_head) <= len(COLOURS):
        for head, colour in enumerate(COLOURS[: len(by_head)]):
            own = drawn[heads[drawn] == head]
            axes.scatter(x[own], y[own], color=colour, label="class", **look)
        # Users' names go in afterwards, since a legend drops any that starts with an underscore.
        for text, name in zip(
            legend_of(figure, markerscale=2).get_texts(), model.classes_, strict=True
        ):
            text.set(text=facts.label(name, 14), **PLAIN)
    else:
        axes.scatter(x[drawn], y[drawn], color=BLUE, **look)
    for k in outermost:
        inward = -1 if x[k] > (x.min() + x.max()) / 2 else 1
        name, side = facts.task_name(model, keys[tasks[k]]), "left" if inward > 0 else "right"
        offset: dict[str, Any] = {"xytext": (3 * inward, 4), "textcoords": "offset points"}
        axes.annotate(name, (x[k], y[k]), ha=side, size="small", **offset, **PLAIN)
    axes.margins(0.05, 0.1)
    axes.set_xlabel(_direction(0, shares[0]))
    axes.set_ylabel(_direction(1, shares[1]) if len(shares) == 2 else "Task (B has one direction)")
    return figure


def convergence(model: MetaEstimator | Optimum | Learned | Regret) -> Figure:
    """Plot the certificate's bounds, and their gap, against passes over the tasks.

    For a `Learned` it plots the mean loss suffered, and for a `Regret` the regret, against tasks.
    """
    if isinstance(model, Optimum):
        return _bounds(model, None)
    if isinstance(model, Learned | Regret):
        figure, (axes,) = new_figure(3.2)
        axes.plot(*zip(*model.history, strict=True), ".-", c=BLUE, ms=3, lw=1)
        axes.set(xlabel="Tasks seen", ylabel="Regret" if isinstance(model, Regret) else "Mean loss")
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        return figure
    model = subjects.fitted(model, "or what optimize, learn or regret returns")
    if not (optimum := model.optimum_):
        raise InputError(
            "The B of this model has no certificate, so there are no bounds to plot. "
            "Fit it with refine=False, and plot it before any partial_fit."
        )
    return _bounds(optimum, model.tol)


def _bounds(optimum: Optimum, tol: float | None) -> Figure:
    figure, (bounds, gap) = new_figure(3.2, 2)
    passes, found = zip(*optimum.history, strict=True)
    upper, lower, gaps = np.array([(c.upper, c.lower, c.gap) for c in found]).T
    bounds.plot(passes, upper, "o-", c=BLUE, ms=4, label="Upper bound")
    # No loss is negative, so 0 is a bound too, and the first ones can be far below it.
    bounds.plot(passes, np.maximum(lower, 0), "s-", c=RED, ms=4, label="Lower bound")
    bounds.set_ylabel("Objective")
    bounds.ticklabel_format(axis="y", useOffset=False)
    gap.semilogy(passes, np.clip(gaps, 1e-16, 1), "o-", c=COLOURS[2], ms=4, label="Gap")
    if tol is not None:
        gap.axhline(tol, c=GREY, ls="--", lw=1, label="Tolerance")
    gap.set_ylabel("Relative gap")
    for axes in (bounds, gap):
        axes.set(xlabel="Passes over the tasks", xlim=(0, 1.05 * passes[-1] + 1))
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    legend_of(figure)
    return figure


def _direction(k: int, share: float) -> str:
    return f"Direction {k + 1} ({share:.{int(share < 0.1)}%})"
