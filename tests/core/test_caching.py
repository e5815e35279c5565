"""Compiled code on disk is used when it is right, and only then."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

LOSS = """
from helper import shift
from lrl.losses.squared import Squared

class Scaled(Squared):
    def value(self, a, y):
        return 2.0 * a

    def conjugate(self, b, y):
        return shift()
"""
HELPER = "def shift():\n    return 0.25\n"
PROGRAM = """
import pathlib, sys
import lrl, scaled

for name, old, new in zip(*[iter(sys.argv[1:])] * 3):
    file = pathlib.Path(name)
    file.write_text(file.read_text().replace(old, new))
print(sum(lrl.vectorized(scaled.Scaled(), m, [1.0], [0.0])[0] for m in ("value", "conjugate")))
"""


@pytest.fixture
def run(tmp_path):
    """Evaluate the loss in a new process, which first makes any edits after importing it."""
    for name, text in {"scaled": LOSS, "helper": HELPER, "program": PROGRAM}.items():
        (tmp_path / f"{name}.py").write_text(text)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "PYTHONSAFEPATH": ""}

    def run(*edits):
        command = [sys.executable, "program.py", *edits]
        return float(subprocess.check_output(command, cwd=tmp_path, env=environment))

    return run


def stored(folder):
    return {file: file.stat().st_mtime_ns for file in folder.rglob("*.nbc")}


def test_an_edit_after_the_import_takes_effect_in_the_next_process(run):
    assert run("scaled.py", "2.0", "30.0") == 2.25
    assert run("helper.py", "0.25", "0.5") == 30.25
    assert run() == 30.5


def test_damaged_files_are_replaced_and_whole_ones_are_used(run, tmp_path):
    assert run() == 2.25
    files = sorted(stored(tmp_path))
    assert {"kernels", "scaled"} <= {file.name.split(".")[0] for file in files}
    for place, file in enumerate(files):
        code = file.read_bytes()
        half = code[: len(code) // 2]
        file.write_bytes([half, b"", half + bytes(64) + code[len(half) + 64 :]][place % 3])
    damaged = stored(tmp_path)
    assert run() == 2.25
    mended = stored(tmp_path)
    assert all(mended[file] > damaged[file] for file in files)
    assert run() == 2.25
    assert stored(tmp_path) == mended


def test_a_loss_from_a_module_that_cannot_be_imported_works_twice(run, tmp_path):
    loader = "import runpy, types; scaled = types.SimpleNamespace(**runpy.run_path('scaled.py'))"
    (tmp_path / "program.py").write_text(PROGRAM.replace(", scaled", f"\n{loader}"))
    assert [run(), run()] == [2.25, 2.25]
