"""Each group's values of the columns that never change within it, which forecasts need."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import attrs
import numpy as np

from lrl.core.arrays import Array, Indices
from lrl.tables.cells import Cells, from_days
from lrl.tables.columns import Column
from lrl.tables.frames import Name

# It stands for the value of a column that has changed within a group. No cell is infinite.
CHANGED = math.inf
# A level's text, or a number, or a date in days. None is a missing value.
Value = str | float | None


@attrs.frozen(eq=False)
class Descriptions:
    """The columns that changed within no group of the first rows, and each group's values.

    A column of the kind "category" that has no levels is one of a factor. A feature's missing
    cells are no change, but a factor's are, since a level that comes and goes has an effect.
    """

    columns: tuple[Column, ...] = ()
    values: Mapping[str, Sequence[Value]] = attrs.Factory(dict)

    def seeing(
        self,
        cells: Callable[[Name], Cells],
        keys: Sequence[str],
        positions: Indices,
        starts: Indices,
        replacing: bool,
    ) -> Self:
        """Return them after the rows at these positions, which add to a group's or replace them."""
        found = {c: _of_groups(c, cells(c.name), positions, starts[:-1]) for c in self.columns}
        if not self.values:
            found = {column: own for column, own in found.items() if CHANGED not in own}
        new = {}
        for key, own in zip(keys if found else (), zip(*found.values(), strict=True), strict=True):
            old = self.values.get(key)
            merged = own if replacing or old is None else tuple(map(_merged, found, old, own))
            if merged != old:
                new[key] = merged
        return type(self)(tuple(found), {**self.values, **new} if new else self.values)

    def of(self, keys: Sequence[str]) -> dict[Column, Sequence[Value]]:
        """Return each column's value in these groups."""
        rows = [self.values[key] for key in keys] if self.columns else []
        return dict(zip(self.columns, zip(*rows, strict=True), strict=False))


def as_cells(column: Column, values: Sequence[Value]) -> Any:
    """Return an array that a table could have held for these values."""
    if column.kind == "category":
        return np.array(values, object)
    numbers = np.array(values, float)
    return from_days(numbers, column.kind) if column.kind in ("date", "duration") else numbers


def _of_groups(column: Column, cells: Cells, positions: Indices, firsts: Indices) -> list[Value]:
    texts: Sequence[str | None] = column.levels
    numbers: Array
    if column.kind == "empty":
        return [None] * len(firsts)
    if column.kind != "category":
        numbers = column.numbers(cells).astype(np.float64)
    elif column.levels:
        numbers = np.where((codes := column.codes(cells)) < 0, np.nan, codes)
    else:
        levels, codes = cells.levels()
        texts, numbers = [*levels, None], codes.astype(np.float64)
    least, most = (each.reduceat(numbers[positions], firsts) for each in (np.fmin, np.fmax))
    return [
        None if math.isnan(n) else texts[int(n)] if texts and n != CHANGED else n
        for n in np.where(least < most, CHANGED, least).tolist()
    ]


def _merged(column: Column, old: Value, new: Value) -> Value:
    is_factor = column.kind == "category" and not column.levels
    if old == new or (new is None and not is_factor):
        return old
    return new if old is None and not is_factor else CHANGED
