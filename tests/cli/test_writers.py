"""Commands that write one file at once, or cannot write it."""

import errno
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
import pytest

import lrl
from lrl.core.files import exclusive


@pytest.mark.parametrize("verb", ["update", "adapt"])
def test_a_command_waits_for_another_writer_and_keeps_its_rows(
    run, stores, model, monkeypatch, verb
):
    ours, theirs = (stores[:4].with_columns(store=pl.lit(name)) for name in "ab")
    ours.write_csv("ours.csv")
    has_spoken = threading.Event()
    monkeypatch.setattr("lrl.cli.adapt.say", lambda _: has_spoken.set())
    with ThreadPoolExecutor(1) as pool, exclusive("model.lrl"):
        command = pool.submit(run, f"{verb} model.lrl ours.csv -o model.lrl")
        assert has_spoken.wait(300)
        lrl.save(model.update(theirs.drop("sales"), theirs["sales"]), "model.lrl")
    command.result()
    assert lrl.load("model.lrl").knows(pl.concat([ours, theirs]).drop("sales")).all()
    assert not list(Path().glob(".*"))


def test_a_full_disk_names_the_output(run, model, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    said = run("predict model.lrl stores.csv -o out.csv", code=1).stderr
    assert "Error: Cannot write out.csv (No space left on device)." in said
