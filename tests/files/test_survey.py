"""What a column is taken to hold, and what is refused rather than guessed."""

from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest

from lrl.core.errors import InputError
from lrl.files import sources
from lrl.tables.encoder import Encoder
from lrl.tables.frames import as_table


def column(*cells, separator="\t"):
    rows = [("store", "x", "sales"), *(("a", cell, "1") for cell in cells)]
    return "".join(separator.join(row) + "\n" for row in rows)


JANUARY_31, MARCH_2 = datetime(2024, 1, 31), datetime(2024, 3, 2)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1.234", "2.5"], [1.234, 2.5]),
        (["–5", "–3"], [-5, -3]),
        (["1:30:00", "12:00:00"], [timedelta(hours=1.5), timedelta(hours=12)]),
        (["1,234", "2,5"], [1.234, 2.5]),
        (["1,234", "0,125"], [1.234, 0.125]),
        (["1.234", "1.234.567"], [1234, 1234567]),
        (["1.234,5", "1 000", "-1,5E-2"], [1234.5, 1000, -0.015]),
        (["1,234", "1'000.5", "12,34,567"], [1234, 1000.5, 1234567]),
        (["TRUE", "false", ""], [True, False, None]),
        (["01234", "98101"], ["01234", "98101"]),
        (["1", "2", "many", "few", "few"], ["1", "2", "many", "few", "few"]),
        (["None", "NA", "18-24"], ["None", None, "18-24"]),
        (["31/01/2024", "02/03/2024"], [JANUARY_31, MARCH_2]),
        (["1/31/24", "3/2/24"], [JANUARY_31, MARCH_2]),
        (["31.01.2024", "2.3.2024"], [JANUARY_31, MARCH_2]),
        (["2024/01/31", "2024-3-2"], [JANUARY_31, MARCH_2]),
        (["31 Jan 2024", "March 2, 2024", "02-Mar-24"], [JANUARY_31, MARCH_2, MARCH_2]),
        (["Wednesday, January 31, 2024", "Sat 2nd March 2024"], [JANUARY_31, MARCH_2]),
        (["15 Sept 2024", "1 August 2024"], [datetime(2024, 9, 15), datetime(2024, 8, 1)]),
        (["1/31/65", "1/31/49", "1/31/2065"], [datetime(y, 1, 31) for y in (1965, 2049, 2065)]),
        (["1/31/2024 2:30\u202fPM"], [datetime(2024, 1, 31, 14, 30)]),
        (["2024-01-31T01:00:00+01:00", "2024-03-02 12:00 AM"], [JANUARY_31, MARCH_2]),
        (["2024-01-31 14:30:05.5Z"], [datetime(2024, 1, 31, 14, 30, 5, 500_000)]),
        *(
            (months, [datetime(2024, 1, 1), datetime(2023, 10, 1)])
            for months in (
                ["2024-01", "2023-10"],
                ["Jan-24", "OCT-23"],
                ["January 2024", "Oct 2023"],
                ["01/2024", "10/2023"],
                ["2024Q1", "Q4 2023"],
                ["2024M01", "OCT23"],
            )
        ),
        (["2024-W05", "2020-W53"], [datetime(2024, 1, 29), datetime(2020, 12, 28)]),
        (["31JAN2024", "02MAR24:00:00:00"], [JANUARY_31, MARCH_2]),
        (["9:30", "14:05", "2:05 PM"], [timedelta(minutes=m) for m in (570, 845, 845)]),
        (["2010-11", "2011-12", "2012-13"], ["2010-11", "2011-12", "2012-13"]),
        (["2010-11", "2011-12"], ["2010-11", "2011-12"]),
        (["4000-10", "1001-01"], ["4000-10", "1001-01"]),
        (["May", "June", "Q1"], ["May", "June", "Q1"]),
    ],
)
def test_cells_are_read_as_their_column_shows_in_a_file_and_in_a_frame(load, cells, values):
    assert load(column(*cells))["x"] == values
    text, typed = (as_table(pd.DataFrame({"x": own})) for own in (cells, values))
    if "NA" not in cells:
        found, expected = Encoder.fit(text), Encoder.fit(typed)
        assert found.columns == expected.columns
        np.testing.assert_allclose(found.center, expected.center, rtol=1e-14)
        np.testing.assert_allclose(found.transform(text), expected.transform(typed))


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["01/02/2024", "01/03/2024"], "more than one date"),
        (["5 mg", "10 mg"], "with no units"),
        (["Jan-15", "Jan-16"], "a day with no year"),
    ],
)
def test_what_might_be_labels_stops_a_file_and_a_frame(load, cells, cause):
    with pytest.raises(InputError, match=cause):
        load(column(*cells))
    with pytest.raises(InputError, match=f"column 'x', row 0.*{cause}.*types="):
        Encoder.fit(as_table({"x": cells}))


