"""One HTML page about a fitted model, and plots of models and results as matplotlib figures."""

from lrl.report.page import html
from lrl.report.plots import convergence, curves, directions, few_shot, spectrum, task_map
from lrl.report.series import forecasts

__all__ = [
    "convergence",
    "curves",
    "directions",
    "few_shot",
    "forecasts",
    "html",
    "spectrum",
    "task_map",
]
