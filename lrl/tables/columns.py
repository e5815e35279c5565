"""What kind of feature a column is, and how its cells are read as that kind."""

from typing import Any, Literal, cast

import attrs
import numpy as np
from numpy.typing import NDArray

from lrl.tables.cells import Cells, Codes, Floats
from lrl.tables.frames import Name, listing
from lrl.tables.moments import center_and_scale, frequencies
from lrl.tables.spelling import QUANTITIES, Quantity
from lrl.tables.tails import Bend

Kind = Literal["number", "date", "duration", "category", "empty"]


@attrs.frozen
class Column:
    """An input column. An "empty" one had no value in training, so its kind is unknown.

    `form` is how the training text was written, if that showed. It settles later text such as
    01/02/2024, which a single row could not. A number counts through its `bend`, if it has one.
    """

    name: Name
    kind: Kind
    levels: tuple[str, ...] = ()
    form: str | None = attrs.field(default=None, eq=False)
    bend: Bend | None = None

    @classmethod
    def fit(cls, name: Name, cells: Cells, weights: Floats, kind: Kind | None) -> "Column":
        """Describe the rows of positive weight, as the given kind or else an inferred one."""
        kind, counted = kind or ("category" if cells.categorical else None), weights > 0
        if cells.quantity and kind is None:
            return cls(name, cells.quantity if (cells.present() & counted).any() else "empty")
        if kind and (kind == cells.quantity or (kind == "date" and cells.period)):
            return cls(name, kind)
        from lrl.tables import text

        found, form = text.infer(cells, name, counted, kind)
        if found != "category":
            return cls(name, cast(Kind, found), form=form)
        texts, codes = cells.texts
        used = np.flatnonzero(np.bincount(codes[counted])).tolist()
        return cls(name, "category", tuple(sorted({texts[k] for k in used} - {""})))

    def to_json(self) -> list[Any]:
        bend = [attrs.astuple(self.bend)] if self.bend else []
        return [self.name, self.kind, list(self.levels), self.form, *bend]

    @classmethod
    def from_json(cls, stored: list[Any]) -> "Column":
        """The inverse of `to_json`. Format 1 has no form."""
        column, bend = cls(*stored[:4]), Bend(*stored[4]) if stored[4:] else None
        return attrs.evolve(column, levels=tuple(column.levels), bend=bend)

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
        quantity = self.kind if self.kind in QUANTITIES else cells.quantity
        if quantity is None:
            return np.broadcast_to(np.nan, len(cells))
        # Weeks and years do not print as dates. A quarter is read as it prints, even a fiscal one.
        if quantity == "date" and cells.period and not cells.period.startswith("Q"):
            return cells.starts()
        advice = f"If the column holds labels, fit with types={{{self.name!r}: 'category'}}."
        values = cells.read(quantity, advice, self.form)
        return self.bend(values) if self.bend else values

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
        from lrl.tables import text

        fitted = text.values(list(self.levels), quantity)
        known = {"", *self.levels}
        is_new = np.array([own not in known for own in texts])
        is_level = np.isin(text.values(texts, quantity), fitted)
        return np.asarray(is_new & (is_level | np.isnan(fitted).all()))
