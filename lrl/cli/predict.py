"""`lrl predict`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

import lrl
from lrl.cli.options import FileOptions, ModelFile, Tables, table_separator
from lrl.cli.terminal import check_output, count, emit, emit_json, metered, say


def predict(
    model_file: ModelFile,
    tables: Tables,
    file: FileOptions,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="A .csv or .tsv file. Default: stdout."
        ),
    ] = None,
    probabilities: Annotated[
        bool, typer.Option("--probabilities", help="Add a column for each class.")
    ] = False,
    interval: Annotated[
        float | None, typer.Option(metavar="LEVEL", help="Add an interval, such as 0.9 for 90%.")
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Write JSON to stdout: the rows, or with -o a summary.")
    ] = False,
) -> None:
    """Write the table's rows, in their order, with a column of predictions."""
    from lrl.cli.inputs import for_fitted_model
    from lrl.cli.predictions import Predictions
    from lrl.files import writing

    output = None if str(output) == "-" else output
    separator = table_separator(output)
    if interval is not None and not 0 < interval < 1:
        raise typer.BadParameter(
            "give a level between 0 and 1, such as 0.9.", param_hint="--interval"
        )
    check_output(output, [str(model_file), *tables])
    model = lrl.load(model_file)
    predictions = Predictions(model, probabilities, interval)
    # A bar would be drawn over rows that go to the same terminal.
    with (
        metered(visible=bool(output) or not sys.stdout.isatty()) as meter,
        for_fitted_model(model, tables, None, file, meter) as data,
    ):
        names = predictions.header(data.table.names)
        frames = predictions.frames(data, meter.rows("predicting", data.table.n_rows))
        if as_json and not output:
            emit(writing.as_json(names, frames))
        else:
            emit(writing.as_csv(names, frames, separator), output)
    if predictions.n_unknown:
        say(
            f"The model does not know the task of {count(predictions.n_unknown, 'row')}, and used "
            "the mean of all tasks. `lrl adapt` teaches it new tasks."
        )
    if output:
        say(f"Wrote {output}.")
    if output and as_json:
        emit_json(
            {
                "rows": data.table.n_rows,
                "rows_of_unknown_tasks": predictions.n_unknown,
                "unseen_levels": {f.name: f.n_unseen for f in data.features if f.n_unseen},
                "output": str(output),
            }
        )
