import csv
import io
import uuid
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from lrl.core.errors import InputError
from lrl.tables.frames import as_table
from lrl.tables.ids import split_key, task_ids
from lrl.tables.spelling import spell

NEW_YORK = ZoneInfo("America/New_York")
IDS = {
    "int": [7, -3, 2**63 - 1, 2**63 - 2],
    "float": [7.0, 0.1, 1e20, 1.5e-5, 1e-7, -0.0],
    "text": ["007", "7", "NA", "nan", "None", "1.10", "1.1", "1e5", "é"],
    "bool": [True, False],
    "date": [date(2020, 1, 2), date(1900, 12, 30)],
    "midnight": [datetime(2020, 1, 2), datetime(2020, 1, 10)],
    "datetime": [datetime(2020, 1, 2), datetime(2020, 1, 2, 3, 4, 50, 600)],
    "zoned": [datetime(2020, 1, 1, 19, tzinfo=NEW_YORK), datetime(2020, 7, 1, tzinfo=NEW_YORK)],
    "time": [time(3, 4), time(0, 0), time(3, 4, 10, 500)],
    "decimal": [Decimal("1.50"), Decimal("7.00")],
}
PANDAS_ONLY = {
    "uuid": [uuid.UUID(int=1), uuid.UUID(int=2**100)],
    "tuple": [(1, "a"), (1, "b")],
    "mixed": [1, True, "a", 2.5, date(2020, 1, 2)],
    "days": [timedelta(days=1), timedelta(days=-2)],
    "duration": [timedelta(days=1), timedelta(hours=-1), timedelta(seconds=1.5)],
    "float32": np.array([0.1, 3], dtype=np.float32),
    "nanoseconds": pd.to_datetime([1, 2], unit="ns"),
    "period": pd.period_range("2020-01", periods=2, freq="M"),
    "categorical": pd.Categorical([3, 1], categories=[3, 2, 1]),
    "nullable": pd.array([2**62 + 1, 2**62], dtype="Int64"),
    "arrow": pd.array([date(2020, 1, 2), date(2020, 1, 3)], dtype="date32[pyarrow]"),
}


def row_keys(X, task="t"):
    keys, codes = task_ids(as_table(X), task)
    assert keys == sorted(set(keys))
    assert codes.dtype == np.int64
    return [keys[code] for code in codes]


def as_text(written):
    return pl.DataFrame({"t": [row["t"] for row in csv.DictReader(io.StringIO(written))]})


@pytest.mark.parametrize("kind", IDS)
def test_ids_agree_across_libraries_and_their_csv_files(kind):
    values = IDS[kind]
    from_pandas, from_polars = pd.DataFrame({"t": values}), pl.DataFrame({"t": values})
    expected = row_keys(np.array(values, dtype=object)[:, None], 0)
    assert len(set(expected)) == len(values)
    assert row_keys(from_pandas) == expected
    assert row_keys(from_polars) == expected
    assert row_keys(as_text(from_pandas.to_csv())) == expected
    assert row_keys(as_text(from_polars.write_csv())) == expected


@pytest.mark.parametrize("kind", PANDAS_ONLY)
def test_pandas_ids_agree_with_their_csv_file(kind):
    frame = pd.DataFrame({"t": PANDAS_ONLY[kind]})
    assert len(set(row_keys(frame))) == len(frame)
    assert row_keys(frame) == row_keys(as_text(frame.to_csv()))


def test_spellings():
    assert {spell(v) for v in (7, 7.0, "7", "7.0", " 7 ", np.int8(7), np.float32(7))} == {"7"}
    assert [spell(v) for v in ("007", "007.0", "1.10", "NA")] == ["007", "007.0", "1.10", "NA"]
    day = (date(2020, 1, 2), datetime(2020, 1, 2, tzinfo=UTC), "2020-01-01T19:00:00-0500")
    assert {spell(v) for v in day} == {"2020-01-02"}
    assert spell("2020-13-45 10:00:00") == "2020-13-45 10:00:00"


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.integers() | st.floats() | st.datetimes() | st.timedeltas() | st.times() | st.text())
def test_a_key_is_its_own_spelling(value):
    assert spell(spell(value)) == spell(value)


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum(["c", "b", "a", "z"])])
@pytest.mark.parametrize("repeats", [1, 500])
def test_polars_text(dtype, repeats):
    values = ["b", "a", "c", "a"] * repeats
    assert row_keys(pl.DataFrame({"t": pl.Series(values, dtype=dtype)})) == values
    with pytest.raises(InputError, match=f"column 't', row {len(values)} "):
        row_keys(pl.DataFrame({"t": pl.Series([*values, None], dtype=dtype)}))


def test_several_columns_join_unambiguously():
    rows = [("a,b", "c"), ("a", "b,c"), ('a", "b', "\\"), ("a b", "c"), ("a", "b,c")]
    keys = row_keys(pd.DataFrame(rows, columns=["p", "q"]), ["p", "q"])
    assert [tuple(split_key(key, 2)) for key in keys] == rows
    assert split_key('["a"]', 1) == ['["a"]']


def test_no_task_column_is_one_task():
    assert row_keys(np.eye(2), None) == ["", ""]
    assert split_key("", 0) == []


def test_columns_by_position():
    X = np.array([[0.5, 2], [1.5, 0]])
    for table in (X, sparse.coo_matrix(X), pd.DataFrame(X), pl.DataFrame(X)):
        assert row_keys(table, 1) == row_keys(table, -1) == ["2", "0"]
    assert row_keys([[2**60 + 1, 0.5]], 0) == [str(2**60 + 1)]


@pytest.mark.parametrize(
    "values",
    [
        [1.0, np.nan],
        ["a", None],
        ["a", " "],
        pd.array([1, None], dtype="Int64"),
        pd.Categorical(["a", None]),
        pd.to_datetime(["2020-01-01", None]),
        np.array([1, pd.NA], dtype=object),
    ],
)
def test_a_missing_id_names_the_column_and_row(values):
    with pytest.raises(InputError, match=r"column 't', row 1 .* missing task id"):
        row_keys(pd.DataFrame({"t": values}))


def test_a_missing_column_is_named():
    with pytest.raises(InputError, match=r"'t' is missing. The columns are 'T'"):
        row_keys(pd.DataFrame({"T": [1]}))
    with pytest.raises(InputError, match=r"'t' is missing.*positions 0 to 1"):
        row_keys(np.eye(2))
