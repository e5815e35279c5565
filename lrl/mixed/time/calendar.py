"""The spacing of a table's times, and the seasons that go with it.

A time is a number, or a date as days since 1970 on its own clock. A position counts steps.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Self

import attrs
import numpy as np

from lrl.core.arrays import Array, Indices
from lrl.mixed.design.schema import Mask

# In days.
_CYCLES = {"day": 1.0, "week": 7.0, "year": 365.2425}
# Rows must span so many cycles, or a season could not be told from a change of level.
_LEAST_CYCLES = 1.25
# For the shortest cycle and for each further one: its harmonics, and those that differ by series.
_HARMONICS = ((26, 12), (26, 3), (6, 1))
# A week of days gets more, since a weekend changes the shape of a day, and not just its level.
_IN_A_WEEK = 84
# A season of up to so many steps may have any shape. A longer one is taken to be smooth.
_ROUGH = 24
# A row may miss its day of the month by so many, as a first working day does.
_NEAR = 4
# Closed steps are looked for in a week of up to so many, which is one a second.
_MOST_STEPS = 604_800


@attrs.frozen
class Calendar:
    """How far apart a series' rows are, and after how many steps its seasons come round.

    Attributes:
        step: The usual gap between a series' rows: in months if `in_months`, else as times are.
        origin: The position 0, in the same unit.
        in_months: Whether rows are whole months apart. A date then stands for its month.
        days: Those of the month on which all series have their rows, if any. 31 is its last.
        cycles: Each season's name and its length in steps, shortest first.
        closed: The steps of the week, from the origin, at which no series ever has a row.
        outgrown: The time by which rows would show a further season. If all rows had one time, so
            that the step is a guess, it is the origin.
    """

    step: float = 1.0
    origin: float = 0.0
    in_months: bool = False
    days: tuple[int, ...] = ()
    cycles: tuple[tuple[str, float], ...] = ()
    closed: tuple[int, ...] = ()
    outgrown: float = np.inf

    @classmethod
    def of(
        cls, times: Array, owners: Indices, are_dates: bool, season: Sequence[float] | None = None
    ) -> Self:
        """Read it from rows in any order. `season` is in the times' units; for dates, steps."""
        step = _usual_gap(times, owners, 1.0 if are_dates else np.inf)
        found = cls(step, float(np.quantile(times, 0.5, method="lower")))
        if are_dates and step >= 28 and _are_months_apart(times, owners):
            months = _months(times)
            found = cls(_usual_gap(months, owners, 1.0), float(months.min()), True, _days(times, 1))
        elif are_dates and 13 <= step <= 17 and (days := _days(times, 2)):
            found = cls(_CYCLES["year"] / 24, found.origin, days=days)
        positions = found.positions(times)
        if not len(gaps := np.diff(distinct := np.unique(positions))):
            found = attrs.evolve(found, outgrown=found.origin)
        if are_dates and not (found.in_months or found.days):
            found = attrs.evolve(found, closed=_closed(positions, gaps, found.step))
        if season is not None:
            unit = 1.0 if are_dates else found.step
            cycles = [(f"{length:g}", length / unit) for length in sorted(set(season))]
            return attrs.evolve(found, cycles=tuple(c for c in cycles if c[1] >= 2))
        lengths = {"year": 12.0} if found.in_months else _CYCLES if are_dates else {}
        cycles = [(name, round(length / found.step, 4)) for name, length in lengths.items()]
        kept = tuple(c for c in cycles if _comes_round(c[1], gaps))
        awaited = min((c[1] for c in cycles if c[1] >= 2 and c not in kept), default=np.inf)
        # The rows end before any gap so long that it is mistyped.
        breaks = (gaps > awaited) & (distinct[1:] > np.median(positions))
        end = float(times[positions <= distinct[:-1][breaks].min(initial=np.inf)].max())
        outgrown = end + (np.ceil(_lacking(awaited, gaps)) - 0.5) * found.length
        return attrs.evolve(found, cycles=kept, outgrown=min(outgrown, found.outgrown))

    @property
    def lag(self) -> int:
        """The steps of the shortest season, which the seasonal naive forecast looks back."""
        return round(self.cycles[0][1]) if self.cycles else 1

    @property
    def length(self) -> float:
        """That of a step, in the times' own units."""
        return self.step * (_CYCLES["year"] / 12 if self.in_months else 1.0)

    @property
    def recurring(self) -> Mask:
        """Whether the day of the year, of the month, of the week, and the hour each come round.

        One that does not only names a date, of which nothing carries over into the future.
        """
        has_year = any(abs(self.length * steps - 365) < 8 for _, steps in self.cycles)
        return np.array([has_year, self.length < 28, self.length < 7, self.length < 1])

    def positions(self, times: Array) -> Array:
        # Rounding makes hours, which are no exact shares of a day, whole steps apart.
        found = ((_months(times) if self.in_months else times) - self.origin) / self.step
        return np.where(np.abs(found - np.rint(found)) < 1e-4, np.rint(found), found)

    def following(self, latest: Array, periods: int) -> Array:
        """Return, for each of these times, the next so many at which a row is to be expected."""
        if self.in_months:
            months = _months(latest)[:, None] + self.step * np.arange(1, periods + 1)
            day = _day_of_the_month(latest)[:, None]
            day = np.where(np.abs(day - self.days) <= _NEAR, self.days, day) if self.days else day
            return _dates(months, day) + latest[:, None] % 1
        if self.days:
            months = _months(latest)[:, None]
            # A row that is a little early stands for the day that it is near.
            passed = np.sum(_dates(months, np.array(self.days)) <= latest[:, None] + 3, axis=1)
            later, place = np.divmod(passed[:, None] + np.arange(periods), len(self.days))
            return _dates(months + later, np.array(self.days)[place]) + latest[:, None] % 1
        if not self.closed:
            return latest[:, None] + self.step * np.arange(1, periods + 1)
        week, now = round(_CYCLES["week"] / self.step), np.rint(self.positions(latest))[:, None]
        places = np.delete(np.arange(week), self.closed)
        passed = np.searchsorted(places, now % week, side="right")
        weeks, place = np.divmod(passed + np.arange(periods), len(places))
        return latest[:, None] + self.step * (week * weeks + places[place] - now % week)  # type: ignore[no-any-return]

    @property
    def names(self) -> list[str]:
        """Those of `columns`."""
        return [wave[0] for wave in self._waves]

    @property
    def varies(self) -> Mask:
        """Whether each column's effect differs by series. The finest detail is shared."""
        return np.array([wave[4] for wave in self._waves], bool)

    def columns(self, times: Array) -> Array:
        """Return the rows × waves sines and cosines of the seasons."""
        distinct, places = np.unique(times, return_inverse=True)
        return self.waves(self.positions(distinct))[places]

    def waves(self, positions: Array) -> Array:
        """Like `columns`, at these positions."""
        frequencies, phases, sizes = (np.array([w[k] for w in self._waves]) for k in (1, 2, 3))
        return sizes * np.cos(2 * np.pi * (positions[:, None] * frequencies - phases))  # type: ignore[no-any-return]

    @cached_property
    def _waves(self) -> list[tuple[str, float, float, float, bool]]:
        """Each column's name, frequency, phase and size, and whether it varies."""
        waves: list[tuple[str, float, float, float, bool]] = []
        for (name, length), (most, varying) in zip(self.cycles, _HARMONICS, strict=False):
            most = _IN_A_WEEK if waves and length <= 8 * self.cycles[0][1] else most
            taken = np.array([wave[1] for wave in waves])
            for k in range(1, min(int(length / 2), most) + 1):
                if np.isclose(taken, k / length).any():
                    continue
                size = 1.0 if length <= _ROUGH else 1 / k
                # At two steps a cycle, the sine is 0 at every row.
                for kind, phase in [("cos", 0.0), ("sin", 0.25)][: 1 + (2 * k < length)]:
                    title = f"(season {name}: {kind} {k})"
                    waves.append((title, k / length, phase, size, k <= varying))
        return waves


