"""One canonical text for a value, whether it comes typed from Python or as text from a CSV.

Text is respelled only where it is how pandas or Polars write a typed value, so "7.0" is "7",
while "007", "1.10" and "1e5" stay themselves.
"""

import re
import unicodedata
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Literal

import numpy as np

Quantity = Literal["number", "date", "duration"]
QUANTITIES: tuple[Quantity, ...] = ("number", "date", "duration")
MAX_LEVELS = 10_000

_CLOCK = r"\d\d:\d\d:\d\d(?:\.\d+)?"
_WRITTEN = re.compile(
    # Older Polars writes no plus sign, from 1e16 up; past the size of an id that may be hex.
    r"(?P<float>-?\d(?:\.\d+)?e(?:[+-]\d{1,3}|1[6-9]|20))"
    r"|(?P<whole>-?(?:0|[1-9]\d*))\.0"
    r"|(?P<boolean>True|TRUE|False|FALSE)"
    r"|(?P<moment>\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:?\d\d)?)"
    rf"|(?P<clock>(?:-?\d+ days \+?)?{_CLOCK})",
    re.ASCII,
)
# How None, the NaNs and the missing values of NumPy and pandas print.
_MISSING = frozenset({"None", "nan", "NaN", "NaT", "<NA>"})
_DAY = timedelta(days=1)


def spell(value: object) -> str:
    """The canonical text of a value, which is "" if the value is missing or blank."""
    if isinstance(value, str):
        # An accent may be typed as one character or as two.
        return _respell(unicodedata.normalize("NFC", value.strip()))
    # Python refuses to print an integer of thousands of digits, but not a Decimal.
    text = str(Decimal(value) if type(value) is int and value.bit_length() > 64 else value)
    if text in _MISSING:
        return ""
    if isinstance(value, float | np.floating):
        return np.format_float_positional(value, trim="-") if value else "0"
    if isinstance(value, Decimal):
        text = f"{value:f}"
    elif isinstance(value, np.timedelta64):
        return spell(value.astype("timedelta64[us]").item())
    elif isinstance(value, timedelta):
        clock = (datetime.min + value % _DAY).time()
        text = f"{value.days} days {clock}"
    elif isinstance(value, tuple | list):
        text = str(tuple(part.item() if isinstance(part, np.generic) else part for part in value))
    return _respell(text)


def _respell(text: str) -> str:
    written = _WRITTEN.fullmatch(text)
    if written is None:
        return text
    match written.lastgroup:
        case "float":
            # Such text beyond the range of a float was not written from one.
            return spell(float(text)) if 0 < abs(float(text)) < np.inf else text
        case "whole":
            return "0" if text == "-0.0" else written["whole"]
        case "boolean":
            return text.lower()
        case "moment":
            return _moment(text)
        case _:
            return _trim(text.replace("+", ""))


def _moment(text: str) -> str:
    """An ISO 8601 time in UTC, with no zone."""
    try:
        moment = datetime.fromisoformat(text)
        if moment.tzinfo:
            moment = moment.astimezone(UTC).replace(tzinfo=None)
    except (ValueError, OverflowError):
        return text
    # The fraction comes from the text because datetime drops nanoseconds.
    fraction = "".join(re.findall(r"\.\d+", text))
    return _trim(moment.isoformat(" ", "seconds") + fraction)


def _trim(text: str) -> str:
    """Drop a fraction's trailing zeros, and a midnight that follows a day."""
    if "." in text:
        text = text.rstrip("0").removesuffix(".")
    return text.removesuffix(" 00:00:00")
