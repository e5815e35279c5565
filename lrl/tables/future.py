"""From a clock's times back to a column of the kind that the user gave."""

import math
from collections.abc import Callable
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from lrl.core.errors import InputError
from lrl.tables import arrow, zones
from lrl.tables.cells import Floats, from_days
from lrl.tables.frames import Backend, make_frame
from lrl.tables.times import Clock

# In days: an hour with room for rounding, and the last day of 2261, where nanoseconds run out.
_HOUR, _LAST_IN_NANOSECONDS = 1.001 / 24, 106_650


def coming(
    clock: Clock, latest: Floats, periods: int, following: Callable[[Floats, int], Floats]
) -> Floats:
    """Return the next times after each of `latest`, which in a zone are instants.

    `following` gives them on the wall clock. Steps of up to an hour leave out the hour that the
    clock skips, and go twice through the one that it repeats. Longer ones keep their time of day.
    """
    step = float(np.diff(following(latest[:1], 3)).min())
    spare = 0
    if clock.zone and step <= _HOUR:
        # A clock skips an hour a year, and the steps that are expected may take many years.
        years = np.ptp(following(latest[:1], periods)) / 365
        spare = math.ceil((2 + years) * _HOUR / step)
    walls = following(latest, periods + spare)
    if clock.column.kind == "number":
        # Three steps of 0.1 must make the 0.3 that the user's table has.
        return walls.round(max(9 - math.floor(math.log10(step)), 0)) if step % 1 else walls
    if walls.max() > zones.LAST_DAY and clock.column.kind == "date":
        raise InputError(f"{periods:,} periods run past the year 9999. Ask for fewer.")
    ticks = 86_400 * (1 if step > 30 / 86_400 else 1e3 if step > 0.5 / 86_400 else 1e6)
    walls = np.rint(walls * ticks) / ticks
    if not clock.zone:
        return walls
    zone = zones.named(clock.zone)
    first, last, exists = zones.instants_of(walls, zone)
    if not spare:
        return first
    found = np.hstack([np.where(exists, first, np.inf), np.where(last > first, last, np.inf)])
    found[found <= zones.instants_of(latest[:, None], zone)[1]] = np.inf
    return np.sort(found)[:, :periods]


def column(clock: Clock, times: Floats, backend: Backend | None) -> Any:
    """Return times that `coming` gave as a column, typed as the training column was."""
    series = make_frame({"time": _typed(clock, times)}, backend)["time"]
    if not nw.dependencies.is_pandas_series(series):
        return (
            arrow.in_zone(series, zones.polars_name(clock.zone) or "UTC") if clock.zone else series
        )
    if clock.period:
        return series.dt.to_period(clock.period)
    if clock.zone:
        return series.dt.tz_localize("UTC").dt.tz_convert(clock.zone)
    if clock.unit_of_type == "D" and clock.column.kind == "date" and not np.any(times % 1):
        # Rows of one day share one object.
        places, days = series.factorize()
        return days.date[places]
    return series


def _typed(clock: Clock, times: Floats) -> Any:
    unit = clock.unit_of_type
    if clock.column.kind == "number":
        return times.astype(np.int64) if unit == "whole" and not np.any(times % 1) else times
    exact = from_days(times, clock.column.kind)
    if unit == "ns" and times.max() > _LAST_IN_NANOSECONDS:
        return exact
    # Polars takes no other unit.
    is_usable = unit in ("ms", "ns") or (unit == "D" and clock.column.kind == "date")
    typed = exact.astype(f"{exact.dtype.kind}8[{unit}]") if is_usable else exact
    return typed if np.array_equal(typed, exact) else exact
