"""Dates and durations as people and programs write them. Each parser gives None for other text."""

import re
from collections.abc import Collection
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache
from itertools import pairwise

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    name[:length]: number
    for number, name in enumerate(_MONTHS.split(), 1)
    for length in (3, 4 if name == "september" else 3, len(name))
}
_PARTS = {
    "Y": r"(?P<year>\d{4})",
    "y": r"(?P<year>\d{4}|\d\d)",
    "M": r"(?P<month>[a-z]{3,9})",
    "m": r"(?P<month>\d\d?)",
    "n": r"(?P<month>\d\d)",
    "d": r"(?P<day>\d\d?)(?:st|nd|rd|th)?",
    "Q": r"q(?P<quarter>[1-4])",
    "P": "m",
    "W": r"w(?P<week>\d\d)",
    "_": r"(?:[-/., ]+)",
}
ORDERS = {"dmy": "d_m_y", "mdy": "m_d_y", "ymd": "y_m_d"}


def _layouts(*texts: str) -> list[re.Pattern[str]]:
    """Each letter of a text stands for one of the parts above."""
    return [re.compile("".join(_PARTS.get(c, c) for c in text), re.A) for text in texts]


_DAYS = {
    order: _layouts("Y_m_d", "Y_M_d", "d_?M_?y", "M_d_y", own) for order, own in ORDERS.items()
}
_PERIODS = _layouts("Y[-/]n", "YPn", "m/Y", "n-Y", "M_?Y", "M-?y", "Y_M", "Y_?Q", "Q_y", "Y-?W")
_MONTH_AND_DAY = re.compile(r"([a-z]+)-?(0[1-9]|[12]\d|3[01])", re.A)
ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d[-+:.\dZ]*)?", re.A)
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]? +")
_DAY_AND_TIME = re.compile(r"(?P<day>.*?\d)(?:[t, :]+(?P<time>\d\d?:\d\d.*))?", re.S)
_TIME = re.compile(
    r"(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d(?:\.\d+)?)?)\s*(?:(?P<half>[ap])\.?m\.?)?"
    r"\s*(?P<zone>z|utc|[-+]\d\d(?::?\d\d)?)?",
    re.I,
)
_DURATION = re.compile(r"(?:(-?\d+) days?,? ?\+?)?(?:(\d+):([0-5]\d)(?::(\d\d(?:\.\d+)?))?)?", re.A)


def parse_date(text: str, order: str) -> datetime | None:
    """The moment, in UTC if it has a zone. `order` settles a date such as 01/02/03."""
    moment = parse_moment(text, order)
    try:
        return moment.astimezone(UTC).replace(tzinfo=None) if moment and moment.tzinfo else moment
    except (ValueError, OverflowError):
        return None


def parse_moment(text: str, order: str) -> datetime | None:
    """The moment as it is written, with any offset."""
    try:
        return datetime.fromisoformat(text) if ISO.fullmatch(text) else _written(text, order)
    except (ValueError, OverflowError):
        return None


def says_utc(text: str) -> bool:
    """Whether a moment is marked as UTC. An offset of 0 may also be a winter in London."""
    return text.rstrip().lower().endswith(("z", "utc"))


def _written(text: str, order: str) -> datetime | None:
    if len(text) > 80 or not (parts := _DAY_AND_TIME.fullmatch(text.lower())):
        return None
    day = _day(parts["day"], order)
    clock = _time_of_day(parts["time"]) if parts["time"] else time()
    return None if day is None or clock is None else datetime.combine(day, clock)


def parse_period(text: str) -> datetime | None:
    """The start of a month, a quarter or a week. In another century it is taken for a code."""
    try:
        day = _matched(text.lower(), _PERIODS)
    except ValueError:
        return None
    return datetime.combine(day, time()) if day and 1900 <= day.year < 2100 else None


def parse_compact(text: str) -> datetime | None:
    """A day such as 20240131, or the start of a month such as 202401."""
    try:
        return datetime.fromisoformat(text + "01" * (len(text) == 6)) if text.isdigit() else None
    except ValueError:
        return None


def may_be_days(periods: Collection[str]) -> bool:
    """Whether periods such as Jan-15 are as likely to be days that were written with no year.

    The wrong reading scatters a series: as months the days of one January span 30 years, and as
    days the months of one year span 11 months. So they may be days if they take fewer steps from
    first to last that way, or if their years would fill nearly all of 2001 to 2031.
    """
    found = [_MONTH_AND_DAY.fullmatch(text.lower()) for text in periods]
    pairs = [(_MONTH_NUMBERS[match[1]], int(match[2])) for match in found if match]
    if not pairs or len(pairs) < len(found):
        return False
    months = [12 * number + month for month, number in pairs]
    days, year = sorted(31 * month + number for month, number in pairs), 12 * 31
    # Days may run over New Year, so they span all of a year but their widest gap.
    span = year - max(later - day for day, later in pairwise([*days, days[0] + year]))
    return max(months) - min(months) > min(span, 330)


@lru_cache(maxsize=2**14)
def _day(text: str, order: str) -> date | None:
    return _matched(_WEEKDAY.sub("", text), _DAYS[order])


def _matched(text: str, layouts: list[re.Pattern[str]]) -> date | None:
    found = next(filter(None, (layout.fullmatch(text) for layout in layouts)), None)
    if found is None:
        return None
    parts = found.groupdict()
    year, month = int(parts["year"]), parts.get("month", "")
    if len(parts["year"]) == 2:
        year = 1950 + (year + 50) % 100  # from 1950 to 2049, as on Windows
    if "week" in parts:
        return date.fromisocalendar(year, int(parts["week"]), 1)
    if "quarter" in parts:
        return date(year, 3 * int(parts["quarter"]) - 2, 1)
    number = int(month) if month.isdigit() else _MONTH_NUMBERS.get(month, 0)
    return date(year, number, int(parts.get("day", 1)))


def _time_of_day(text: str) -> time | None:
    parts = _TIME.fullmatch(text.lower())
    if parts is None or (parts["half"] and int(parts["hour"]) > 12):
        return None
    hour = int(parts["hour"])
    if parts["half"]:
        hour = hour % 12 + 12 * (parts["half"] == "p")
    zone = "Z" if parts["zone"] in ("z", "utc") else parts["zone"] or ""
    return time.fromisoformat(f"{hour:02}{parts['rest']}{zone}")


def parse_duration(text: str, seconds: bool) -> timedelta | None:
    """A duration, or a time of day as the time since midnight.

    Cells with `seconds` and cells without are read apart, because 20:30 beside 1:02:10 may be
    minutes and seconds.
    """
    if text.count(":") not in (0, 1 + seconds):
        return None
    try:
        if text.endswith(("m", "M", ".")) and (clock := _time_of_day(text)) is not None:
            text = clock.isoformat()
        if not text or not (parts := _DURATION.fullmatch(text)):
            return None
        days, hours, minutes, rest = map(float, parts.groups("0"))
        length = timedelta(days, rest, minutes=minutes, hours=hours)
    except (ValueError, OverflowError):
        return None
    return length if abs(length.days) <= 10**7 else None