@pytest.mark.parametrize(
    ("content", "flag", "option", "value"),
    [
        (column("1,234"), "--decimal", {"decimal": "point"}, 1234),
        (column("1,234"), "--decimal", {"decimal": "comma"}, 1.234),
        (column("1.234", separator=";"), "--decimal", {"decimal": "comma"}, 1234),
        (column("12.500", "987"), "--decimal", {"decimal": "comma"}, 12500),
        (column("02/03/2024"), "--date-order", {"date_order": "dmy"}, MARCH_2),
        (column("03/02/2024"), "--date-order", {"date_order": "mdy"}, MARCH_2),
        (column("24-03-02"), "--date-order", {"date_order": "ymd"}, MARCH_2),
        (column("?", "1", "2"), r"--missing '\?'", {"missing": ("?",)}, None),
        (column("A", "1", "2"), "--type x=", {"roles": {"types": {"x": "category"}}}, "A"),
    ],
)
def test_an_ambiguous_cell_is_refused_until_an_option_settles_it(
    load, content, flag, option, value
):
    with pytest.raises(InputError, match=f"row 2, column 'x'.*{flag}"):
        load(content)
    assert load(content, **option)["x"][0] == value


@pytest.mark.parametrize("step", ["D", "B", "W"])
@pytest.mark.parametrize(
    ("first", "days"), [("2024-01-10", 14), ("2024-03-01", 90), ("2023-12-18", 28), ("2024", 365)]
)
def test_days_with_no_year_are_not_read_as_months(load, monkeypatch, first, days, step):
    monkeypatch.setattr(sources, "CHUNK_CELLS", 1)
    dates = pd.date_range(first, pd.Timestamp(first) + pd.Timedelta(days=days), freq=step)
    with pytest.raises(InputError, match=r"row 2, column 'x'.*a day with no year.*--type x=date"):
        load(column(*dates.strftime("%b-%d")))


@pytest.mark.parametrize("step", ["MS", "QS"])
@pytest.mark.parametrize(
    ("first", "last"),
    [("2024-01", "2024-04"), ("2023-10", "2024-02"), ("2001", "2026"), ("1980", "2026")],
)
def test_months_with_short_years_are_not_taken_for_days(load, first, last, step):
    months = pd.date_range(first, last, freq=step)
    assert load(column(*months.strftime("%b-%y")))["x"] == list(months)


def test_a_type_says_that_what_could_be_days_is_months(load):
    found = load(column("Dec-22", "Dec-23"), roles={"types": {"x": "date"}})
    assert found["x"] == [datetime(2022, 12, 1), datetime(2023, 12, 1)]


def test_another_column_can_settle_the_decimal_mark(load):
    assert load("store;x;sales\na;1.234;2,5\n")["x"] == [1234]
    assert load("store;x;sales\na;1.234;2.5\n")["x"] == [1.234]


def test_commas_between_cells_settle_the_decimal_mark(load):
    assert load(column("1.234", separator=","))["x"] == [1.234]


