"""`lrl adapt` and `lrl update`, which give a fitted model further rows."""

from functools import cache, partial
from pathlib import Path
from typing import Annotated

import typer

import lrl
from lrl.cli.fit import Output, check_model_output
from lrl.cli.options import AsJson, FileOptions, ModelFile, Roles, Tables
from lrl.cli.terminal import count, emit_json, metered, say
from lrl.core.files import exclusive

Renamed = Annotated[str | None, typer.Option(metavar="COLUMN", help="If renamed.")]


def adapt(
    model_file: ModelFile,
    tables: Tables,
    output: Output,
    file: FileOptions,
    target: Renamed = None,
    weight: Renamed = None,
    as_json: AsJson = False,
) -> None:
    """Teach a model new tasks from a few labelled rows. Known tasks' old rows are replaced."""
    _teach(model_file, tables, output, file, Roles(target=target, weight=weight), as_json, False)


def update(
    model_file: ModelFile,
    tables: Tables,
    output: Output,
    file: FileOptions,
    target: Renamed = None,
    weight: Renamed = None,
    as_json: AsJson = False,
) -> None:
    """Add labelled rows to known or new tasks. Their earlier rows go on counting."""
    _teach(model_file, tables, output, file, Roles(target=target, weight=weight), as_json, True)


def _teach(
    model_file: Path,
    tables: list[str],
    output: Path,
    file: FileOptions,
    roles: Roles,
    as_json: bool,
    adds: bool,
) -> None:
    from lrl.cli import inputs, telling

    check_model_output(output, tables)
    waiting = cache(partial(say, f"Waiting for another command to finish writing {output}."))
    # The output is often the model itself, which must not change between reading and writing it.
    with exclusive(output, waiting):
        model = inputs.load(model_file)
        model.keep_totals = file.keep_totals = model.keep_totals or file.keep_totals
        with (
            metered() as meter,
            inputs.for_fitted_model(
                model._fitted, model.notes_, tables, roles, file, meter, model.loss
            ) as data,
            data.loaded() as (X, y, weights),
        ):
            taught = (model.update if adds else model.adapt)(X, y, weights)
            lrl.save(taught, output, model.notes_)
    assert y is not None
    counted = y.is_not_null() if weights is None else y.is_not_null() & (weights > 0)
    given = X[:, : len(data.tasks)].filter(counted).n_unique() if data.tasks else 1
    new, verb = taught.n_tasks_ - model.n_tasks_, "updated" if adds else "replaced"
    say(
        f"Learned {count(new, 'new task')} and {verb} {given - new:,} from "
        f"{count(len(y) - y.null_count(), 'row')}{telling.skipped(y.null_count())}. Wrote {output}."
    )
    if as_json:
        counts = {"rows": len(y), "rows_skipped": y.null_count(), "tasks": taught.n_tasks_}
        counts |= {"tasks_new": new, f"tasks_{verb}": given - new}
        emit_json(counts | {"columns": telling.columns(data, model.time), "model": str(output)})
