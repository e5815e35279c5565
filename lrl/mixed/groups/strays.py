"""Rows that were dated far ahead by mistake, and would hold their series in the future.

They are a series' last, and lie a leap past both its own earlier rows and the other series'.
"""

from collections.abc import Sequence

import attrs
import numpy as np

from lrl.core.arrays import Array, Indices
from lrl.mixed.groups.block import LATEST, Block
from lrl.mixed.groups.effects import Effects
from lrl.mixed.time.calendar import Calendar
from lrl.mixed.time.kalman import PATH_TIME

# A leap is so many of a series' usual gaps, besides a week's closed steps.
_LEAP = 6.0
# A time has come once so many series have reached it, and this share of all.
_WITNESSES, _SHARE = 3, 0.02


@attrs.frozen(eq=False)
class Strays:
    """The series that have such rows.

    Attributes:
        times: Each one's latest time, by its key.
        present: The latest time that has come.
    """

    times: dict[str, float] = attrs.Factory(dict)
    present: float = np.inf

    @classmethod
    def of(
        cls, effects: Effects, calendar: Calendar, keys: Sequence[str], newest: Array
    ) -> "Strays":
        """Return those among these series, whose further rows go up to the times `newest`."""
        gaps = np.fmax(effects.totals(keys)[:, LATEST], newest), newest
        if np.all(np.subtract(*map(calendar.positions, gaps)) <= _LEAP):
            return cls()
        latest, brought = _latest(effects), dict(zip(keys, newest.tolist(), strict=True))
        presents = _present(latest), _present(latest | brought)
        return cls._past(effects, calendar, keys, newest, presents)

    @classmethod
    def of_all(cls, effects: Effects, calendar: Calendar) -> "Strays":
        present = _present(latest := _latest(effects))
        since = np.full(len(latest), present)
        return cls._past(effects, calendar, list(latest), since, (present, present))

    @classmethod
    def _past(
        cls,
        effects: Effects,
        calendar: Calendar,
        keys: Sequence[str],
        since: Array,
        presents: tuple[float, float],
    ) -> "Strays":
        found = {}
        for block, asked, places in effects.find(keys):
            times = np.array(
                [calendar.positions(since[asked].clip(t)) for t in (-np.inf, *presents)]
            )
            for place in _stray(block, places, times, len(calendar.closed)).tolist():
                found[block.keys[place]] = float(block.totals[place, LATEST])
        return cls(found, presents[0])


def _latest(effects: Effects) -> dict[str, float]:
    return {
        key: time
        for block in effects.blocks
        for key, time in zip(block.keys, block.totals[:, LATEST].tolist(), strict=True)
    }


def _present(latest: dict[str, float]) -> float:
    count = min(max(_WITNESSES, int(_SHARE * len(latest))), len(latest) // 2 + 1)
    return float(np.sort(list(latest.values()))[-count])


def _stray(block: Block, tasks: Indices, given: Array, closed: int) -> Indices:
    """Return the tasks whose rows after some position are stray.

    `given` has that position, the present, and the present as further rows have it. A series may
    have paused, and rows may be late. So several rows, or those that many series have, count as
    stray only if they are fewer than the earlier ones, and leap further than those span.
    """
    path = block.series[0].path
    is_ahead = path.latest[tasks] > given[0]
    tasks, (since, *presents) = tasks[is_ahead], given[:, is_ahead]
    times, firsts = path.rows[:, PATH_TIME], path.starts[tasks]
    later = path.first_later(tasks, since)
    before, after = later - firsts, path.starts[tasks + 1] - later
    span = (before > 0) * (times[later - 1] - times[firsts])
    leap = _LEAP * np.maximum(span / np.maximum(before - 1, 1), 1.0) + closed
    is_alone = (after == 1) & (times[later] - presents[0] > leap)
    is_far = (after < before) & (times[later] - presents[1] > np.maximum(leap, span))
    return tasks[is_alone | is_far]  # type: ignore[no-any-return]
