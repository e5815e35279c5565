"""`lrl summary`."""

import math
from typing import Annotated, Any

import typer

from lrl.cli.options import AsJson, ModelFile, check_level
from lrl.cli.terminal import emit, emit_json, inert


def summary(
    model_file: ModelFile,
    interval: Annotated[
        float,
        typer.Option(metavar="LEVEL", callback=check_level, help="Of the effects' intervals."),
    ] = 0.9,
    as_json: AsJson = False,
) -> None:
    """Show the shared effects with their standard errors, and the variance components."""
    from lrl.cli.inputs import load

    found = load(model_file).summary(interval)
    if as_json:
        emit_json(_plain(found))
    else:
        emit(f"{inert(line)}\n" for line in str(found).splitlines())


def _plain(found: Any) -> dict[str, Any]:
    tables = ("effects", "deviations", "correlations", "outliers")
    records = {name: _records(getattr(found, name)) for name in tables}
    return records | {
        "log_likelihood": found.log_likelihood,
        "zeros": found.zeros and _plain(found.zeros),
    }


def _records(table: Any) -> list[dict[str, Any]]:
    """The rows of a frame of any library, with null for a number that is not known."""
    from lrl.fitted.results import records

    def plain(value: Any) -> Any:
        if isinstance(value, float):
            return value if math.isfinite(value) else None
        return value if isinstance(value, int) else str(value)

    return [dict(zip(table.columns, map(plain, row), strict=True)) for row in records(table)]
