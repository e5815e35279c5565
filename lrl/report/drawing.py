"""The look that all plots share."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.legend import Legend

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
BLUE, RED, GREY = *COLOURS[:2], "#667085"
# Otherwise a name between two dollar signs is read as mathematics.
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}


def new_figure(
    height: float, panels: int = 1, grid: Any = "y", rows: int = 1
) -> tuple[Figure, list[Axes]]:
    figure = Figure((8, height), layout="constrained")
    for axes in figure.subplots(rows, panels, squeeze=False).flat:
        axes.spines[:].set_visible(False)
        axes.spines["bottom"].set(visible=True, color=GREY)
        axes.tick_params(which="both", color=GREY, left=False)
        axes.grid(axis=grid, color="#E4E7EC")
        axes.set_axisbelow(True)
    return figure, figure.axes


def legend_of(figure: Figure, **options: Any) -> Legend:
    return figure.legend(**{"loc": "outside upper center", "ncols": 4, "frameon": False, **options})


def mark_dates(axes: Axes, most: int) -> None:
    axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=2, maxticks=most))  # type: ignore[no-untyped-call]
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
