"""What kind of feature a column is, and how its cells are read as that kind."""

import warnings
from functools import cached_property, partial
from typing import Any, Literal, cast

import attrs
import numpy as np
from numpy.typing import NDArray

from lrl.core.errors import LrlWarning
from lrl.tables import text
from lrl.tables.cells import Cells, Codes, Floats
from lrl.tables.codes import Blanks
from lrl.tables.forms import FORMS, RIVALS
from lrl.tables.frames import Name, listing
from lrl.tables.lookalikes import Spellings
from lrl.tables.moments import center_and_scale, frequencies
from lrl.tables.spelling import QUANTITIES, Quantity, spell
from lrl.tables.tails import Bend

Kind = Literal["number", "date", "duration", "category", "empty"]


@attrs.frozen
class Column:
    """An input column. An "empty" one had no value in training, so its kind is unknown.

    `form` is how the training text was written, if that showed. It settles later text such as
    01/02/2024, which a single row could not. A number counts through its `bend`, if it has one,
    and is missing if it is one of the `blanks`.
    """

    name: Name
    kind: Kind
    levels: tuple[str, ...] = ()
    form: str | None = attrs.field(default=None, eq=False)
    bend: Bend | None = None
    blanks: Blanks | None = attrs.field(default=None, eq=False)

    @classmethod
    def fit(
        cls,
        name: Name,
        cells: Cells,
        weights: Floats,
        kind: str | None,
        beside: text.Neighbours | None = None,
    ) -> "Column":
        """Describe the rows of positive weight, as the given kind or form, or as they show."""
        kind, counted = kind or ("category" if cells.categorical else None), weights > 0
        if cells.quantity and kind is None:
            return cls(name, cells.quantity if (cells.present() & counted).any() else "empty")
        asked, form = (FORMS[kind].kind, kind) if kind in RIVALS else (kind, None)
        if asked and (asked == cells.quantity or (asked == "date" and cells.period)):
            return cls(name, cast(Kind, asked), form=form)
        found, form = text.infer(cells, name, counted, kind, beside or text.Neighbours())
        if found != "category":
            return cls(name, cast(Kind, found), form=form)
        texts, codes = cells.texts
        used = np.flatnonzero(np.bincount(codes[counted])).tolist()
        levels = tuple(sorted({texts[k] for k in used} - {""}))
        return cls(name, "category" if levels else "empty", levels)

    def with_blanks(self, cells: Cells, weights: Floats) -> "Column":
        """Return the column that takes a code such as −9999 for a missing value."""
        if self.kind != "number":
            return self
        values = self.numbers(cells)[weights > 0]
        if (blanks := Blanks.of(values)) and len(found := values[blanks.among(values)]):
            message = (
                f"In {cells.title}, {spell(found[0])} lies far from all other values, and is read "
                "as a code for no value. If it is a quantity, give the column the type 'number'."
            )
            warnings.warn(message, LrlWarning, stacklevel=5)
        return attrs.evolve(self, blanks=blanks)

    def to_json(self) -> list[Any]:
        more = [own and attrs.astuple(own) for own in (self.bend, self.blanks)]
        return [self.name, self.kind, list(self.levels), self.form, *more]

    @classmethod
    def from_json(cls, stored: list[Any]) -> "Column":
        """The inverse of `to_json`. Formats 1 and 2 have only the first three and four entries."""
        column, (bend, blanks) = cls(*stored[:4]), stored[4:] or (None, None)
        more: Any = {"bend": bend and Bend(*bend), "blanks": blanks and Blanks(*blanks)}
        return attrs.evolve(column, levels=tuple(column.levels), **more)

    @property
    def width(self) -> int:
        """How many features the column becomes."""
        return len(self.levels) if self.kind == "category" else 1

    @cached_property
    def spellings(self) -> Spellings:
        return Spellings(partial(dict.fromkeys, self.levels))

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
        if self.blanks and (is_code := self.blanks.among(values)).any():
            values = np.where(is_code, np.nan, values)
        return self.bend(values) if self.bend else values

    def codes(self, cells: Cells) -> Codes:
        """Each row's level in a category, -1 where it is missing or was never seen."""
        cells.refuse_containers()
        texts, codes = cells.texts
        place = {level: i for i, level in enumerate(self.levels)}
        unseen = any(own and own not in place for own in texts)
        if quantity := cells.quantity:
            cells.refuse_infinity()
            if unseen and self.levels:
                cells.refuse_any(
                    self._retyped(texts, quantity)[codes],
                    f"is a {quantity}, but the column was fitted on text such as "
                    f"{listing(self.levels[:3])}. Pass it as that text.",
                )
        return np.array([place.get(own, -1) for own in texts], dtype=np.int64)[codes]

    def _retyped(self, texts: list[str], quantity: Quantity) -> NDArray[np.bool_]:
        """Which texts are no new level but a changed type: 7 for "007", or 2 among colours."""
        fitted = text.values(list(self.levels), quantity)
        known = {"", *self.levels}
        is_new = np.array([own not in known for own in texts])
        is_level = np.isin(text.values(texts, quantity), fitted)
        return np.asarray(is_new & (is_level | np.isnan(fitted).all()))
