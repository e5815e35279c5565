"""Data to standard output, messages and progress to standard error, and users' text as text."""

import errno
import json
import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table

from lrl.core.errors import InputError
from lrl.core.files import atomic, writing_to

if TYPE_CHECKING:
    import lrl

# Controls that a terminal would obey, and the marks that reverse the direction of text.
_CONTROL = "\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff"
_LOG_SECONDS = 10

_messages = Console(stderr=True, markup=False, highlight=False, emoji=False)


def inert(text: str, also: str = "\t\n") -> str:
    """The text with its control characters spelled out."""
    return re.sub(f"[{_CONTROL}{also}]", lambda found: ascii(found[0])[1:-1], text)


def count(number: int, noun: str) -> str:
    """Such as "1 row" and "2,000 rows"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def say(message: str) -> None:
    """Write a message to standard error."""
    _messages.print(inert(message), soft_wrap=True)


def show(header: Sequence[str], rows: Iterable[Sequence[str]], *, data: bool = True) -> None:
    """Write a table: to standard output if it is the command's data."""
    table = Table(box=None, header_style="bold", pad_edge=False)
    for title in header:
        table.add_column(inert(title), overflow="fold")
    for row in rows:
        table.add_row(*map(inert, row))
    console = Console(stderr=not data, markup=False, highlight=False, emoji=False)
    console.print(table, width=None if console.is_terminal else 200, crop=False)


def emit(pieces: Iterable[str], output: Path | None = None) -> None:
    """Write data as UTF-8: to standard output, or to a file that is replaced only when whole."""
    if output is None or str(output) == "-":
        for piece in pieces:
            rest = memoryview((inert(piece, "") if sys.stdout.isatty() else piece).encode())
            # Under PYTHONUNBUFFERED, a write that meets a full disk only comes back short.
            with writing_to("the standard output"), _closed_pipes():
                while rest:
                    rest = rest[sys.stdout.buffer.write(rest) :]
                sys.stdout.buffer.flush()
    else:
        with atomic(output) as file:
            file.writelines(piece.encode() for piece in pieces)


@contextmanager
def _closed_pipes() -> Iterator[None]:
    """Windows reports a pipe whose reader has gone as an invalid argument."""
    try:
        yield
    except OSError as error:
        if error.errno == errno.EINVAL and sys.platform == "win32":
            raise BrokenPipeError from None
        raise


def emit_json(value: object) -> None:
    """Write one JSON value to standard output."""
    emit([json.dumps(value, indent=2, allow_nan=False), "\n"])


def check_output(output: Path | None, inputs: Iterable[str]) -> None:
    """Refuse, before any long work, an output that cannot be written or would replace an input."""
    if output is None or str(output) == "-":
        return
    if output.is_dir() or not output.parent.is_dir():
        raise InputError(f"Cannot write {output}. Name a file in a folder that exists.")
    try:
        if output.is_file() or not output.exists():
            tempfile.TemporaryFile(dir=output.resolve().parent).close()
    except OSError as error:
        problem = f"Cannot write in the folder of {output} ({error.strerror})"
        raise InputError(f"{problem}. Name a file in another folder.") from None
    if output.is_file() and any(Path(name).exists() and output.samefile(name) for name in inputs):
        raise InputError(f"{output} is an input too, and would be lost. Give -o another name.")


class Meter:
    """Shows the current stage: as a bar on a terminal, and as an occasional line in a log."""

    def __init__(self, bar: Progress) -> None:
        self._bar, self._stage = bar, ""
        self._logged = time.monotonic()

    def __call__(self, event: "lrl.Progress") -> None:
        self.update(event.stage, event.done, event.total, event.text)

    def rows(self, stage: str, total: int | None = None) -> Callable[[int], None]:
        """A callback for a stage that is measured in rows."""
        self.update(stage, 0, total, "")
        return lambda done: self.update(stage, done, total, count(done, "row"))

    def update(self, stage: str, done: int, total: int | None, text: str) -> None:
        """Show how far a stage has come."""
        if stage != self._stage:
            for task in self._bar.task_ids:
                self._bar.remove_task(task)
            self._stage = stage
            self._bar.add_task(stage, total=total, text=text)
        self._bar.update(self._bar.task_ids[0], completed=done, total=total, text=text)
        if self._bar.disable and time.monotonic() > self._logged + _LOG_SECONDS:
            self._logged = time.monotonic()
            say(
                " ".join(
                    filter(None, [f"{stage}...", f"{done / total:.0%}" if total else "", text])
                )
            )


@contextmanager
def metered(*, visible: bool = True) -> Iterator[Meter]:
    """A meter that leaves nothing on the terminal once the block ends."""
    columns = (
        "{task.description}",
        BarColumn(),
        TextColumn("{task.fields[text]}"),
        TimeElapsedColumn(),
    )
    bar = Progress(
        *columns,
        console=_messages,
        transient=True,
        redirect_stdout=False,
        disable=not (visible and _messages.is_terminal),
    )
    with bar if not bar.disable else nullcontext():
        yield Meter(bar)
