"""A time is read on its column's own wall clock."""

from datetime import UTC, datetime
from importlib.metadata import version

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import lrl
from lrl.tables import frames
from lrl.tables.columns import Column
from lrl.tables.times import Clock

# Both changes of 2024 lie within them.
HOURS = pd.date_range("2024-03-30", "2024-10-29", freq="7h", tz="Europe/Berlin")
HOLDERS = {
    "pandas": lambda t: pd.DataFrame({"t": t}),
    "categorical": lambda t: pd.DataFrame({"t": pd.Categorical(t)}),
    "pandas on arrow": lambda t: pa.table({"t": t}).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": lambda t: pl.from_pandas(pd.DataFrame({"t": t})),
    "arrow": lambda t: pa.table({"t": t}),
    "records": lambda t: [{"t": each} for each in t.to_pydatetime()],
    "text": lambda t: pd.DataFrame({"t": [each.isoformat(timespec="minutes") for each in t]}),
    "written": lambda t: pl.DataFrame({"t": t.strftime("%d %b %Y %H:%M %z").to_list()}),
}


def cells(table):
    return frames.cells(frames.as_table(table), "t")


def clock_of(table):
    return Clock.fit("t", cells(table), np.ones(len(table)), None)


def wall(times):
    return ((times.tz_localize(None) - pd.Timestamp(0)) / pd.Timedelta(days=1)).tolist()


def texts(*written):
    return [{"t": text} for text in written]


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/St_Johns", "UTC"])
def test_every_holder_gives_the_wall_clock(holder, zone):
    table = HOLDERS[holder](times := HOURS.tz_convert(zone))
    assert clock_of(table).read(cells(table)).tolist() == wall(times)


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("zone", ["Europe/Berlin", "dateutil/Europe/Berlin", "+05:30", "-03:00"])
def test_later_rows_are_converted_to_the_zone_and_naive_ones_are_in_it(holder, zone):
    if zone.startswith("dateutil") and version("pandas") < "3" <= version("python-dateutil"):
        pytest.skip("This pandas cannot use the zones of this dateutil.")
    clock = clock_of(pd.DataFrame({"t": (times := HOURS.tz_convert(zone))[:3]}))
    for other in ("UTC", "Asia/Tokyo"):
        assert clock.read(cells(HOLDERS[holder](HOURS.tz_convert(other)))).tolist() == wall(times)
    assert clock.read(cells(HOLDERS[holder](times.tz_localize(None)))).tolist() == wall(times)


def test_arrow_may_have_an_offset_that_polars_lacks():
    table = pa.table({"t": (times := HOURS.tz_convert("+05:30"))})
    assert clock_of(table).read(cells(table)).tolist() == wall(times)


@pytest.mark.parametrize("holder", ["pandas", "text"])
def test_one_record_is_read_like_many(holder):
    clock = clock_of(HOLDERS[holder](HOURS))
    for moment, expected in zip(HOURS[:9], wall(HOURS), strict=False):
        for cell in (moment.to_pydatetime(), moment.isoformat(), moment.tz_localize(None)):
            assert clock.plain(cell) == expected


def test_missing_times_are_refused_only_where_needed():
    table = pd.DataFrame({"t": HOURS[:3].insert(1, pd.NaT)})
    found = clock_of(table).read(cells(table), False)
    assert found.tolist() == [wall(HOURS)[0], 0, *wall(HOURS)[1:3]]
    with pytest.raises(lrl.InputError, match=r"row 1 .* missing time"):
        clock_of(table).read(cells(table))


@pytest.mark.parametrize(
    ("seen", "later", "hour"),
    [
        (["+01:00"], "+02:00", 8),
        (["+00:00"], "+01:00", 8),
        (["+01:00"], "Z", 9),
        (["+05:30"], "+00:00", 13.5),
        (["Z"], "+01:00", 7),
        (["+01:00", "+02:00"], "", 8),
        ([""], "+09:00", 8),
        (["+01:00"], "+00:00", None),
        (["+01:00", "+02:00"], "Z", None),
        (["+01:00", "+02:00"], "-04:00", None),
    ],
)
def test_rows_are_placed_among_offsets_or_refused(seen, later, hour):
    clock = clock_of(texts(*(f"2024-01-05T08:00{offset}" for offset in seen)))
    row = cells(texts(f"2024-07-01T08:00{later}"))
    if hour is None:
        with pytest.raises(lrl.InputError, match=r"column 't'.*2024-07-01.*cannot be placed"):
            clock.read(row)
    else:
        assert 24 * (clock.read(row)[0] % 1) == pytest.approx(hour)


def test_an_old_clock_and_a_feature_read_utc():
    table, expected = pd.DataFrame({"t": HOURS}), wall(HOURS.tz_convert("UTC"))
    clock = Clock(column := Column("t", "date"))
    assert clock.read(cells(table)).tolist() == column.numbers(cells(table)).tolist() == expected
    assert clock.plain(HOURS[0].isoformat()) == expected[0]
    assert clock.plain(datetime(1970, 1, 2, tzinfo=UTC)) == 1


@pytest.mark.parametrize("frequency", ["M", "Q", "Q-MAR", "Y", "W", "W-TUE", "D", "h"])
def test_a_period_is_its_start(frequency):
    periods = pd.period_range("2024-01-01", periods=9, freq=frequency)
    for table in (pd.DataFrame({"t": periods}), [{"t": period} for period in periods]):
        assert clock_of(table).read(cells(table)).tolist() == wall(periods.start_time)


@pytest.mark.parametrize("written", [("2024-04", "2024-07"), ("2024 Q2", "2024 Q3")])
def test_a_written_period_is_its_start(written):
    table = texts(*written)
    expected = wall(pd.to_datetime(["2024-04-01", "2024-07-01"]))
    assert clock_of(table).read(cells(table)).tolist() == expected
