"""The calendar's next times are those of pandas' date ranges."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from lrl.mixed.time.calendar import Calendar


def days(dates):
    return np.asarray((dates - pd.Timestamp(0)) / pd.Timedelta(days=1))


def calendar_of(times, are_dates=True, season=None, series=3):
    owners = np.repeat(np.arange(series), len(times))
    order = np.random.default_rng(0).permutation(len(owners))
    return Calendar.of(np.tile(times, series)[order], owners[order], are_dates, season)


@pytest.mark.parametrize(
    ("frequency", "n", "cycles"),
    [
        ("ME", 37, {"year": 12}),
        ("MS", 37, {"year": 12}),
        ("2ME", 20, {"year": 6}),
        ("QE", 13, {"year": 4}),
        ("QS-FEB", 13, {"year": 4}),
        ("YE", 9, {}),
        ("YS", 9, {}),
        ("SMS", 80, {"year": 24}),
        ("SME", 80, {"year": 24}),
        ("2W", 80, {"year": 26.0888}),
        ("W-WED", 120, {"year": 52.1775}),
        ("4W", 40, {"year": 13.0444}),
        ("D", 60, {"week": 7}),
        ("D", 800, {"week": 7, "year": 365.2425}),
        ("B", 63, {"week": 7}),
        ("h", 100, {"day": 24}),
        ("h", 500, {"day": 24, "week": 168}),
        ("15min", 300, {"day": 96}),
        ("bh", 200, {"day": 24, "week": 168}),
    ],
)
def test_regular_dates_go_on_from_each_series_own_end(frequency, n, cycles):
    times = days(pd.date_range("2021-01-04", periods=n + 50, freq=frequency))
    calendar = calendar_of(times[:n])
    assert dict(calendar.cycles) == cycles
    ends = np.arange(n - 8, n)
    expected = times[ends[:, None] + np.arange(1, 51)]
    assert_allclose(calendar.following(times[ends], 50), expected, rtol=0, atol=1e-7)


@pytest.mark.parametrize("day", [15, 28, 30])
def test_a_day_of_the_month_comes_back_after_february(day):
    start = pd.Timestamp(2021, 1, day, 9)
    times = days(pd.DatetimeIndex([start + pd.DateOffset(months=k) for k in range(50)]))
    assert_allclose(calendar_of(times[:26]).following(times[25:26], 24)[0], times[26:], rtol=1e-13)


def test_each_series_may_have_its_own_day_of_the_month():
    starts = [pd.Timestamp(2021, 1, day) for day in (3, 12, 21, 31)]
    dates = [start + pd.DateOffset(months=k) for start in starts for k in range(40)]
    times = days(pd.DatetimeIndex(dates)).reshape(4, 40)
    calendar = Calendar.of(times[:, :30].ravel(), np.arange(4).repeat(30), True)
    assert calendar.cycles == (("year", 12),)
    assert calendar.following(times[:, 29], 10).tolist() == times[:, 30:].tolist()


@pytest.mark.parametrize("frequency", ["BME", "BMS", "BQE"])
def test_working_days_stand_for_their_months(frequency):
    dates = pd.date_range("2021", periods=50, freq=frequency)
    found = calendar_of(days(dates[:30])).following(days(dates[29:30]), 20)[0]
    assert np.abs(found - days(dates[30:])).max() <= 2


def test_nights_are_closed_after_a_few_days():
    hours = pd.date_range("2024-05-06", periods=24 * 14, freq="h")
    times = days(hours[(hours.hour >= 8) & (hours.hour < 18)])
    assert_allclose(calendar_of(times[:40]).following(times[39:40], 100)[0], times[40:], rtol=1e-12)


@pytest.mark.parametrize("season", [[], [14]])
def test_weekends_are_closed_whatever_the_season(season):
    times = days(pd.bdate_range("2024-01-01", periods=60))
    calendar = calendar_of(times[:40], season=season)
    assert [length for _, length in calendar.cycles] == season
    assert calendar.following(times[39:40], 20)[0].tolist() == times[40:].tolist()


@pytest.mark.parametrize("frequency", ["ME", "W", "D", "B", "h"])
def test_gaps_change_nothing(frequency):
    times = days(pd.date_range("2010-01-01", periods=420, freq=frequency))
    kept = np.random.default_rng(0).random((5, 400)) < 0.7
    owners, places = np.nonzero(kept)
    calendar = Calendar.of(times[places], owners, True)
    assert_allclose(calendar.following(times[399:400], 20)[0], times[400:], rtol=0, atol=1e-7)


def test_uneven_times_go_on_by_their_median_gap():
    gaps = np.random.default_rng(0).exponential(3, 201)
    times = 19_000 + np.append(0, gaps.cumsum())
    found = calendar_of(times).following(times[-1:], 4)[0]
    assert_allclose(found - times[-1], np.median(gaps) * np.arange(1, 5))


def test_bursts_of_rows_do_not_set_the_pace():
    times = (19_000 + 7 * np.arange(30)[:, None] + np.arange(6) / 1440).ravel()
    assert calendar_of(times).step == pytest.approx(7, abs=0.01)


def test_a_season_of_numbers_is_in_their_units():
    times = 2000 + np.arange(40) / 4
    assert calendar_of(times, False).cycles == ()
    calendar = calendar_of(times, False, [1])
    assert calendar.lag == 4
    assert calendar.following(times[-1:], 3)[0].tolist() == [2010, 2010.25, 2010.5]
    assert_allclose(calendar.columns(times + 1), calendar.columns(times), atol=1e-9)


def test_a_short_yearly_event_keeps_its_days():
    dates = pd.DatetimeIndex(
        [f"{year}-12-0{day}" for year in range(2018, 2024) for day in (1, 2, 3)]
    )
    assert calendar_of(days(dates)).step == 1


def test_first_mondays_stand_for_their_months():
    assert calendar_of(days(pd.date_range("2021", periods=30, freq="WOM-1MON"))).in_months


@pytest.mark.parametrize(
    ("frequency", "n"), [("MS", 3), ("MS", 14), ("D", 5), ("D", 300), ("W", 40)]
)
def test_a_calendar_is_outgrown_when_a_new_one_has_a_further_season(frequency, n):
    times = days(pd.date_range("2021", periods=500, freq=frequency))
    first = calendar_of(times[:n])
    count = np.searchsorted(times, first.outgrown)
    assert (
        calendar_of(times[: count - 1]).cycles
        == first.cycles
        != calendar_of(times[: count + 1]).cycles
    )
