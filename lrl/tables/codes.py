"""Numbers that are no quantities: codes for "no value", such as −9999, and dates such as 202412."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lrl.tables.cells import Cells
from lrl.tables.dates import parse_compact

_NINES = [float("9" * digits + end) for digits in range(3, 11) for end in ("", ".9", ".99")]
_NO_VALUE = frozenset([-99.0, -99.9, -99.99, *_NINES, *(-code for code in _NINES)])
# A code lies so many times the range of the other values away from them.
_GAP = 10


def for_no_value(values: NDArray[Any]) -> tuple[float, ...]:
    """The nines that stand far from all of a column's other values, of which there are several."""
    values = values[~np.isnan(values)]
    if not len(values) or _NO_VALUE.isdisjoint([float(values.min()), float(values.max())]):
        return ()
    distinct = np.unique(values).astype(np.float64)
    is_nines = np.isin(distinct, list(_NO_VALUE))
    if len(others := distinct[~is_nines]) < 5:
        return ()
    gaps = np.maximum(others[0] - distinct, distinct - others[-1])
    return tuple(distinct[is_nines & (gaps > _GAP * np.ptp(others))].tolist())


def are_dates(cells: Cells, name: object) -> bool:
    """Whether a time in numbers is dates with their digits run together. Unclear ones are refused.

    As a number, 202501 would come 89 steps after 202412.
    """
    if not all(_has_year(text) for text in cells.head(100).texts[0] if text):
        return False
    texts = cells.levels()[0]
    if len(texts) < 2 or len(set(map(len, texts))) > 1 or not all(map(_has_year, texts)):
        return False
    width, parts = len(texts[0]), [int(text[4:]) for text in texts]
    spans_years = texts[0][:4] != texts[-1][:4]
    if all(map(parse_compact, texts)) and (width == 8 or spans_years):
        return True
    if min(parts) >= 1 and max(parts) <= {5: 4 * spans_years, 6: 53}.get(width, 0):
        cells.refuse(
            int(cells.present().argmax()),
            "looks like a year with its quarter, month or week, which as a number would jump at "
            "New Year. Write it as 2024Q1, 2024-01 or 2024-W01. If it counts even steps, give it "
            f"the type 'number' with types={{{name!r}: 'number'}} (--type).",
        )
    return False


def _has_year(text: str) -> bool:
    return len(text) in (5, 6, 8) and text.isascii() and text.isdigit() and "1900" <= text < "2100"
