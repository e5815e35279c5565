"""The `lrl` command. Each command imports what it needs when it runs, so that help is quick."""

import atexit
import gc
import io
import signal
import sys
from typing import Annotated

import typer

import lrl
from lrl.cli import adapt, coefficients, demo, evaluate, fit, forecast, plugins, predict, summary
from lrl.cli.running import command

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for function in (
    fit.fit,
    adapt.adapt,
    adapt.update,
    predict.predict,
    forecast.forecast,
    summary.summary,
    coefficients.coefficients,
    evaluate.evaluate,
    evaluate.report,
    demo.demo,
    demo.sample,
    plugins.plugins,
):
    app.command()(command(function))


def _show_version(asked: bool) -> None:
    if asked:
        print(f"lrl {lrl.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Learn from many small tasks, so that a new task needs only a few examples."""


def main() -> None:
    """Run the command line."""
    # An exception, unlike the default, lets temporary files be removed on the way out.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    # Imports make many objects that live on, and looking for garbage among them takes a
    # quarter of a short command's time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # Data is written as UTF-8, so a redirected stream gets its tables and messages in that too.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and not stream.isatty():
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    # On Windows, typer would expand the * of `--missing *`. Only names of tables are expanded.
    app(prog_name="lrl", windows_expand_args=False)
