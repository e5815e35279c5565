"""`lrl forecast`."""

from typing import TYPE_CHECKING, Annotated

import typer

from lrl.cli.options import (
    AsRows,
    Interval,
    ModelFile,
    Quantiles,
    TableOutput,
    TotalBy,
    level,
    table_separator,
)
from lrl.cli.terminal import check_output, count, emit, emit_json, say

if TYPE_CHECKING:
    import polars as pl

_WRITTEN_ROWS = 100_000


def forecast(
    model_file: ModelFile,
    periods: Annotated[
        int, typer.Argument(metavar="PERIODS", min=1, help="The steps after each task's last row.")
    ],
    output: TableOutput = None,
    interval: Interval = None,
    quantiles: Quantiles = None,
    total_by: TotalBy = None,
    as_json: AsRows = False,
) -> None:
    """Write the next periods of every task, from a model that was fitted with --time."""
    import attrs

    from lrl.core.errors import InputError
    from lrl.files import writing
    from lrl.files.header import fold
    from lrl.fitted import forecasting
    from lrl.storage.formats import load_fitted
    from lrl.training.passes import threads

    output = None if str(output) == "-" else output
    separator = table_separator(output)
    check_output(output, [str(model_file)])
    fitted = load_fitted(model_file)[0]
    fitted = attrs.evolve(fitted, reader=attrs.evolve(fitted.reader, backend="polars"))
    family, reader = fitted.model.predictor.family, fitted.reader
    if interval and family.classifies and not total_by:
        raise InputError("The model predicts classes, which have no interval. Drop --interval.")
    names = {"none": ""} | {fold(str(name)): str(name) for name in reader.encoder.inputs}
    by = total_by and list(filter(None, (names.get(fold(name), name) for name in total_by)))
    asked = level(interval, quantiles, total_by, family.smooth), quantiles or (), by
    with threads(1):
        table = forecasting.forecast(fitted, "the model", periods, *asked)
    time = reader.clock and f"{'x' * (not reader.encoder.named)}{reader.clock.column.name}"
    # Classes may be dates too.
    table = table.with_columns(
        _written(c) for c in table if c.name == time or c.dtype.is_temporal()
    )
    if as_json and not output:
        emit(writing.as_json(table.columns, table.iter_slices(_WRITTEN_ROWS)))
    else:
        emit(writing.as_csv(table.columns, table.iter_slices(_WRITTEN_ROWS), separator), output)
    if output:
        say(f"Wrote {count(table.height, 'row')} to {output}.")
    if output and as_json:
        emit_json({"rows": table.height, "tasks": fitted.effects.count, "output": str(output)})


def _written(times: "pl.Series") -> "pl.Series":
    """Times as the commands read them: whole numbers with no point, and days with no midnight."""
    import polars as pl

    from lrl.tables.spelling import spell

    if times.dtype.is_numeric():
        return times.cast(pl.Int64) if ((times % 1 == 0) & (times.abs() < 2**53)).all() else times
    distinct = times.unique()
    moments = distinct.to_list()
    if isinstance(times.dtype, pl.Datetime) and (
        times.dtype.time_zone or (distinct != distinct.dt.truncate("1d")).any()
    ):
        texts = [moment.isoformat() for moment in moments]
    else:
        texts = list(map(spell, moments))
    return times.replace_strict(distinct, texts, return_dtype=pl.String)
