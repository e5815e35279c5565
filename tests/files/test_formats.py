"""A file as people save it gives the numbers of a clean one."""

import codecs
import csv
import io
import random
from datetime import datetime

import polars as pl
import pytest

from lrl.core.errors import InputError
from lrl.files import delimited, sources, table
from lrl.files.options import Reading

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
    "all quoted": "".join('"' + row.replace(",", '","') + '"\n' for row in CLEAN.splitlines()),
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


@pytest.mark.parametrize("separator", "~^¦")
def test_another_separator_needs_the_option(load, separator):
    with pytest.raises(InputError, match="--separator"):
        load(CLEAN.replace(",", separator))
    assert load(CLEAN.replace(",", separator), separator=separator) == COLUMNS


def test_columns_may_be_lined_up_with_spaces(load):
    found = load('store    sales\n"a  b"      1\n  c 2 \n', separator=" ")
    assert found == {"store": ["a  b", "c"], "sales": [1, 2]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (" \n\n", "is empty"),
        ("store,sales\n", "no rows"),
        ("store,sale\n1,2\n", "no column 'sales'.*Did you mean 'sale'"),
        ('"store,sales\na,1\n', "Row 1 .* quotation mark"),
        ("Store,STORE,sales\n1,2,3\n", "could be any of 'Store', 'STORE'"),
        ("Title\n\nstore,sales\na,1\n\nb,2,5\n", "Row 6 .* has more cells"),
        ("store,x,sales\na,1,2\nb,3", "Row 3 .* has fewer cells"),
        ("store,x,sales\na,1\nb,3\n", "Row 2 .* has fewer cells"),
        ('store,sales,note\na,1,"open\nb,2,\n', "Row 2 .* quotation mark"),
        ('store,n,sales\na,"two\nlines",1\n,x,2\n', "row 3, column 'store': the task id"),
        ("store,sales\na,1\nb,2\nTotal,3\n", "row 4.*row of totals"),
        ("store,sales\na,1\nb,2\nTotal,3\nSource: till,\n", "row 4.*row of totals"),
        ("store,sales\n1.23457E+15,1\n", "row 2.*rounded the task id"),
        ('store,sales\n"' + "a" * 200_000 + '",1\n', "row 2.*100,000 characters"),
        ("store,sales\n" + "a" * 100_001 + ",1\n", "row 2.*100,000 characters"),
        ("store,sales\n" + "a" * 200_000 + ",1\n", "row 2.*100,000 characters"),
        ("store,sales," + ",".join(map(str, range(9999))), "more than 10,000 columns"),
        (b"PAR1\x15 cut short", "cannot be read as Parquet"),
        (b"PK\x03\x04 cut short", "cannot be read as xlsx"),
    ],
    ids=range(20),
)
def test_a_broken_file_is_refused_with_its_cause(load, content, message):
    with pytest.raises(InputError, match=message):
        load(content)


def test_a_first_column_called_par1_is_no_parquet(load):
    assert load("PAR1,store,sales\n1,a,2\n")["par1"] == [1]


def test_quoted_cells_read_as_they_were_written(load):
    stores = ['say "a"', "b, c", "d;e", "\ufefff", "#g"]
    regular = pl.DataFrame({"store": stores, "x": "", "sales": 1}).write_csv(quote_style="always")
    assert load(regular) == load(regular + "\n") == {"store": stores, "sales": [1] * 5}


@pytest.mark.parametrize("separator", ",;\t§")
def test_cells_and_row_numbers_are_those_of_the_csv_module(tmp_path, monkeypatch, separator):
    """Small blocks end within quoted cells."""
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 200)
    monkeypatch.setattr(sources, "CHUNK_CELLS", 1)
    draw, letters = random.Random(0), ["a", "é", " ", '"', "\n", separator]
    rows = [[str(n), *("".join(draw.choices(letters, k=k)) for k in (6, 2))] for n in range(2, 700)]
    csv.writer(text := io.StringIO(), delimiter=separator).writerows([["n", "a", "b"], *rows])
    (path := tmp_path / "a.csv").write_bytes(text.getvalue().encode())
    with table.read_table([str(path)], ["n"], Reading(separator=separator)) as found:
        chunks = list(found.chunks())
    assert pl.concat(chunks).rows() == [(int(row[0]), *row) for row in rows]
    assert [chunk.height for chunk in chunks] == [500, 198]


