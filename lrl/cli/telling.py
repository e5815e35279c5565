"""What a command understood of its table and what the model reached, for people and for scripts."""

from typing import Any

import attrs

from lrl.cli.inputs import Model
from lrl.cli.terminal import count, say, show
from lrl.files.dataset import Dataset
from lrl.files.fields import Field
from lrl.files.header import listing, quote
from lrl.fitted.numbers import SCALES
from lrl.mixed.choice import Stage
from lrl.mixed.trees.folds import MOST_ROWS
from lrl.tables.spelling import spell


def columns(data: Dataset, time: object) -> list[dict[str, Any]]:
    """Each column's role and type, in the table's order."""
    described: dict[int, dict[str, Any]] = {
        position: {"name": name, "role": "ignored", "reason": data.ignored.get(position, "unused")}
        for position, name in enumerate(data.table.names)
    }
    for field in data.tasks:
        described[field.position] = {"name": field.name, "role": "task"}
    for field in data.id_fields:
        role = "choice set" if field in data.choice_set else "factor"
        described[field.position] = {"name": field.name, "role": role}
    roles = {data.exposure: data.exposure_role, time: "time"}
    features = [(field, roles.get(field.name, "feature")) for field in data.features]
    others = [(data.target, "target"), (data.weight, "weight")]
    for used, role in [*features, *others]:
        if used:
            described[used.position] = _column(used, role)
    return list(described.values())


def _column(field: Field, role: str) -> dict[str, Any]:
    return {
        "name": field.name,
        "role": role,
        "type": field.kind,
        "written": field.form and field.form.name,
        "levels": field.n_levels or None,
        "missing": field.n_missing,
    }


def show_columns(data: Dataset, time: object) -> None:
    """Say how the table was understood, before the long work starts."""
    written = {"comma": "decimal comma", "boolean": "true or false"}

    def details(column: dict[str, Any]) -> str:
        phrases = [
            column.get("reason") or column.get("type"),
            written.get(column.get("written", "")),
            column.get("levels") and count(column["levels"], "value"),
            column.get("missing") and f"{column['missing']:,} missing",
        ]
        return ", ".join(filter(None, phrases))

    say(f"Read {count(data.table.n_rows, 'row')}.")
    rows = ([column["name"], column["role"], details(column)] for column in columns(data, time))
    show(("column", "role", "read as"), rows, data=False)


def result(model: Model, data: Dataset) -> dict[str, Any]:
    """What a fit reached."""
    assert data.target is not None
    classes, bounds = getattr(model, "classes_", None), model.certificate_
    kind = "regression" if classes is None else "classification"
    return {
        "problem": "choice model" if data.choice_set else kind,
        "classes": None if classes is None else list(map(spell, classes)),
        "rows": data.table.n_rows,
        "rows_used": model.n_rows_,
        "rows_skipped": data.target.n_missing,
        "tasks": model.n_tasks_,
        "columns": columns(data, model.time),
        "strength": model.choice_.strength,
        "refinement": model.choice_.refinement,
        "varying": list(model.choice_.varying),
        "split": list(model.choice_.split),
        "trees": [attrs.asdict(stage) for stage in model.choice_.trees],
        "factor_deviations": model.factor_deviations_,
        "time": model.time,
        "scale": model.choice_.scale,
        "two_parts": model.choice_.two_parts,
        "outliers": len(model._fitted.outliers.rows),
        "seasons": list(model.choice_.seasons),
        "drift": model.drift_,
        "certificate": bounds and attrs.asdict(bounds) | {"gap": bounds.gap},
    }


def skipped(rows: int) -> str:
    """The clause that counts the rows with no target, if there are any."""
    return f"; {count(rows, 'row')} skipped for having no target" if rows else ""


def show_result(summary: dict[str, Any]) -> None:
    """Say what a fit reached."""
    used = count(summary["rows_used"], "row")
    tasks = count(summary["tasks"], "task")
    say(f"Fitted a {summary['problem']} on {used} in {tasks}{skipped(summary['rows_skipped'])}.")
    is_choice = summary["problem"] == "choice model"
    if is_choice:
        say(f"The chosen option is the one whose target is {quote(summary['classes'][1])}.")
    elif summary["classes"]:
        say(f"The classes are {listing(summary['classes'])}.")
    for stage in summary["trees"]:
        say(str(Stage(**stage)))
    if is_choice:
        own = listing(summary["varying"])
        say(f"Each task has its own effect of {own}." if own else "All effects are shared.")
    elif varying := summary["varying"]:
        say(f"Each task has its own intercept, and its own effect of {listing(varying)}.")
    else:
        say("Each task has its own intercept, and all other effects are shared.")
    if split := summary["split"]:
        say(f"The effect of {listing(split)} within tasks is fitted apart from that between them.")
    for name, deviation in summary["factor_deviations"].items():
        say(
            f"The effects of the factor {quote(name)} have a standard deviation of {deviation:.3g}."
        )
    if summary["two_parts"]:
        say("One model says whether the target is above 0, and another how large it is then.")
    if name := SCALES[summary["scale"]]:
        say(f"Effects add to the {name}. Predictions are in the target's own units.")
    if summary["time"]:
        _show_time(summary)
    say(f"Strength {summary['strength']:.3g}. Refinement: {summary['refinement']}.")
    if bounds := summary["certificate"]:
        trees = ", with the trees held fixed" * any(stage["rounds"] for stage in summary["trees"])
        say(
            f"Certificate of the B in use{trees}: the objective {bounds['upper']:.6g} "
            f"is within {bounds['gap']:.3%} of the optimum."
        )


def _show_time(summary: dict[str, Any]) -> None:
    seasons, drift = summary["seasons"], summary["drift"] or {}
    season = f", and a season of the {' and of the '.join(seasons)}" * bool(seasons)
    if seasons and not seasons[0].isalpha():
        season = f", and a season of length {' and '.join(seasons)}"
    say(f"Each task has a level and a damped slope in {quote(summary['time'])}{season}.")
    if step := drift.get("step"):
        on = ", on that scale" * (summary["scale"] != "plain")
        say(f"A typical level moves by about {step:.2g} a period{on}.")
    if drift.get("common_step"):
        say("All tasks also move together.")


def show_tree_sample(available: int, rows: int) -> None:
    """Say how many rows the trees could be grown on, if that is not all of them."""
    if (sample := min(available, MOST_ROWS)) < rows:
        more = " --chunk-rows sets its size." * (sample < MOST_ROWS)
        say(f"The trees were given a sample of about {sample:,} of the {count(rows, 'row')}.{more}")
