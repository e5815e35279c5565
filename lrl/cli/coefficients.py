"""`lrl coefficients`."""

from pathlib import Path
from typing import Annotated

import typer

from lrl.cli.options import AsJson, Interval, ModelFile, table_separator
from lrl.cli.terminal import check_output, emit, say
from lrl.core.errors import InputError


def coefficients(
    model_file: ModelFile,
    factor: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="List this factor's levels instead.")
    ] = None,
    shared: Annotated[
        bool, typer.Option("--shared", help="List the effects that tasks share instead.")
    ] = False,
    interval: Interval = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="A .csv or .tsv file. Default: stdout."
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write each task's coefficients, the shared ones, or the effects of a factor's levels."""
    import polars as pl

    from lrl.cli.inputs import load
    from lrl.files import writing
    from lrl.files.header import fold, listing, quote
    from lrl.tables.levels import factor_columns

    output = None if str(output) == "-" else output
    if as_json and output:
        raise typer.BadParameter("--json writes to stdout, so leave out --output.")
    if factor and (shared or interval):
        raise typer.BadParameter(
            "--factor lists standard errors, so leave out --shared and --interval."
        )
    separator = table_separator(output)
    check_output(output, [str(model_file)])
    model = load(model_file)
    if factor is None:
        table = (model.mean_coefficients if shared else model.coefficients)(interval)
        if any(stage.rounds for stage in model.choice_.trees):
            say(
                "The tree columns depend on all the others, and carry most of their effects. "
                "`lrl report` draws each whole effect."
            )
    else:
        names = list(model.factor_deviations_)
        if fold(factor) not in (known := list(map(fold, names))):
            remedy = f"It has {listing(names)}." if names else "Fit it again with --factor."
            raise InputError(f"The model has no factor {quote(factor)}. {remedy}")
        table = model.factor_effects(factor_columns(model.factors)[known.index(fold(factor))])
    # The frame is of the library that the model was fitted from.
    rows = pl.DataFrame({name: table[name].to_list() for name in table.columns}, strict=False)
    if as_json:
        emit(writing.as_json(rows.columns, [rows]))
    else:
        emit(writing.as_csv(rows.columns, [rows], separator), output)
    if output:
        say(f"Wrote {output}.")