def test_a_quotation_mark_within_a_cell_is_part_of_it(load):
    content = '"Best" shops\nstore,sales\n5" pipe,1\n6",2\n "a, ""b"" , c" ,3\n"Ace" Ltd,4\n'
    assert load(content)["store"] == ['5" pipe', '6"', 'a, "b" , c', '"Ace" Ltd']


def survey(last):
    """The lines of a table of 80 rows, with these last cells."""
    return ["store,x,sales,last", *(f"s{i % 5},{i}.5,{i},{last(i)}" for i in range(80))]


def as_excel(lines):
    runs = (lines[start : start + 16] for start in range(0, len(lines), 16))
    trimmed = ((run, all(line.endswith(",") for line in run)) for run in runs)
    return [line[:-1] if is_empty else line for run, is_empty in trimmed for line in run]


LAST = {
    "empty": lambda i: "",
    "a few remarks": lambda i: "late" if i in (3, 40) else "",
    "remarks in most": lambda i: "" if i == 30 else "late",
    "a few numbers": lambda i: i if i in (3, 40) else "",
    "numbers in most": lambda i: i if i % 7 else "",
}


@pytest.mark.parametrize("last", LAST.values(), ids=LAST)
@pytest.mark.parametrize("trim", [as_excel, lambda lines: [line.rstrip(",") for line in lines]])
def test_empty_last_cells_may_be_left_out(load, last, trim):
    assert load("\n".join(trim(survey(last))) + "\n") == load("\n".join(survey(last)))


@pytest.mark.parametrize("last", [*LAST.values(), str], ids=[*LAST, "numbers"])
@pytest.mark.parametrize("trim", [list, as_excel])
@pytest.mark.parametrize("rows", [[2], [41, 42], [81]])
def test_a_row_that_lost_a_cell_is_refused(load, last, trim, rows):
    lines = trim(survey(last))
    for row in rows:
        lines[row - 1] = lines[row - 1].replace(f",{row - 2}.5", "")
    with pytest.raises(InputError, match=f"Row {rows[0]} .* fewer cells"):
        load("\n".join(lines) + "\n")


def test_rows_that_were_appended_without_a_column_are_refused(load):
    lines = survey(str)
    lines[20:] = [f"s1,{i},{i}" for i in range(60)]
    with pytest.raises(InputError, match=r"Row 21 .* fewer cells"):
        load("\n".join(lines) + "\n")


@pytest.mark.parametrize("last", LAST.values(), ids=LAST)
def test_a_file_that_is_cut_off_in_its_last_row_is_refused(load, last):
    with pytest.raises(InputError, match=r"Row 82 .* cut off"):
        load("\n".join([*survey(last), "s1,0.5,1"]))


def test_a_note_is_padded(tmp_path):
    (path := tmp_path / "a.csv").write_text("store,x,sales\nNorth\na,1,2\n,checked\nThe end")
    with table.read_table([str(path)], ["store"], Reading()) as found:
        assert next(found.chunks()).rows() == [
            (2, "North", "", ""),
            (3, "a", "1", "2"),
            (4, "", "checked", ""),
            (5, "The end", "", ""),
        ]


@pytest.mark.parametrize("units", [",m2,kg", "id,[°C],(1000 EUR)", "-,-,%"])
def test_a_row_of_units_is_named_as_that(load, units):
    rows = "".join(f"s{i % 2},{i},{i * i}\n" for i in range(9))
    with pytest.raises(InputError, match=r"row 3, .* row of units under the header"):
        load(f"Title\nstore,x,sales\n{units}\n{rows}")
    with pytest.raises(InputError, match="row 2") as refusal:
        load(f"store,x,sales\na,oops,1\n{rows}")
    assert "row of units" not in str(refusal.value)
