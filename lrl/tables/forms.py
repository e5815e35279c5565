"""The forms in which text writes a quantity."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

from lrl.tables.dates import ORDERS, parse_compact, parse_date, parse_duration, parse_period

# A typed number has no locale. Among text it gets this exponent, with which every form reads its
# point as a decimal point.
TYPED = "e-0"
_GAPS = " '’\u00a0\u202f\u2009"  # between thousands, whichever the decimal mark
_POINTED = re.compile(r"[-+]?(?:\d+\.\d*|\.\d+)e[-+]?\d+", re.I | re.A)


@attrs.frozen
class Form:
    """One way of writing one kind of cell, under the name that its option gives it.

    `read` gives None for text that does not fit. Labels often look like a `weak` form, as 1:10
    does, so it never overrules one that does not fit.
    """

    kind: str
    name: str
    noun: str
    read: Callable[[str], Any]
    weak: bool = False

    def parse(self, texts: Sequence[str]) -> NDArray[Any]:
        """Floats, dates or durations, for which `np.isnan` is true where a text does not fit."""
        dtype = {"number": "f8", "date": "M8[us]", "duration": "m8[us]"}[self.kind]
        return np.array(list(map(self.read, texts)), dtype)


def _numbers(decimal: str, thousands: str) -> Callable[[str], float | None]:
    gap = f"[{thousands}{_GAPS}]"
    whole = rf"(?:\d*|[1-9]\d{{0,2}}(?:{gap}\d{{2,3}})*{gap}\d{{3}})"
    digits = rf"(?=[{decimal}]?\d){whole}(?:[{decimal}]\d*)?(?:e[-+−–]?\d+)?"
    fits = re.compile(rf"[-+−–]?(?:{digits}|inf|infinity)", re.I | re.A).fullmatch
    plain = str.maketrans(f"{decimal}−–", ".--", thousands + _GAPS)

    def read(text: str) -> float | None:
        if decimal != "." and _POINTED.fullmatch(text):
            return float(text)
        return float(text.translate(plain)) if fits(text) else None

    return read


def _boolean(text: str) -> bool | None:
    return {"true": True, "false": False}.get(text.lower())


_DATE, _DURATION = "a date, written like the others", "a duration, written like the others"
FORMS = {
    form.name: form
    for form in (
        Form("number", "point", "a number", _numbers(".", ",")),
        Form("number", "comma", "a number with a decimal comma", _numbers(",", ".")),
        Form("number", "boolean", "true or false", _boolean),
        *(Form("date", order, _DATE, partial(parse_date, order=order)) for order in ORDERS),
        Form("date", "period", _DATE, parse_period, weak=True),
        Form("date", "compact", _DATE, parse_compact),
        Form("duration", "clock", _DURATION, partial(parse_duration, seconds=True)),
        Form("duration", "minutes", _DURATION, partial(parse_duration, seconds=False), weak=True),
    )
}
# The forms that can read one text in different ways, as a message words them.
RIVALS = {
    "point": "a decimal point",
    "comma": "a decimal comma",
    "dmy": "the day first",
    "mdy": "the month first",
    "ymd": "the year first",
}


def forms(kind: str | None, *settled: str | None) -> list[Form]:
    """The forms of a kind (None: of any), without the rivals of those that are `settled`."""
    kinds = {FORMS[name].kind for name in settled if name and name in RIVALS}
    ruled_out = {name for name in RIVALS if FORMS[name].kind in kinds}.difference(settled)
    # Digits that are run together are a number, unless a date is asked for.
    ruled_out |= set() if kind else {"compact"}
    return [f for f in FORMS.values() if kind in (None, f.kind) and f.name not in ruled_out]