def _lacking(cycle: float, gaps: Array) -> float:
    """Return the further steps that a season needs. A mistyped date adds at most half a cycle."""
    return float(_LEAST_CYCLES * cycle - np.minimum(gaps, cycle / 2).sum() - 1)


def _comes_round(cycle: float, gaps: Array) -> bool:
    return cycle >= 2 and _lacking(cycle, gaps) <= 0


def _usual_gap(times: Array, owners: Indices, burst: float) -> float:
    """Return the commonest gap within a series, or the median one where none is common.

    Gaps under `burst` that take up under 1% of the time say nothing of its pace, and are left out.
    """
    order = np.lexsort([times, owners])
    gaps = np.diff(times[order])[np.diff(owners[order]) == 0]
    gaps = gaps[gaps > 0] if gaps.any() else np.diff(np.unique(times))
    return _usual(gaps, burst) if len(gaps) else 1.0


def _usual(gaps: Array, burst: float) -> float:
    _, places, counts = np.unique(np.log(gaps).round(3), return_inverse=True, return_counts=True)
    is_common = counts.max() >= 0.2 * len(gaps)
    step = (
        gaps[places == counts.argmax()].mean()
        if is_common
        else np.quantile(gaps, 0.5, method="lower")
    )
    spent, is_short = gaps.clip(max=np.quantile(gaps, 0.95, method="lower")), gaps <= 2 * step
    is_burst = step < burst and spent @ is_short < 0.01 * spent.sum()
    return _usual(gaps[~is_short], burst) if is_burst else float(step)


