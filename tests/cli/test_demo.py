"""The commands that read no table, and the program itself."""

import io
import json
import subprocess
import sys

import polars as pl
import pytest

from lrl.registry import discovery


@pytest.mark.slow
def test_the_demo_beats_learning_alone(run):
    accuracy = json.loads(run("demo --tasks 500 --json").stdout)["accuracy"]
    assert accuracy["shared"][0] > accuracy["alone"][0] + 0.01 > 0.8


def test_the_new_sample_has_other_stores_with_rows_to_predict(run):
    old, new = (pl.read_csv(io.StringIO(run(line).stdout)) for line in ("sample", "sample --new"))
    assert old.shape == (2400, 5)
    assert set(old["store"]).isdisjoint(new["store"])
    assert new.group_by("store").agg(pl.col("sales").count())["sales"].to_list() == [3] * 5


def test_plugins_lists_components_and_failures(run, monkeypatch):
    failure = discovery.Failure("bad", "lrl-bad", "ImportError: [bold]\x1b[2J")
    found = discovery.Plugins(discovery.plugins().entries, (failure,))
    monkeypatch.setattr(discovery, "plugins", lambda: found)
    lines = [line.split() for line in run("plugins").stdout.splitlines()]
    assert ["loss", "hinge", "lrl-toolkit"] in lines
    assert ["bad", "lrl-bad", "ImportError:", r"[bold]\x1b[2J"] in lines
    assert json.loads(run("plugins --json").stdout)["failures"][0]["distribution"] == "lrl-bad"


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "lrl", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert imported.isdisjoint({"numpy", "polars", "duckdb", "sklearn", "numba"})
