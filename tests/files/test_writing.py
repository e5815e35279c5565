import csv
import io
import json

import polars as pl

from lrl.files.writing import as_csv, as_json


def test_text_never_becomes_a_formula_and_numbers_stay_numbers():
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\tx", "-cmd|' /C calc'!A0"]
    harmless = ["-3", "+1.5e-3", "-1,5", "a=b", 'say "hi",\nthen go', ""]
    frame = pl.DataFrame({"a": formulas + harmless, "b": -1.5})
    rows = list(csv.reader(io.StringIO("".join(as_csv(["=x", ""], [frame], ",")))))
    assert rows[0] == ["'=x", ""]
    assert rows[1:] == [[cell, "-1.5"] for cell in ["'" + f for f in formulas] + harmless]


def test_json_is_one_array_over_all_the_frames():
    frames = [pl.DataFrame({"a": ["=1"], "b": [1.5]}), pl.DataFrame({"a": "x", "b": float("nan")})]
    rows = json.loads("".join(as_json(["id", "p"], frames)))
    assert rows == [{"id": "=1", "p": 1.5}, {"id": "x", "p": None}]


def test_json_keeps_both_columns_of_one_name():
    text = "".join(as_json(["a", "", "a"], [pl.DataFrame([[1, 2, 3]], orient="row")]))
    assert json.loads(text) == [{"a": 1, "a (2)": 3}]
