"""The `lrl` command. Each command imports what it needs when it runs, so that help is quick."""

import atexit
import gc
import signal
import sys

import typer

from lrl.cli import adapt, coefficients, demo, evaluate, fit, plugins, predict
from lrl.cli.running import command

app = typer.Typer(
    help="Learn from many small tasks, so that a new task needs only a few examples.",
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
    coefficients.coefficients,
    evaluate.evaluate,
    evaluate.report,
    demo.demo,
    demo.sample,
    plugins.plugins,
):
    app.command()(command(function))


def main() -> None:
    """Run the command line."""
    # An exception, unlike the default, lets temporary files be removed on the way out.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    # Imports make many objects that live on, and looking for garbage among them takes a
    # quarter of a short command's time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    app(prog_name="lrl")
