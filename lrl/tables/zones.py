"""Time zones, by name: "Europe/Berlin", "UTC", or a fixed offset such as "+05:30".

An instant is days since 1970 in UTC, a wall time is the same on a zone's clock, and an offset is
the seconds by which that clock is ahead.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, time, timedelta, tzinfo
from functools import cache, lru_cache
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from lrl.core.errors import InputError
from lrl.tables.cells import Cells, Floats, as_numbers
from lrl.tables.dates import ORDERS, parse_moment, says_utc

FIXED = re.compile(r"[-+]\d\d:\d\d")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# Clocks change on a quarter of an hour.
_QUARTERS = 96
# The days that Python's dates can hold, in any zone.
FIRST_DAY, LAST_DAY = -719_160, 2_932_894


@cache
def named(name: str) -> tzinfo:
    """The zone of a name."""
    try:
        if FIXED.fullmatch(name) or name == "UTC":
            return time.fromisoformat(f"00:00{name.replace('UTC', 'Z')}").tzinfo or UTC
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError):
        raise InputError(
            f"The time zone {name!r} is not known here. Install or upgrade the package tzdata."
        ) from None


def name_of(zone: Any) -> str | None:
    """The name of a zone of the standard library, pytz or dateutil, if it has one."""
    if isinstance(zone, str):
        return zone
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):
        return str(name)
    if (offset := zone.utcoffset(None)) is not None:
        return datetime(2000, 1, 1, tzinfo=zone).isoformat()[19:25] if offset else "UTC"
    with suppress(InputError):
        # dateutil keeps only the file that it read.
        named(name := str(getattr(zone, "_filename", "")).rpartition("zoneinfo/")[2])
        return name
    return None


def polars_name(name: str) -> str | None:
    """The name under which Polars knows a zone. Of fixed offsets it has only whole hours."""
    if not FIXED.fullmatch(name):
        return name
    return f"Etc/GMT{-int(name[:3]):+d}" if name.endswith(":00") else None


def offsets_at(instants: Floats, zone: tzinfo) -> Floats:
    """A zone's offset at each instant."""
    quarters = np.floor(np.nan_to_num(instants).clip(FIRST_DAY, LAST_DAY) * _QUARTERS + 1e-6)
    distinct, places = np.unique(quarters, return_inverse=True)
    moments = ((_EPOCH + timedelta(minutes=15 * n)).astimezone(zone) for n in distinct.tolist())
    return np.array(list(map(_offset, moments)))[places].reshape(instants.shape)


def shifted(days: Floats, seconds: Floats) -> Floats:
    """The times so many seconds later. They are rounded, so that a midnight stays in its day."""
    return np.where(seconds == 0, days, (np.rint(days * 864e5) + 1e3 * seconds) / 864e5)


def instants_of(walls: Floats, zone: tzinfo) -> tuple[Floats, Floats, Any]:
    """The first and the last instant at which a clock shows each time, and whether it ever does.

    A time that the clock skips gets the instant at which it would have shown it.
    """
    offsets = [offsets_at(walls + days, zone) for days in (-1, 1)]
    old, new = (shifted(walls, -offset) for offset in offsets)
    is_old, is_new = (offsets_at(t, zone) == o for t, o in zip((old, new), offsets, strict=True))
    return np.where(is_new & ~is_old, new, old), np.where(is_new, new, old), is_old | is_new


def written(cells: Cells) -> tuple[Floats, list[str | None]]:
    """Each row's offset, NaN if it has none, and the zones of those that have one.

    Among the zones, None stands for an offset that is written with no more said.
    """
    if cells.zone is not None:
        zone = named(cells.zone) if isinstance(cells.zone, str) else cells.zone
        return cells.spread(offsets_at(as_numbers(cells.values), zone), np.nan), [name_of(zone)]
    if cells.values.dtype.kind not in "OU":
        return np.full(len(cells), np.nan), []
    found = list(map(of_cell, cells.values.tolist()))
    offsets = np.array([offset for offset, _ in found], float)
    return cells.spread(offsets, np.nan), _names(zone for _, zone in found)


def _names(zones: Iterable[Any]) -> list[str | None]:
    # dateutil's zones cannot be hashed.
    distinct = {id(zone): zone for zone in zones if zone is not None}.values()
    return list(dict.fromkeys(name_of(zone) or None for zone in distinct))


def of_cell(cell: Any) -> tuple[float, Any]:
    """A cell's offset and its zone, which is "" for a bare offset. With neither: NaN and None."""
    if isinstance(cell, str):
        return _of_text(cell) if ":" in cell else (np.nan, None)
    zone = getattr(cell, "tzinfo", None)
    return (np.nan, None) if zone is None else (_offset(cell), zone)


@lru_cache(maxsize=2**16)
def _of_text(text: str) -> tuple[float, str | None]:
    moment = next(filter(None, (parse_moment(text.strip(), order) for order in ORDERS)), None)
    if moment is None or moment.tzinfo is None:
        return np.nan, None
    return _offset(moment), "UTC" if says_utc(text) else ""


def _offset(moment: datetime) -> float:
    return (moment.utcoffset() or timedelta()).total_seconds()
