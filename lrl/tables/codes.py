"""Numbers that are no quantities: codes for "no value", such as −9999, and dates such as 202412."""

from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

from lrl.tables.cells import Cells
from lrl.tables.dates import parse_compact
from lrl.tables.spelling import spell

_POSITIVE = [float("9" * digits + end) for digits in range(3, 11) for end in ("", ".9", ".99")]
NINES = frozenset([-99.0, -99.9, -99.99, *_POSITIVE, *(-code for code in _POSITIVE)])
# A code lies so many times the range of the other values away from them.
_GAP = 10


def are_nines(values: NDArray[Any]) -> NDArray[np.bool_]:
    """Which values are such as −9999, in their own precision."""
    precision = np.float32 if values.dtype == np.float32 else np.float64
    return np.isin(values, np.array(list(NINES), precision))


@attrs.frozen
class Blanks:
    """The nines below `floor`, or above any `ceiling`, stand for no value."""

    floor: float
    ceiling: float | None = None

    @classmethod
    def of(cls, values: NDArray[Any]) -> "Blanks | None":
        """Learn from a column. Positive nines may be a price, so they need more evidence."""
        values = values[~np.isnan(values)]
        ends = np.array([values.min(), values.max()]) if len(values) else values
        is_nines = are_nines(values) if are_nines(ends).any() else np.zeros(len(values), bool)
        if not len(others := values[~is_nines]):
            return None
        low, high = float(others.min()), float(others.max())
        gap = _GAP * ((high - low) or max(abs(low), 1.0))
        if not np.isfinite(low - gap):
            return None
        # In most rows, a code stands for a state such as "never", and its number tells that apart.
        if not 0 < np.mean(is_nines & (values > high + gap)) <= 0.5 or low == high:
            return cls(low - gap)
        are_prices = np.mean([spell(own).endswith("9") for own in np.unique(others)[-100:]]) > 0.5
        return cls(low - gap, None if are_prices else high + gap)

    def among(self, values: NDArray[Any]) -> NDArray[np.bool_]:
        """Which values are codes."""
        found = values < np.float64(self.floor)
        if self.ceiling is not None:
            found |= values > np.float64(self.ceiling)
        return found & are_nines(values) if found.any() else found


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
