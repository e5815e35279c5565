"""What every command shares: groups of options, and errors as a sentence and an exit code."""

import dataclasses
import functools
import inspect
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import typer

from lrl.cli.terminal import say
from lrl.core.errors import LrlError


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Make a function a command. A parameter that is a dataclass stands for that class's fields."""
    groups: dict[str, Any] = {}
    parameters: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(function).parameters.items():
        if dataclasses.is_dataclass(group := parameter.annotation) and callable(group):
            groups[name] = group
            parameters += inspect.signature(group).parameters.values()
        else:
            parameters.append(parameter)

    def run(**values: Any) -> None:
        with _plain_errors():
            for name, group in groups.items():
                values[name] = group(
                    **{f.name: values.pop(f.name) for f in dataclasses.fields(group)}
                )
            function(**values)

    run.__name__, run.__doc__ = function.__name__, function.__doc__
    run.__annotations__ = {p.name: p.annotation for p in parameters}
    keywords = [p.replace(kind=p.KEYWORD_ONLY) for p in parameters]
    run.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    return run


@contextmanager
def _plain_errors() -> Iterator[None]:
    with warnings.catch_warnings():
        # A command may fit many times, and each fit would give the same notice.
        once = functools.cache(say)
        warnings.showwarning = lambda message, *_, **__: once(f"Warning: {message}")
        # A command says this in its own words, and not of a stream.
        warnings.filterwarnings("ignore", "(learner|oracle)=.* nothing in fit")
        try:
            yield
        except BrokenPipeError:
            # The reader, such as `head`, has had enough. Python would flush once more at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise typer.Exit(141) from None
        except KeyboardInterrupt:
            say("Interrupted.")
            raise typer.Exit(130) from None
        except MemoryError:
            say("Error: out of memory. `lrl fit` needs less with --stream or --rank.")
            raise typer.Exit(1) from None
        except (LrlError, OSError) as error:
            # A system error's number tells a reader nothing that its words do not.
            say("Error: " + re.sub(r"^\[Errno \d+\] ", "", str(error)))
            raise typer.Exit(1) from None
