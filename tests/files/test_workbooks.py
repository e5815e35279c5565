"""A workbook gives the numbers that its user sees."""

from datetime import datetime, timedelta

import openpyxl
import pytest
import xlsxwriter

from lrl.core.errors import InputError, LrlWarning

COLUMNS = {
    "store": ["007", "7", "NA"],
    "day": [datetime(2024, 1, 15), datetime(2024, 2, 1, 9, 30), datetime(2024, 3, 20)],
    "price": [1234.5, 0.125, None],
    "sales": [10.25, -3, 12000],
}


def workbook(path, merge=(), formats=(), **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    for cells in merge:
        sheet.merge_cells(cells)
    for cell, code in formats:
        sheet[cell].number_format = code
    book.save(path)
    return path


def test_a_workbook_is_read_from_the_sheet_with_the_columns(load, tmp_path):
    rows = [list(COLUMNS), *zip(*COLUMNS.values(), strict=True)]
    offset = [["Sales"], [], *([None, *row] for row in rows)]
    assert load(workbook(tmp_path / "a.xlsx", Notes=[["store"]], Data=offset)) == COLUMNS
    both = workbook(tmp_path / "b.xlsx", Old=rows, New=[["store", "sales"], [7, 1.23456789e-12]])
    with pytest.raises(InputError, match=r"'Old', 'New' all have the columns.*--sheet"):
        load(both)
    assert load(both, sheet="new") == {"store": ["7"], "sales": [1.23456789e-12]}


def test_a_workbook_keeps_its_durations(load, tmp_path):
    waits = [timedelta(hours=1.5), timedelta(hours=30)]
    rows = [["store", "wait", "sales"], *(["a", wait, 1] for wait in waits)]
    assert load(workbook(tmp_path / "a.xlsx", Data=rows))["wait"] == waits


def test_an_error_cell_in_a_workbook_is_not_taken_for_an_empty_one(load, tmp_path):
    rows = [[], ["store", "sales"], ["a", 1], ["a", "#DIV/0!"], ["b", 3]]
    with pytest.raises(InputError, match="row 4, column 'sales': '#DIV/0!'"):
        load(workbook(tmp_path / "a.xlsx", Data=rows))


def test_a_typed_number_has_no_locale(load, tmp_path):
    rows = [
        ["store", "x", "mixed", "sales"],
        [1.5, 1.659, 1.659, "2,5"],
        [7, 2.125, "2,5", "1.234"],
    ]
    assert load(workbook(tmp_path / "a.xlsx", Data=rows)) == {
        "store": ["1.5", "7"],
        "x": [1.659, 2.125],
        "mixed": [1.659, 2.5],
        "sales": [2.5, 1234],
    }


def test_a_merged_cell_is_in_each_of_its_rows(load, tmp_path):
    rows = [["Title"], ["store", "x", "z", "sales"], ["a", 1, None, 1], [None, None, None, 2]]
    rows += [["b", None, 5, 3], ["Source: till"]]
    path = workbook(tmp_path / "a.xlsx", ["A1:D1", "A3:A4", "B3:C4", "A6:D6"], Data=rows)
    assert load(path) == {
        "store": ["a", "a", "b", "Source: till"],
        "x": [1, 1, None, None],
        "z": [1, 1, 5, None],
        "sales": [1, 2, 3, None],
    }


@pytest.mark.parametrize(
    ("code", "values", "shown"),
    [
        ("00000", [2134, 98101], ["02134", "98101"]),
        ("00000", [10001, 98101], ["10001", "98101"]),
        (r"00000\-0000", [21341234, 981010001], ["02134-1234", "98101-0001"]),
        ("0000;@", [213, 9810], ["0213", "9810"]),
        ("0.00", [2134, 98101], [2134, 98101]),
    ],
)
def test_a_postcode_is_a_category(load, tmp_path, code, values, shown):
    rows = [["store", "zip", "sales"], *(["a", value, 1] for value in values)]
    path = workbook(tmp_path / "a.xlsx", formats=[("B2", code), ("B3", code)], Data=rows)
    assert load(path)["zip"] == shown


def test_a_formula_that_was_never_calculated_is_missing_and_says_so(load, tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["store", "stale", "given", "sales"])
        sheet.write_row(1, 0, ["a", "=D2*2", None, 0])
        sheet.write_row(2, 0, ["b", 0, None, 4])
        sheet.write_formula("C2", "=D2", value=0)
        sheet.write_formula("C3", "=D3", value=4)
    with pytest.warns(LrlWarning, match="formulas in 'stale' were never calculated"):
        found = load(path)
    assert (found["stale"], found["given"], found["sales"]) == ([None, 0], [0, 4], [0, 4])
    rows = [["store", "x", "sales"], ["a", "=C2", 1], ["a", 2, 1]]
    with pytest.warns(LrlWarning, match="formulas in 'x'"):
        assert load(workbook(path, Data=rows))["x"] == [None, 2]


def test_the_zeros_of_array_formulas_and_of_partly_given_columns_are_not_trusted(load, tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["store", "array", "partly", "sales"])
        for row in (1, 2, 3):
            sheet.write_row(row, 0, ["a", None, None, row])
            sheet.write_formula(row, 2, "=1", value=int(row == 1))
        sheet.write_array_formula("B2:B4", "{=D2:D4}")
    with (
        pytest.warns(LrlWarning, match="'array' were never calculated"),
        pytest.warns(LrlWarning, match="'partly' are mostly 0"),
    ):
        assert load(path) == {"store": ["a"] * 3, "partly": [1, 0, 0], "sales": [1, 2, 3]}
