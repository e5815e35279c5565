"""A file as people save it gives the numbers of a clean one."""

import codecs
from datetime import date, datetime, timedelta

import openpyxl
import polars as pl
import pytest

from lrl.core.errors import InputError
from lrl.files import sources, table

CLEAN = """store,day,price,region,sales
007,2024-01-15,1234.5,North,10.25
7,2024-02-01,0.125,Café,-3
NA,2024-03-20,,South East,12000
"""
COLUMNS = {
    "store": ["007", "7", "NA"],
    "day": [datetime(2024, 1, 15), datetime(2024, 2, 1), datetime(2024, 3, 20)],
    "price": [1234.5, 0.125, None],
    "region": ["North", "Café", "South East"],
    "sales": [10.25, -3, 12000],
}
SAVED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "byte-order mark": codecs.BOM_UTF8 + CLEAN.encode(),
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2).rstrip(),
    "empty rows": CLEAN.replace("\n", "\n\n  \n,,,,\n"),
    "title": 'Sales, by "store\n\n' + CLEAN,
    "export details": "Grouped by,store\nSource,till\n" + CLEAN,
    "excel's separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "group names above": "Where,,What,,\n" + CLEAN,
    "stray spaces": CLEAN.replace(",", " , "),
    "spaces around quotes": CLEAN.replace("North", ' "North" '),
    "upper-case names": CLEAN.replace("store", "STORE").replace("sales", "Sales"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "pandas' index": "".join(f"{i or ''},{line}\n" for i, line in enumerate(CLEAN.splitlines())),
    "decomposed accent": CLEAN.replace("é", "e\u0301"),
    "thousands": CLEAN.replace("1234.5", '"1,234.5"').replace("12000", "12\u00a0000"),
    "typographic minus": CLEAN.replace("-3", "−3"),
    **{f"missing as {na}": CLEAN.replace(",,", f",{na},") for na in ("NA", "n/a", "NaN", "#N/A")},
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_saved_file_reads_as_the_clean_one(load, content):
    assert load(content) == COLUMNS


def test_chunks_and_a_spool_on_disk_change_nothing(load, monkeypatch):
    content = "store,x,sales\n" + "".join(f"s{i % 7},{i},{i / 4}\n" for i in range(1200))
    monkeypatch.setattr(sources, "CHUNK_CELLS", 1)
    monkeypatch.setattr(table, "SPOOL_BYTES", 1)
    assert load(content)["sales"] == [i / 4 for i in range(1200)]
    with pytest.raises(InputError, match="row 1202, column 'x': 'oops' is not a number"):
        load(content + "s1,oops,1\n")


def test_a_quoted_cell_may_run_over_the_end_of_a_chunk(load, monkeypatch):
    monkeypatch.setattr(sources, "CHUNK_CELLS", 1)
    stores = ["a"] * 999 + ["b\nc,d"] + ["e"] * 600
    content = pl.DataFrame({"store": stores, "sales": range(1600)}).write_csv()
    assert load(content) == {"store": stores, "sales": list(range(1600))}
    with pytest.raises(InputError, match=r"Row 1602 .* more cells"):
        load(content + "e,1,2\n")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_needs_the_option(load, encoding):
    with pytest.raises(InputError, match="--encoding"):
        load(CLEAN.encode(encoding))
    assert load(CLEAN.encode(encoding), encoding=encoding) == COLUMNS


def test_another_separator_needs_the_option(load):
    with pytest.raises(InputError, match="--separator"):
        load(CLEAN.replace(",", "~"))
    assert load(CLEAN.replace(",", "~"), separator="~") == COLUMNS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (" \n\n", "is empty"),
        ("store,sales\n", "no rows"),
        ("store,sale\n1,2\n", "no column 'sales'.*Did you mean 'sale'"),
        ("store,x,x,sales\n1,2,3,4\n", "more than one column called 'x'"),
        ("Store,STORE,sales\n1,2,3\n", "could be any of 'Store', 'STORE'"),
        ("Title\n\nstore,sales\na,1\n\nb,2,5\n", "Row 6 .* has more cells"),
        ("store,x,sales\na,1,2\nb,3", "Row 3 .* has fewer cells"),
        ('store,sales,note\na,1,"open\nb,2,\n', "Row 2 .* quotation mark"),
        ('store,n,sales\na,"two\nlines",1\n,x,2\n', "row 3, column 'store': the task id"),
        ("store,sales\na,1\nb,2\nTotal,3\n", "row 4.*row of totals"),
        ("store,sales\na,1\nb,2\nTotal,3\nSource: till,\n", "row 4.*row of totals"),
        ("store,sales\n1.23457E+15,1\n", "row 2.*rounded the task id"),
        ('store,sales\n"' + "a" * 200_000 + '",1\n', "row 2.*100,000 characters"),
        ("store,sales\n" + "a" * 100_001 + ",1\n", "row 2.*100,000 characters"),
        ("store,sales\n" + "a" * 200_000 + ",1\n", "row 2.*100,000 characters"),
        ("store,sales," + ",".join(map(str, range(9999))), "10,001 columns"),
        (b"PAR1\x15 cut short", "cannot be read as Parquet"),
        (b"PK\x03\x04 cut short", "cannot be read as xlsx"),
    ],
    ids=range(19),
)
def test_a_broken_file_is_refused_with_its_cause(load, content, message):
    with pytest.raises(InputError, match=message):
        load(content)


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


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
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
