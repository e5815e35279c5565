"""What a user can say about how a file is written, and the limits on any file."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import gettempdir

import attrs

from lrl.core.errors import InputError

MAX_COLUMNS = 10_000
MAX_CELL_CHARACTERS = 100_000
MAX_WORKBOOK_BYTES = 4 * 2**30  # once unpacked

MISSING = ("NA", "N/A", "#N/A", "NaN", "null")


@attrs.frozen(kw_only=True)
class Reading:
    """The reading options. None leaves a choice to what the file itself shows."""

    encoding: str = "utf-8"
    separator: str | None = None
    sheet: str | None = None
    decimal: str | None = None  # "point" or "comma"
    date_order: str | None = None  # "dmy", "mdy" or "ymd"
    missing: tuple[str, ...] = MISSING  # in any letter case; an empty cell is always missing
    scratch: Path | None = None  # the folder for temporary files
    keep_totals: bool = False
    time: str | None = None  # the column of times, whose zone or periods a typed file must keep
    # Whether a fitted model knows a column's cell by this text. It may have been fitted on a UUID's
    # bytes, or on a postcode without its zeros, and its cells must then be spelled as they were.
    knows: Callable[[str, str], bool] = lambda column, text: False


@contextmanager
def writing_scratch(folder: Path | None) -> Iterator[None]:
    """Explain a failure to write temporary files."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Temporary files cannot be written in {folder or gettempdir()} ({error}). "
            "Give --scratch a folder with room for four times the table."
        ) from None
