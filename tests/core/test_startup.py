"""What a new process has to import and compile."""

import subprocess
import sys

import pytest

WORK = """
import lrl

tasks = list(lrl.datasets.Planted(5).tasks(4, classify=True))
for loss in ("hinge", "logistic", "squared"):
    lrl.learn(tasks, loss=loss, lam=0.1)
    lrl.optimize(tasks, loss=loss, lam=0.1)
"""
WATCHED = f"""
import sys

import lrl

assert not {{"cvxpy", "numba", "sklearn"}} & set(sys.modules)

import numba
from numba.core.event import install_recorder

with install_recorder("numba:run_pass") as compiled:
    exec({WORK!r})
assert not compiled.buffer, {{event.data["qualname"] for _, event in compiled.buffer}}
assert not {{"cvxpy", "distributed", "sklearn"}} & set(sys.modules)

with install_recorder("numba:run_pass") as compiled:
    numba.cfunc("float64(float64)")(lambda x: x)
assert compiled.buffer, "The recorder would not have noticed."
"""


@pytest.mark.slow
def test_a_second_process_compiles_nothing_and_imports_no_cvxpy(tmp_path):
    exec(WORK, {})
    second = subprocess.run(
        [sys.executable, "-c", WATCHED], cwd=tmp_path, capture_output=True, text=True
    )
    assert second.returncode == 0, second.stderr
