"""docs/api.md lists every public name, in a form that can be read without building the site."""

import re
from pathlib import Path

import lrl

PAGE = (Path(__file__).parents[2] / "docs" / "api.md").read_text(encoding="utf-8")
ROW, STUB = r"(?m)^\| `lrl\.([\w.]+)` \| \S.* \|$", r"(?m)^::: lrl\.(\S+)$"


def test_every_public_name_has_a_row():
    assert set(lrl.__all__) - set(re.findall(ROW, PAGE)) == set()


def test_each_table_matches_the_stubs_under_it():
    for section in PAGE.split("\n## "):
        # hookimpl is an object of pluggy's, with no docstring of lrl's to show.
        rows = [name for name in re.findall(ROW, section) if name != "hookimpl"]
        assert rows == re.findall(STUB, section)
