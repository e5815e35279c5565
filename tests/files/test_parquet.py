"""Parquet, as pandas, Polars, DuckDB, Spark and Dask write it, gives what a CSV of it would."""

import uuid
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow.parquet import ParquetWriter, write_table

from lrl.core.errors import InputError
from lrl.files.options import Reading
from lrl.files.table import read_table
from lrl.tables.arrow import for_polars

ID = uuid.UUID("cc4b3b2a-5ee2-4d46-a3f8-f9d2cbb36e96")


def test_parquet_keeps_its_types(load, tmp_path):
    path = tmp_path / "odd [1] name"
    frame = pl.DataFrame(
        {
            "store": [7.0, 12.0],
            "day": [date(2024, 1, 2), None],
            "moment": pl.Series([datetime(2024, 1, 2, 3)] * 2).dt.replace_time_zone("Etc/GMT-2"),
            "wait": [timedelta(days=1, hours=6), timedelta(0)],
            "code": pl.Series(["1", "2"], dtype=pl.Categorical),
            "^x.*$": [True, False],
            "__index_level_0__": [4, 9],
            "sales": [0.1 + 0.2, float("nan")],
        }
    )
    frame.write_parquet(path)
    assert load(path) == {
        "store": ["7", "12"],
        "day": [datetime(2024, 1, 2), None],
        "moment": [datetime(2024, 1, 2, 1)] * 2,
        "wait": [timedelta(days=1, hours=6), timedelta(0)],
        "code": ["1", "2"],
        "^x.*$": [True, False],
        "sales": [0.1 + 0.2, None],
    }


def test_a_folder_of_parquet_files_is_one_table(load, tmp_path):
    parts = {"store=007": {"x": [1], "sales": [2.5]}, "store=a%2Fb": {"sales": [3], "x": ["4"]}}
    for name, columns in parts.items():
        (tmp_path / name).mkdir()
        pl.DataFrame(columns).write_parquet(tmp_path / name / "part.parquet")
    assert load(tmp_path) == {"store": ["007", "a/b"], "x": [1, 4], "sales": [2.5, 3]}
    pl.DataFrame({"x": ["5", "?"], "sales": 1}).write_parquet(tmp_path / name / "z.parquet")
    with pytest.raises(InputError, match=r"z\.parquet, row 2, column 'x'"):
        load(tmp_path)


def periods(first, frequency):
    return pa.Table.from_pandas(pd.DataFrame({"x": [pd.Period(first, frequency)]}))["x"]


UNUSUAL = {
    "month": (periods("2024-03", "M"), datetime(2024, 3, 1)),
    "quarter": (periods("2024-04", "Q"), datetime(2024, 4, 1)),
    "day": (periods("2024-03-05", "D"), datetime(2024, 3, 5)),
    "year": (periods("2024", "Y"), 2024),
    "offset": (pa.array([0], pa.timestamp("ms", "+05:30")), datetime(1970, 1, 1)),
    "zone": (pa.array([0], pa.timestamp("ms", "tzlocal()")), datetime(1970, 1, 1)),
    "nanoseconds": (pa.array([1_000_001], pa.duration("ns")), timedelta(milliseconds=1)),
    "decimal": (pa.array([Decimal("1.659")]), 1.659),
    "tiny decimal": (pa.array([Decimal("0.000000012")]), 1.2e-8),
    "wide decimal": (pa.array([Decimal("1.659")], pa.decimal256(50, 3)), 1.659),
    "uuid": (pa.array([ID.bytes], pa.uuid()), str(ID)),
}


@pytest.mark.parametrize(("column", "value"), UNUSUAL.values(), ids=UNUSUAL)
def test_an_unusual_column_is_read_for_what_it_is(load, tmp_path, column, value):
    write_table(pa.table({"store": ["a"], "x": column, "sales": ["2,5"]}), tmp_path / "a")
    assert load(tmp_path / "a") == {"store": ["a"], "x": [value], "sales": [2.5]}


def test_duckdb_writes_uuids_and_intervals(load, tmp_path):
    query = f"SELECT '{ID}'::UUID store, INTERVAL '3 days 6 hours' x, 1 sales"
    duckdb.sql(query).write_parquet(str(tmp_path / "a"))
    assert load(tmp_path / "a") == {"store": [str(ID)], "x": [timedelta(3.25)], "sales": [1]}


def test_infinite_dates_trouble_only_their_own_columns(load, tmp_path):
    columns = "'infinity'::DATE d, '-infinity'::TIMESTAMP t, {'a': 'infinity'::DATE} s"
    duckdb.sql(f"SELECT 'a' store, {columns}, 1 sales").write_parquet(str(tmp_path / "a"))
    assert load(tmp_path / "a", roles={"drop": ["d", "t", "s"]}) == {"store": ["a"], "sales": [1]}


def test_a_decimal_id_keeps_its_digits(load, tmp_path):
    ids = pa.array([Decimal(0)], pa.decimal128(38, 9))
    write_table(pa.table({"store": ids, "sales": [1]}), tmp_path / "a")
    assert load(tmp_path / "a")["store"] == ["0.000000000"]


def test_only_some_parts_may_have_an_index(load, tmp_path):
    frame = pd.DataFrame({"store": "a", "sales": range(6)})
    for part, rows in enumerate([[5, 2, 3], slice(2), [4, 1, 2]]):
        frame.iloc[rows].to_parquet(tmp_path / f"{part}.parquet")
    assert load(tmp_path)["sales"] == [5, 2, 3, 0, 1, 4, 1, 2]


