"""The column that says when each row was observed."""

import attrs
import numpy as np
from numpy.typing import NDArray

from lrl.core.errors import InputError
from lrl.tables.cells import Cells, Floats
from lrl.tables.columns import Column, Kind
from lrl.tables.frames import Name
from lrl.tables.spelling import QUANTITIES, spell

_EPOCH = np.datetime64("1970-01-01", "s")


@attrs.frozen
class Clock:
    """A time is a number, or a date or a duration in days."""

    column: Column

    @classmethod
    def fit(cls, name: Name, cells: Cells, weights: Floats, kind: Kind | None) -> "Clock":
        # The time is read for what it says, even if the frame holds it as a categorical.
        plain = attrs.evolve(cells, categorical=False)
        if (column := Column.fit(name, plain, weights, kind)).kind not in QUANTITIES:
            held = "no value" if column.kind == "empty" else "text"
            raise InputError(
                f"time names {cells.title}, which holds {held}. "
                "Give it numbers, or dates such as 2024-01-31."
            )
        return cls(column)

    @property
    def calendar_width(self) -> int:
        return 4 * (self.column.kind == "date")

    @property
    def unit(self) -> str:
        """What a distance in time is measured in."""
        return f"units of {self.column.name!r}" if self.column.kind == "number" else "days"

    def read(self, cells: Cells, needed: NDArray[np.bool_] | bool = True) -> Floats:
        """Each row's time. One that is not `needed` may be missing, and is then 0."""
        times = self.column.numbers(cells).astype(np.float64)
        missing = np.isnan(times)
        cells.refuse_any(missing & needed, "is a missing time. Fill it in, or drop the row.")
        times[missing] = 0.0
        return times

    def calendar(self, times: Floats) -> NDArray[np.float32]:
        """For dates, the day of the year, of the month and of the week, and the time of day."""
        if not self.calendar_width:
            return np.zeros((len(times), 0), np.float32)
        days = np.floor(times).astype("datetime64[D]")
        within = (days - days.astype(f"datetime64[{unit}]") for unit in "YM")
        # The first of January 1970 was a Thursday.
        parts = [*(part.astype(np.int64) for part in within), (times + 3) // 1 % 7, times % 1]
        return np.column_stack(parts).astype(np.float32)

    def spell(self, time: float) -> str:
        if self.column.kind == "date":
            return spell(_EPOCH + np.timedelta64(round(86_400 * time), "s"))
        return f"{time:.12g}{' days' * (self.column.kind == 'duration')}"