@pytest.mark.parametrize(
    ("cells", "row"),
    [
        (["1", "2", "about 3", "4"], 4),
        (["1.5", "2.5", "3,5"], 4),
        (["1", "inf"], 3),
        (["1", "1e999"], 3),
        (["1", "10²"], 3),
        (["5", "(3)", "(4)"], 3),
        (["5", "-", "-", "-"], 3),
        (["$5", "$6"], 2),
        (["5%", "6%"], 2),
        (["5kg", "6kg"], 2),
        (["R$ 5", "R$ 6"], 2),
        (["USD 5.00", "USD 6.50"], 2),
        (["'1.5", "'2.5"], 2),
        (["1.5", "-nan", "2"], 3),
        (["1.5", "#VALUE!", "#VALUE!", "#REF!"], 3),
        (["5 kg", "6.5kg"], 2),
        (["1:02:10", "1:30:00", "20:30"], 4),
        (["2024-01-31", "2024-02-30", "2024-03-01"], 3),
        ([*map(str, range(12)), *["unknown"] * 20], 14),
    ],
)
def test_numbers_and_dates_with_strays_never_become_a_category(load, cells, row):
    with pytest.raises(InputError, match=f"row {row}, column 'x'") as error:
        load(column(*cells))
    assert repr(cells[row - 2]) in str(error.value)


@pytest.mark.parametrize(
    "cells", [["9:00", "13:00", "closed"], ["2024-W01", "2024-W52", "2024-W53"]]
)
def test_a_few_labels_that_mostly_look_like_times_stay_labels(load, cells):
    assert load(column(*cells))["x"] == cells
    assert Encoder.fit(as_table({"x": cells})).columns[0].kind == "category"


def test_many_months_with_a_stray_are_refused(load):
    months = [f"{2020 + k // 12}-{k % 12 + 1:02}" for k in range(24)]
    with pytest.raises(InputError, match=r"row 26, column 'x': '2021-13' is not a date"):
        load(column(*months, "2021-13"))


def test_a_stray_is_named_after_any_number_of_different_numbers(load, monkeypatch):
    monkeypatch.setattr(sources, "CHUNK_CELLS", 9000)
    with pytest.raises(InputError, match=r"row 20002, column 'x': 'none yet' is not a number"):
        load(column(*(f"{k}.5" for k in range(20_000)), "none yet"))


def test_rows_with_no_target_may_hold_anything(load):
    content = "store,x,sales\nThe north,,\na,1,2\n,in kg,\nb,none yet,\na,2,3\n,,Source: tills\n"
    found = load(content)
    assert found == {
        "store": ["The north", "a", "b", "a"],
        "x": [None, 1, None, 2],
        "sales": [None, 2, None, 3],
    }


def test_a_target_of_quarters_holds_classes(load):
    assert load("store,sales\na,2024Q1\na,2024Q2\n")["sales"] == ["2024Q1", "2024Q2"]


@pytest.mark.parametrize(("code", "cell"), [("-999,9", "-999,90"), ("1E20", "1.0e+20")])
def test_the_code_for_missing_may_be_any_number(load, code, cell):
    assert load(column("1", cell), missing=(code,))["x"] == [1, None]


def test_a_number_can_be_the_code_for_missing(load):
    assert load(column("1", "-999", "-999.0"), missing=("-999",))["x"] == [1, None, None]


def test_text_that_differs_in_every_row_is_dropped_or_kept_by_name(load):
    notes = [f"note {i}" for i in range(40)]
    with pytest.raises(InputError, match=r"nearly every row.*--drop x.*--type x=category"):
        load(column(*notes))
    assert "x" not in load(column(*notes), roles={"drop": ["X"]})
    assert load(column(*notes), roles={"types": {"x": "category"}})["x"] == notes


def test_too_many_levels_are_refused_even_by_name(load):
    with pytest.raises(InputError, match="over 10,000 different values"):
        load(column(*(f"v{i}" for i in range(10_001))), roles={"types": {"x": "category"}})


@pytest.mark.parametrize("cell", ["-1", ""])
def test_a_bad_weight_names_its_row(load, cell):
    with pytest.raises(InputError, match="row 3, column 'x': the weight"):
        load(column("2", cell), roles={"weight": "x"})


def test_a_column_has_one_role(load):
    with pytest.raises(InputError, match="both --target and --feature"):
        load(column("1"), roles={"features": ["x", "sales"]})


def test_ids_that_floats_have_rounded_together_are_refused(load, tmp_path):
    ids = (31 * 10**16 + 20 * np.arange(8)).astype(float)
    pd.DataFrame({"store": ids, "sales": 1.0}).to_parquet(tmp_path / "t.parquet")
    with pytest.raises(InputError, match=r"'store'.*more digits than a float holds"):
        load(tmp_path / "t.parquet")
