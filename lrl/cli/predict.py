"""`lrl predict`."""

import sys
from typing import Annotated

import typer

from lrl.cli.options import (
    AsRows,
    FileOptions,
    Interval,
    ModelFile,
    Quantiles,
    TableOutput,
    Tables,
    TotalBy,
    level,
    table_separator,
)
from lrl.cli.terminal import check_output, count, emit, emit_json, metered, say


def predict(
    model_file: ModelFile,
    tables: Tables,
    file: FileOptions,
    output: TableOutput = None,
    probabilities: Annotated[
        bool, typer.Option("--probabilities", help="Add a column for each class.")
    ] = False,
    interval: Interval = None,
    quantiles: Quantiles = None,
    total_by: TotalBy = None,
    as_json: AsRows = False,
) -> None:
    """Write the table's rows, in their order, with a column of predictions; or their totals."""
    from lrl.cli.inputs import for_fitted_model
    from lrl.cli.predictions import Predictions
    from lrl.files import writing
    from lrl.storage.formats import load_fitted

    output = None if str(output) == "-" else output
    separator = table_separator(output)
    check_output(output, [str(model_file), *tables])
    # No estimator is built, since importing scikit-learn takes longer than all the rest.
    fitted, notes = load_fitted(model_file)
    predictions = Predictions(
        fitted,
        probabilities,
        level(interval, quantiles, total_by, fitted.model.predictor.family.smooth),
        quantiles or (),
        total_by,
    )
    # A bar would be drawn over rows that go to the same terminal.
    with (
        metered(visible=bool(output) or not sys.stdout.isatty()) as meter,
        for_fitted_model(fitted, notes, tables, None, file, meter) as data,
    ):
        if total_by:
            names, found = predictions.totals(data)
            frames = iter([found])
        else:
            names = predictions.header([data.table.names[p] for p in data.shown])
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
