"""A column that is hidden, has no name of its own or cannot be read matters only if it is used."""

import duckdb
import openpyxl
import pytest

from lrl.core.errors import InputError
from tests.files.test_workbooks import workbook, written


def test_two_columns_of_one_name_are_refused_only_if_it_is_used(load):
    content = "store,x,z,x,sales\na,1,2,3,4\n"
    for roles in ({}, {"features": ["x"]}, {"weight": "X"}, {"factors": ["x"]}):
        with pytest.raises(InputError, match=r"more than one column called 'x'|any of 'x', 'x'"):
            load(content, roles=roles)
    for roles in ({"features": ["z"]}, {"drop": ["x"]}):
        assert load(content, roles=roles) == {"store": ["a"], "z": [2], "sales": [4]}
    with pytest.raises(InputError, match="more than one column called 'sales'"):
        load("store,sales,sales\na,1,2\n")


FORMULAS = {
    "zeros": lambda _, sheet: sheet.write_column("B2", ["=C2", "=C3", "=C4"]),
    "one among values": lambda _, sheet: sheet.write("B3", "=C3"),
    "array": lambda _, sheet: sheet.write_array_formula("B2:B4", "{=C2:C4}"),
    "mostly zeros": lambda _, sheet: [
        sheet.write_formula(row, 1, "=1", value=int(row == 1)) for row in (1, 2, 3)
    ],
    "no value": None,
}


@pytest.mark.parametrize("change", FORMULAS.values(), ids=FORMULAS)
def test_formulas_that_were_never_calculated_are_refused(load, tmp_path, change):
    rows = [["store", "x", "sales"], ["a", "=C2", 1], ["a", 2, 2], ["a", 3, 3]]
    path = written(tmp_path / "a", change) if change else workbook(tmp_path / "a", Data=rows)
    with pytest.raises(InputError, match="column 'x' has formulas that were never calculated"):
        load(path)
    assert load(path, roles={"drop": ["x"]}) == {"store": ["a"] * 3, "sales": [1, 2, 3]}


def test_a_hidden_column_is_read_only_by_name(load, tmp_path):
    rows = [["store", "x", "z", "w", "sales"], ["a", 1, "=1", 3, 4]]
    book = openpyxl.load_workbook(path := workbook(tmp_path / "a.xlsx", Data=rows))
    book["Data"].column_dimensions.group("A", "C", hidden=True)
    book.save(path)
    assert load(path) == {"store": ["a"], "w": [3], "sales": [4]}
    assert load(path, roles={"features": ["x"]}) == {"store": ["a"], "x": [1], "sales": [4]}


def test_a_parquet_column_that_cannot_be_read_is_refused(load, tmp_path):
    query = "SELECT 'a' store, {'a': 'infinity'::DATE} s, 1 sales"
    duckdb.sql(query).write_parquet(str(tmp_path / "a"))
    with pytest.raises(InputError, match=r"column 's' cannot be read.*--drop"):
        load(tmp_path / "a")
