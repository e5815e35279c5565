"""`lrl evaluate` and `lrl report`."""

import os
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import lrl
from lrl.cli.options import AsJson, FileOptions, Method, Roles, expanded
from lrl.cli.terminal import check_output, emit, emit_json, inert, metered, say, show

if TYPE_CHECKING:
    from lrl.cli.inputs import Model

Inputs = Annotated[
    list[str],
    typer.Argument(
        metavar="[MODEL] TABLE...",
        callback=expanded,
        help="A model and its table, or a table with --task and --target.",
    ),
]
Shots = Annotated[
    list[int] | None,
    typer.Option("--shots", metavar="N", min=0, help="Labelled rows a new task gets. Repeatable."),
]


def _evaluated(
    paths: list[str],
    roles: Roles,
    method: Method,
    file: FileOptions,
    shots: list[int] | None,
    *,
    fit: bool,
) -> tuple["Model", "lrl.Evaluation"]:
    """The model, from its file or else new, and how its settings do on held-out tasks."""
    from sklearn.base import clone

    from lrl.cli import inputs, telling

    with metered() as meter, ExitStack() as stack:
        if (roles.task or len(paths) == 1) and not paths[0].endswith(".lrl"):
            reading = inputs.for_new_model(paths, roles, method, file, meter)
            model, data = stack.enter_context(reading)
            telling.show_columns(data, model.time)
            inputs.tell_unused(method)
            X, y, weights = stack.enter_context(data.loaded())
            varying, time, meaning = model.varying, model.time, model.weights
            if fit:
                model.fit(X, y, weights, progress=meter)
        else:
            usable = Roles(target=roles.target, weight=roles.weight), Method(seed=method.seed)
            if (roles, method) != usable:
                raise typer.BadParameter(
                    "a model file settles the columns and the method. To choose others, "
                    "leave the model out and give --task and --target."
                )
            if len(paths) == 1:
                raise typer.BadParameter("give the table after the model.")
            model = inputs.load(paths[0])
            reader = model._fitted.reader
            data = stack.enter_context(
                inputs.for_fitted_model(model._fitted, model.notes_, paths[1:], roles, file, meter)
            )
            X, y, weights = stack.enter_context(data.loaded())
            varying = None if model.varying is None else inputs.column_names(model, model.varying)
            time = str(reader.clock.column.name) if reader.clock else None
            meaning = model.weights if reader.weighting.mean == 1 else reader.weighting.meaning
        estimator = clone(model).set_params(
            **inputs.arguments(data), varying=varying, time=time, weights=meaning
        )
        return model, lrl.evaluate(
            estimator, X, y, sample_weight=weights, shots=shots, seed=method.seed, progress=meter
        )


def _as_json(evaluation: "lrl.Evaluation") -> dict[str, object]:
    def scores(found: Any) -> dict[str, object]:
        return {
            "tasks": int(found.n_tasks),
            "error": {name: errors.tolist() for name, errors in found.error.items()},
            "standard_error": {name: e.tolist() for name, e in found.standard_error.items()},
            "coverage": None if found.coverage is None else found.coverage.tolist(),
        }

    def forecasts(found: Any) -> dict[str, object]:
        return {
            "horizons": found.horizons,
            "unit": found.unit,
            **scores(found),
            "overall": found.overall,
            "cuts": found.cuts,
            "by_cut": {name: errors.tolist() for name, errors in found.by_cut.items()},
            "is_staggered": found.is_staggered,
        }

    return {
        "metric": evaluation.metric,
        "shots": list(map(int, evaluation.shots)),
        **scores(evaluation),
        "forecasts": evaluation.forecasts and forecasts(evaluation.forecasts),
        "helps": bool(evaluation.helps),
        "verdict": evaluation.verdict,
        "on_new_tasks": evaluation.on_new_tasks,
        "advice": evaluation.advice,
    }


def evaluate(
    paths: Inputs,
    roles: Roles,
    method: Method,
    file: FileOptions,
    shots: Shots = None,
    as_json: AsJson = False,
) -> None:
    """Measure whether lrl beats strong baselines, on held-out tasks or at forecasts."""
    from lrl.evaluation.results import sentences, tables

    _, evaluation = _evaluated(paths, roles, method, file, shots, fit=False)
    if as_json:
        emit_json(_as_json(evaluation))
        return
    for caption, header, rows in tables(evaluation):
        emit([inert(caption), "\n"])
        show(header, rows)
    emit(f"{inert(sentence)}\n" for sentence in sentences(evaluation))


def report(
    paths: Inputs,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="PAGE", help="The HTML file, or - for stdout.")
    ],
    roles: Roles,
    method: Method,
    file: FileOptions,
    shots: Shots = None,
    as_json: AsJson = False,
) -> None:
    """Write one HTML page that shows whether sharing helps, and what was learned."""
    # The page needs no backend, and matplotlib refuses to load under Jupyter's if that is absent.
    os.environ.pop("MPLBACKEND", None)
    from lrl.report import html

    if as_json and str(output) == "-":
        raise typer.BadParameter("the page and the JSON cannot both go to stdout.")
    check_output(output, paths)
    model, evaluation = _evaluated(paths, roles, method, file, shots, fit=True)
    emit([html(model, evaluation)], output)
    say(" ".join([evaluation.verdict, *evaluation.advice, f"Wrote {output}."]))
    if as_json:
        emit_json(_as_json(evaluation) | {"page": str(output)})
