"""What kind of feature a column is, and how its cells are read as that kind."""

import re
from typing import Any, Literal

import attrs
import numpy as np
from numpy.typing import NDArray

from lrl.core.errors import InputError
from lrl.tables.cells import Cells, Codes, Floats
from lrl.tables.frames import Name, listing
from lrl.tables.moments import center_and_scale, frequencies
from lrl.tables.spelling import READERS, Quantity

Kind = Literal["number", "date", "duration", "category", "empty"]

MAX_LEVELS = 10_000
_PROBE = 2 * MAX_LEVELS
# Neither is read, but neither may pass a column of numbers off as a category.
_DECORATED_NUMBER = re.compile(r"[+-]?[$€£]?\d+([,.]\d+)*%?")
_PLACEHOLDERS = frozenset({"", "-", "?", "#n/a", "n/a", "na", "nan", "none", "null"})


def nearly_unique(levels: int, rows: int) -> bool:
    """Whether text has a different value in nearly every row, of enough rows to tell."""
    return rows >= 30 and levels > 0.9 * rows


@attrs.frozen
class Column:
    """An input column. An "empty" one had no value in training, so its kind is unknown."""

    name: Name
    kind: Kind
    levels: tuple[str, ...] = ()

    @classmethod
    def fit(cls, name: Name, cells: Cells, weights: Floats, kind: Kind | None) -> "Column":
        """Describe the rows of positive weight, as the given kind or else an inferred one."""
        chosen = kind or ("category" if cells.categorical else None)
        if len(cells) > _PROBE and not cells.quantity:
            # Free text shows in the first rows: refuse it before reading millions more.
            head = cells.head(_PROBE)
            if (chosen or infer(head, weights[:_PROBE])) == "category":
                _levels(head, weights[:_PROBE])
        cells.refuse_containers()
        kind = chosen or infer(cells, weights)
        if kind != "category":
            return cls(name, kind)
        levels, rows = _levels(cells, weights)
        if not chosen and nearly_unique(len(levels), rows):
            raise InputError(
                f"The text in {cells.title} differs in nearly every row ({len(levels):,} values "
                f"in {rows:,} rows), like an id or a comment. Drop it, or {_keep(name)}."
            )
        return cls(name, kind, tuple(sorted(levels)))

    @property
    def width(self) -> int:
        """How many features the column becomes."""
        return len(self.levels) if self.kind == "category" else 1

    def moments(self, cells: Cells, weights: Floats) -> Floats:
        """The centres and the scales of its features, as a 2 × width array."""
        if self.kind != "category":
            return np.array(center_and_scale(self.numbers(cells), weights))[:, None]
        shares = frequencies(self.codes(cells), self.width, weights)
        return np.array([shares, np.full(self.width, 1.0 if self.width > 1 else np.inf)])

    def numbers(self, cells: Cells) -> NDArray[Any]:
        """The cells of a column that is not a category, NaN where missing."""
        cells.refuse_containers()
        quantity = self.kind if self.kind in READERS else cells.quantity
        if quantity is None:
            return np.broadcast_to(np.nan, len(cells))
        remedy = f"Correct it or make it a missing value, or fit and {_keep(self.name)}."
        return cells.read(quantity, f"The column holds {quantity}s. {remedy}")

    def codes(self, cells: Cells) -> Codes:
        """Each row's level in a category, -1 where it is missing or was never seen."""
        cells.refuse_containers()
        texts, codes = cells.texts
        place = {level: i for i, level in enumerate(self.levels)}
        unseen = any(text and text not in place for text in texts)
        if quantity := cells.quantity:
            cells.refuse_infinity()
            if unseen and self.levels:
                cells.refuse_any(
                    self._retyped(texts, quantity)[codes],
                    f"is a {quantity}, but the column was fitted on text such as "
                    f"{listing(self.levels[:3])}. Pass it as that text.",
                )
        return np.array([place.get(text, -1) for text in texts], dtype=np.int64)[codes]

    def _retyped(self, texts: list[str], quantity: Quantity) -> NDArray[np.bool_]:
        """Which texts are no new level but a changed type: 7 for "007", or 2 among colours."""
        read = READERS[quantity]
        known = {"", *self.levels}
        values = set(map(read, self.levels)) - {None}
        return np.array([t not in known and (not values or read(t) in values) for t in texts])


def _keep(name: Name) -> str:
    return f"keep it as a category with types={{{name!r}: 'category'}}"


def _levels(cells: Cells, weights: Floats) -> tuple[set[str], int]:
    """The texts in rows of positive weight, and how many such rows have one."""
    texts, codes = cells.texts
    counts = np.bincount(codes[weights > 0], minlength=len(texts)).tolist()
    seen = [(text, count) for text, count in zip(texts, counts, strict=True) if text and count]
    levels = {text for text, _ in seen}
    if len(levels) > MAX_LEVELS:
        raise InputError(
            f"There are over {MAX_LEVELS:,} different values in {cells.title}, the limit for a "
            "category. Name it in factors=, or drop it, or merge its rare values."
        )
    return levels, sum(count for _, count in seen)


def infer(cells: Cells, weights: Floats) -> Kind:
    """The kind of most of the cells. Reading the column then refuses the others."""
    if quantity := cells.quantity:
        return quantity if (cells.present() & (weights > 0)).any() else "empty"
    texts, codes = cells.texts
    mass = np.bincount(codes, weights, len(texts)).tolist()
    seen = [(text, weight) for text, weight in zip(texts, mass, strict=True) if text and weight]
    if not seen:
        return "empty"
    # Padded digits, such as postcodes, are codes: nobody writes a quantity as 007.
    if all(t.isdigit() for t, _ in seen) and any(t[0] == "0" and t != "0" for t, _ in seen):
        return "category"
    votes = [(text, weight) for text, weight in seen if text.lower() not in _PLACEHOLDERS]
    half = sum(weight for _, weight in votes) / 2
    for quantity, read in READERS.items():
        if sum(weight for text, weight in votes if read(text) is not None) > half:
            return quantity
    decorated = sum(weight for text, weight in votes if _DECORATED_NUMBER.fullmatch(text))
    return "number" if decorated > half else "category"
