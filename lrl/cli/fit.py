"""`lrl fit`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from lrl.cli.options import AsJson, FileOptions, Method, Roles, Tables, option
from lrl.cli.terminal import check_output, emit_json, metered, say

Output = Annotated[
    Path, typer.Option("--output", "-o", metavar="MODEL", help="The model file to write.")
]


@dataclass
class Scale:
    """How a table too large for memory is fitted."""

    stream: Annotated[
        bool, option("Large tables", "--stream", None, "Group on disk and learn online.")
    ] = False
    checkpoint: Annotated[
        Path | None,
        option("Large tables", "--checkpoint", "FILE", "Of a stream. Default: MODEL.checkpoint."),
    ] = None
    checkpoint_every: Annotated[
        float, option("Large tables", "--checkpoint-every", "SECONDS", "How often.", min=0)
    ] = 60
    scheduler: Annotated[
        str | None, option("Large tables", "--scheduler", "ADDRESS", "Fit on this Dask cluster.")
    ] = None
    chunk_rows: Annotated[
        int | None,
        option("Large tables", "--chunk-rows", "N", "Rows tuned on, or held at once.", min=1),
    ] = None

    def __post_init__(self) -> None:
        if self.stream and self.scheduler:
            raise typer.BadParameter("choose --stream or --scheduler, not both.")
        if self.checkpoint and not self.stream:
            raise typer.BadParameter("--checkpoint needs --stream.")


def check_model_output(output: Path, tables: list[str]) -> None:
    if str(output) == "-":
        raise typer.BadParameter("a model needs the name of a file.", param_hint="--output")
    check_output(output, tables)


def fit(
    tables: Tables,
    output: Output,
    roles: Roles,
    method: Method,
    file: FileOptions,
    scale: Scale,
    as_json: AsJson = False,
) -> None:
    """Fit a model to a table of many tasks."""
    from lrl.cli import inputs, large, telling
    from lrl.files.grouping import grouped

    check_model_output(output, tables)
    checkpoint = scale.checkpoint or Path(f"{output}.checkpoint")
    if scale.stream:
        check_model_output(checkpoint, tables)
        if checkpoint.resolve() == output.resolve():
            raise typer.BadParameter("it would replace the model.", param_hint="--checkpoint")
    if scale.scheduler and not file.scratch:
        file.scratch = output.parent  # workers on other machines have their own temporary folders
    with (
        large.connected(scale.scheduler) as client,
        metered() as meter,
        inputs.for_new_model(tables, roles, method, file, meter) as (model, data),
    ):
        telling.show_columns(data, model.time)
        if not scale.stream:
            inputs.tell_unused(method)
        if scale.stream or client:
            progress = meter.rows("grouping", data.table.n_rows)
            kept = checkpoint if scale.stream else None
            # The table has been checked for totals in its own order, which its parts do not have.
            model.keep_totals = True
            data = data.with_spellings()
            model.types = inputs.arguments(data)["types"]
            with grouped(data, method.seed, scale.chunk_rows, progress, kept) as groups:
                sample = groups.parts[0].n_rows
                if client:
                    parts = groups.parts
                    model.fit_partitions(
                        *parts[0](), partitions=parts, client=client, progress=meter
                    )
                else:
                    model = large.stream(model, groups, checkpoint, scale.checkpoint_every, meter)
            model.keep_totals = file.keep_totals
        else:
            sample = data.table.n_rows
            with data.loaded() as rows:
                model.fit(*rows, progress=meter)
        inputs.save(model, output, data)
    if scale.stream:
        checkpoint.unlink(missing_ok=True)
    result = telling.result(model, data)
    telling.show_result(result)
    if method.trees:
        telling.show_tree_sample(sample, data.table.n_rows)
    say(f"Wrote {output}.")
    if as_json:
        emit_json(result | {"model": str(output)})