def test_integers_of_128_bits_are_refused_with_the_remedy(load, tmp_path):
    frame = pl.DataFrame({"store": pl.Series([10**30 + 1], dtype=pl.Int128), "sales": 1})
    frame.write_parquet(tmp_path / "a")
    with pytest.raises(InputError, match=r"Int128.*Cast it to text"):
        load(tmp_path / "a")


def test_the_code_for_missing_is_found_in_single_precision(load, tmp_path):
    x = pl.Series([-999.9, 0.5], dtype=pl.Float32)
    pl.DataFrame({"store": "a", "x": x, "sales": 1}).write_parquet(tmp_path / "a")
    assert load(tmp_path / "a", missing=("-999.9",))["x"] == [None, 0.5]


def test_every_part_of_a_folder_is_read_once(load, tmp_path):
    table, elsewhere = tmp_path / "table", tmp_path / "elsewhere"
    for sales, path in enumerate([table / "store=a" / "000000_0", elsewhere / "0.parquet"]):
        path.parent.mkdir(parents=True)
        pl.DataFrame({"__null_dask_index__": [5], "sales": sales}).write_parquet(path)
    (table / "README").write_text("Not a part.")
    (table / "store=b").symlink_to(elsewhere)
    (table / "latest").symlink_to(table / "store=a")
    (elsewhere / "up").symlink_to(table)
    assert load(table) == {"store": ["a", "b"], "sales": [0, 1]}
    (table / "store=c").symlink_to(tmp_path / "gone")
    with pytest.raises(InputError, match="store=c is a link to nothing"):
        load(table)


@pytest.mark.parametrize(
    ("log", "name"),
    [("_delta_log/0.json", "Delta"), (".hoodie/x", "Hudi"), ("metadata/v1.metadata.json", "Ice")],
)
def test_a_folder_with_a_log_of_versions_is_refused(load, tmp_path, log, name):
    pl.DataFrame({"store": ["a"], "sales": 1}).write_parquet(tmp_path / "0.parquet")
    (tmp_path / log).parent.mkdir()
    (tmp_path / log).touch()
    with pytest.raises(InputError, match=f"{name}.* table.*Export its current version"):
        load(tmp_path)


def test_sparks_dates_may_lie_beyond_the_range_of_nanoseconds(load, tmp_path):
    days = [datetime(9999, 12, 31), datetime(1600, 1, 1), datetime(2024, 1, 2, 3, 4, 5, 678)]
    table = pa.table({"store": ["a"] * 3, "x": days, "sales": [1, 2, 3]})
    write_table(table, tmp_path / "a", use_deprecated_int96_timestamps=True, store_schema=False)
    assert load(tmp_path / "a")["x"] == days


@pytest.mark.parametrize("writer", ["pandas", "arrow", "pandas' metadata alone"])
def test_a_category_of_integers_stays_one(load, tmp_path, writer):
    frame = pd.DataFrame({"store": "a", "x": pd.Categorical([95, 97, 95]), "sales": [1, 2, 3]})
    table = pa.Table.from_pandas(frame)
    if writer == "pandas' metadata alone":
        with ParquetWriter(tmp_path / "a", table.schema, store_schema=False) as file:
            file.write_table(table)
            file.add_key_value_metadata(table.schema.metadata)
    else:
        write_table(
            table if writer == "pandas" else table.replace_schema_metadata(), tmp_path / "a"
        )
    assert load(tmp_path / "a")["x"] == ["95", "97", "95"]


def test_a_table_is_typed_if_all_its_files_are(tmp_path):
    frame, paths = pl.DataFrame({"x": [1]}), [str(tmp_path / name) for name in "ab"]
    frame.write_parquet(paths[0])
    frame.write_csv(paths[1])
    for own, is_typed in ((paths[:1], True), (paths, False), (paths[::-1], False)):
        with read_table(own, ["x"], Reading()) as table:
            assert table.is_typed == is_typed


def zoned(zone):
    return pa.array([0, None], pa.timestamp("s", zone))


INDIA = "1970-01-01 05:30:00.000+05:30"
ARROW = {
    "offset": (zoned("+05:30"), INDIA),
    "offset with no colon": (zoned("+0530"), INDIA),
    "offset in a dictionary": (zoned("+05:30").dictionary_encode(), INDIA),
    "whole hours": (zoned("-03:00"), datetime(1970, 1, 1, tzinfo=UTC)),
    "nameless zone": (zoned("tzlocal()"), datetime(1970, 1, 1, tzinfo=UTC)),
    "interval": (pa.array([(1, 2, 10**9), None], pa.month_day_nano_interval()), timedelta(32, 1)),
    "integer category": (pa.array([95, None]).dictionary_encode(), "95"),
    "text category": (pa.array(["a", None]).dictionary_encode(), "a"),
}


@pytest.mark.parametrize(("column", "value"), ARROW.values(), ids=ARROW)
def test_an_arrow_table_reaches_polars_with_its_meaning(column, value):
    found = for_polars("x", pa.chunked_array([column, column]))
    assert found.to_list() == [value, None] * 2
    assert (found.dtype == pl.Categorical) == pa.types.is_dictionary(column.type)


def test_an_arrow_column_that_polars_cannot_hold_is_refused_by_name():
    nested = pa.StructArray.from_arrays([zoned("+05:30")], ["at"])
    with pytest.raises(InputError, match="Column 'x' has the Arrow type struct"):
        for_polars("x", nested)
