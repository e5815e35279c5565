"""What a user can say about how a file is written, and the limits on any file."""

from pathlib import Path

import attrs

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
