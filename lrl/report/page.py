"""The report as one HTML page, which loads nothing and runs nothing."""

import base64
import io
import warnings

import attrs
import jinja2
import matplotlib.style
import numpy as np
from matplotlib.figure import Figure

from lrl.core.results import Status
from lrl.evaluation import Evaluation
from lrl.evaluation.trial import parts
from lrl.evaluation.verdict import distance
from lrl.models.base import MetaEstimator
from lrl.report import facts, plots, series

# Text stays text, so that the browser finds a font for any script. The salt fixes the SVG's ids.
_SVG = {"svg.fonttype": "none", "svg.hashsalt": "lrl"}


def html(model: MetaEstimator, evaluation: Evaluation) -> str:
    """Return a self-contained page on whether lrl beats the baselines, and on what was learned.

    Args:
        model: A fitted `MetaRegressor` or `MetaClassifier`, or a `Pipeline` that ends in one.
        evaluation: What `lrl.evaluate` returned for the same table.
    """
    model = parts(model)[1]
    facts.check_model(model)
    facts.check_evaluation(evaluation)
    optimum, summary = model.optimum_, model.summary()
    with matplotlib.style.context(["default", _SVG]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"Glyph \d+ .* missing from|Matplotlib currently does")
        of_model = (plots.spectrum, plots.directions, plots.task_map)
        images = {plot.__name__: _embedded(plot(model)) for plot in of_model}
        # If the first certificate was within the tolerance, there is no curve to draw.
        if optimum and len(optimum.history) > 1:
            images["convergence"] = _embedded(plots.convergence(model))
        if model._fitted.model.trees:
            images["curves"] = _embedded(plots.curves(model))
        images["few_shot"] = _embedded(plots.few_shot(attrs.evolve(evaluation, forecasts=None)))
        if evaluation.forecasts and evaluation.forecasts.series:
            images["forecasts"] = _embedded(series.forecasts(evaluation))
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("lrl.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters |= {
        "label": facts.label,
        "count": _count,
        "digits": _digits,
        "distance": distance,
    }
    shares = facts.eigenvalues(model.representation_)
    return environment.get_template("page.html").render(
        model=model,
        evaluation=evaluation,
        images=images,
        facts=facts,
        clock=model._fitted.reader.clock,
        scale=facts.scale(model),
        effects=facts.effects(model, summary),
        components=facts.components(model, summary),
        log_likelihood=summary.log_likelihood,
        task=model._fitted.reader.task,
        heads=model._fitted.reader.target.n_responses,
        shares=shares,
        needed=int(np.searchsorted(np.cumsum(shares), 0.9)) + 1,
        optimum=optimum,
        converged=optimum and optimum.status is Status.CONVERGED,
    )


def _embedded(figure: Figure) -> str:
    file = io.BytesIO()
    figure.savefig(file, format="svg", metadata=dict.fromkeys(("Creator", "Date")))
    return "data:image/svg+xml;base64," + base64.b64encode(file.getvalue()).decode()


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _digits(number: float, digits: int) -> str:
    return f"{float(f'{number:.{digits}g}'):,.12g}"