def _months(times: Array) -> Array:
    return np.floor(times).astype("datetime64[D]").astype("datetime64[M]").astype(np.float64)


def _first_days(months: Array) -> Array:
    return np.rint(months).astype("datetime64[M]").astype("datetime64[D]").astype(np.float64)


def _dates(months: Array, days: Array | int) -> Array:
    return np.minimum(_first_days(months) + days, _first_days(months + 1)) - 1


def _day_of_the_month(times: Array) -> Array:
    """Return 31 for a month's last day."""
    months, days = _months(times), np.floor(times)
    return np.where(days + 1 == _first_days(months + 1), 31, days - _first_days(months) + 1)


def _are_months_apart(times: Array, owners: Indices) -> bool:
    """Whether series keep to about their day of the month, as first working days do."""
    order = np.lexsort([times, owners])
    moves = np.diff(_day_of_the_month(times[order]))[np.diff(owners[order]) == 0]
    # Rows that are four weeks apart fall earlier in each month, but first Mondays come back.
    near = moves[np.abs(moves) < 7]
    is_kept = len(near) > 0.9 * len(moves) and abs(near.mean()) < 1
    return bool(is_kept or _days(times, 1))


def _days(times: Array, count: int) -> tuple[int, ...]:
    """Return so many days of the month, on or near which nearly all dates fall, or else none."""
    days = _day_of_the_month(times).astype(np.int64)
    usual = np.sort(np.argsort(-np.bincount(days, minlength=32), kind="stable")[:count])
    away = np.abs(days[:, None] - usual).min(axis=1)
    is_usual = np.mean(away <= _NEAR) >= 0.9 and np.mean(away == 0) >= 0.5
    return tuple(usual.tolist()) if is_usual else ()


def _closed(positions: Array, gaps: Array, step: float) -> tuple[int, ...]:
    """Return the week's steps that have no rows. In too few days, only the nights can be told."""
    week, day = (round(_CYCLES[name] / step, 4) for name in ("week", "day"))
    cycle = week if _comes_round(week, gaps) else day
    is_seen = _comes_round(cycle, gaps) and week <= _MOST_STEPS
    if not is_seen or cycle % 1 or np.mean(positions % 1 == 0) < 0.9:
        return ()
    counts = np.bincount((np.rint(positions) % cycle).astype(np.int64), minlength=int(cycle))
    return tuple(np.flatnonzero(np.resize(counts <= 0.02 * counts.max(), int(week))).tolist())
