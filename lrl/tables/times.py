"""The column that says when each row was observed."""

from datetime import date, datetime
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

from lrl.core.errors import InputError
from lrl.tables import zones
from lrl.tables.cells import Cells, Floats
from lrl.tables.columns import Column
from lrl.tables.frames import Name
from lrl.tables.records import plain_number
from lrl.tables.spelling import QUANTITIES, spell

_EPOCH = np.datetime64("1970-01-01", "s")
# In seconds, the most by which summer time moves a clock.
_SUMMER = 3600


@attrs.frozen
class Clock:
    """A time is a number, or a duration in days, or a date in days on its column's wall clock.

    A date with no offset is on that clock already.

    Attributes:
        is_local: If not, as in a model from a file of format 1 or 2, dates are read in UTC,
            and the time itself is not among `cells`.
        zone: That of the training column, if it had one. Dates in any other are converted to it.
        offsets: Otherwise, the offsets from UTC that its dates were written with, in seconds.
        unit_of_type: How the column held its times, so that they can be given back alike: "whole"
            for integers, or the unit of a NumPy date or duration, in which "D" is a plain date.
        period: The frequency of a column of pandas Periods, each of which is read as its start.
    """

    column: Column
    is_local: bool = False
    zone: str | None = None
    offsets: tuple[float, ...] = attrs.field(default=(), converter=tuple[float, ...])
    unit_of_type: str | None = None
    period: str | None = None

    @classmethod
    def fit(cls, name: Name, cells: Cells, weights: Floats, kind: str | None) -> "Clock":
        if cells.period and kind in (None, "date"):
            return cls(Column(name, "date"), True, unit_of_type="us", period=cells.period)
        # The time is read for what it says, even if the frame holds it as a categorical.
        plain = attrs.evolve(cells, categorical=False)
        if (column := Column.fit(name, plain, weights, kind)).kind not in QUANTITIES:
            held = "no value" if column.kind == "empty" else "text"
            raise InputError(
                f"time names {cells.title}, which holds {held}. "
                "Give it numbers, or dates such as 2024-01-31."
            )
        clock = cls(column, True, unit_of_type=_unit_of_type(column, cells))
        if column.kind != "date":
            return clock
        offsets, names = zones.written(cells)
        if len(names) == 1 and names[0]:
            return attrs.evolve(clock, zone=names[0])
        return attrs.evolve(clock, offsets=np.unique(offsets[~np.isnan(offsets)]).tolist())

    @property
    def calendar_width(self) -> int:
        return 4 * (self.column.kind == "date")

    @property
    def width(self) -> int:
        """That of `cells`."""
        return self.calendar_width + self.is_local

    @property
    def unit(self) -> str:
        """What a distance in time is measured in."""
        return f"units of {self.column.name!r}" if self.column.kind == "number" else "days"

    def read(self, cells: Cells, needed: NDArray[np.bool_] | bool = True) -> Floats:
        """Each row's time. One that is not `needed` may be missing, and is then 0."""
        if not (self.is_local and self.column.kind == "date"):
            times = self.column.numbers(cells).astype(np.float64)
        elif cells.period:
            times = cells.starts()
        else:
            times = self.column.numbers(cells).astype(np.float64)
            times = zones.shifted(times, self._offsets(cells, times))
        missing = np.isnan(times)
        cells.refuse_any(missing & needed, "is a missing time. Fill it in, or drop the row.")
        times[missing] = 0.0
        return times

    def plain(self, cell: Any) -> float | None:
        """The time of one record, if it is plain enough to be read quickly."""
        time = plain_number(cell, self.column.kind)
        offset, zone = zones.of_cell(cell)
        if time is None or zone is None or not self.is_local:
            return time
        if self.offsets and offset not in self.offsets:
            return None
        times = np.array([time])
        ahead = zones.offsets_at(times, zones.named(self.zone)) if self.zone else np.array([offset])
        return float(zones.shifted(times, ahead)[0])

    def _offsets(self, cells: Cells, instants: Floats) -> Floats:
        """The seconds by which this clock is ahead of each row's time in UTC."""
        own, names = zones.written(cells)
        if self.zone and names:
            own = np.where(np.isnan(own), own, zones.offsets_at(instants, zones.named(self.zone)))
        elif self.offsets and names:
            own = self._among_offsets(cells, own, names == ["UTC"])
        return np.nan_to_num(own)

    def _among_offsets(self, cells: Cells, own: Floats, is_utc: bool) -> Floats:
        """Place rows on a clock of which only some offsets are known.

        One within an hour of those is taken for the same clock in another season, unless it is 0,
        which is also how UTC is written. Any other is converted, if only one offset is known.
        """
        gaps = np.min([np.abs(own - offset) for offset in self.offsets], axis=0)
        is_near = gaps <= _SUMMER
        is_foreign = (gaps > 0) & (~is_near | (own == 0))
        cells.refuse_any(
            is_foreign & ((len(self.offsets) > 1) | (is_near & (not is_utc))),
            "cannot be placed on the model's clock, which was fitted on offsets from UTC of "
            f"{', '.join(f'{offset / 3600:+g}' for offset in self.offsets)} hours and knows no "
            "zone. Write it in local time with no offset, or fit on a column with a named zone.",
        )
        return np.where(is_foreign, self.offsets[0], own)

    def cells(self, times: Floats) -> NDArray[np.float32]:
        """Return what trees may read of times, of which the last is the time itself.

        Dates have the day of the year, of the month and of the week, and the time of day.
        """
        parts = []
        if self.calendar_width:
            days = np.floor(times).astype("datetime64[D]")
            within = (days - days.astype(f"datetime64[{unit}]") for unit in "YM")
            # The first of January 1970 was a Thursday.
            parts = [*(part.astype(np.int64) for part in within), (times + 3) // 1 % 7, times % 1]
        return np.column_stack([*parts, times])[:, : self.width].astype(np.float32)

    def spell(self, time: float) -> str:
        if self.column.kind == "date":
            return spell(_EPOCH + np.timedelta64(round(86_400 * time), "s"))
        return f"{time:.12g}{' days' * (self.column.kind == 'duration')}"


def _unit_of_type(column: Column, cells: Cells) -> str | None:
    dtype = cells.values.dtype
    if dtype.kind in "mM":
        return np.datetime_data(dtype)[0]
    if dtype.kind == "f" or (column.kind == "number" and float in cells.types):
        return None
    is_whole = not np.any(np.nan_to_num(column.numbers(cells)) % 1)
    if column.kind == "number":
        return "whole" if is_whole else None
    # Text has no type of its own, so it comes back as the library's usual one.
    return "D" if date in cells.types and datetime not in cells.types else "us"
