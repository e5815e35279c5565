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
        "store": ["a", "a", "b"],
        "x": [1, 1, None],
        "z": [1, 1, 5],
        "sales": [1, 2, 3],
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


def written(path, change, options=None):
    """A table of three rows from XlsxWriter, once `change(book, sheet)` has been made."""
    with xlsxwriter.Workbook(path, options) as book:
        sheet = book.add_worksheet()
        for row, cells in enumerate([["store", "x", "sales"], *(["a", n, n] for n in (1, 2, 3))]):
            sheet.write_row(row, 0, cells)
        change(book, sheet)
    return path


def test_formulas_have_their_saved_values(load, tmp_path):
    def change(_, sheet):
        for row, value in enumerate([0, 4, 2.5], 1):
            sheet.write_formula(row, 1, "=C2", value=value)

    assert load(written(tmp_path / "a.xlsx", change))["x"] == [0, 4, 2.5]


def test_hidden_rows_are_read_and_counted(load, tmp_path):
    def change(_, sheet):
        for row in (1, 3, 9):
            sheet.set_row(row, options={"hidden": True})

    with pytest.warns(LrlWarning, match="hides 2 of its rows"):
        assert load(written(tmp_path / "a.xlsx", change))["sales"] == [1, 2, 3]


def test_a_very_hidden_sheet_is_read_only_by_name(load, tmp_path):
    def change(book, _):
        (old := book.add_worksheet("Old")).very_hidden()
        old.write_row(0, 0, ["store", "sales"])
        old.write_row(1, 0, ["b", 9])

    path = written(tmp_path / "a.xlsx", change)
    assert (load(path)["sales"], load(path, sheet="old")["sales"]) == ([1, 2, 3], [9])


@pytest.mark.parametrize("inline", [False, True])
def test_escaped_characters_are_restored(load, tmp_path, inline):
    stores = ["a\r\nb", "c_x000D_", "bold"]
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx", {"constant_memory": inline}) as book:
        sheet = book.add_worksheet()
        for row, cells in enumerate([["store\r", "sales"], [stores[0], 1], [stores[1], 1]]):
            sheet.write_row(row, 0, cells)
        sheet.write_rich_string(3, 0, "bo", book.add_format({"bold": True}), "ld")
        sheet.write(3, 1, 1)
    assert load(path)["store"] == stores


@pytest.mark.parametrize("number", [14, *range(27, 37), *range(50, 59)])
@pytest.mark.parametrize("from_1904", [False, True])
def test_the_built_in_date_formats_are_dates(load, tmp_path, number, from_1904):
    def change(book, sheet):
        sheet.write_column("B2", COLUMNS["day"], book.add_format({"num_format": number}))

    path = written(tmp_path / "a.xlsx", change, {"date_1904": from_1904})
    assert load(path)["x"] == COLUMNS["day"]


def test_a_number_of_over_15_digits_is_no_id_but_is_a_number(load, tmp_path):
    rows = [["store", "x", "sales"], [10**15 - 1, 1234567890123456e3, 1]]
    found = load(workbook(tmp_path / "a.xlsx", Data=rows))
    assert found == {"store": ["9" * 15], "x": [1234567890123456e3], "sales": [1]}
    path = workbook(tmp_path / "a.xlsx", Data=[*rows, [31 * 10**16 + 7, 1, 1]])
    with pytest.raises(InputError, match=r"row 3, column 'store'.* rounded"):
        load(path)


def test_a_note_beside_the_table_is_in_no_column(load, tmp_path):
    path = written(tmp_path / "a.xlsx", lambda _, sheet: sheet.write("E3", "Ask about this"))
    assert load(path) == {"store": ["a"] * 3, "x": [1, 2, 3], "sales": [1, 2, 3]}
