"""The built-in components pass the checks that a plugin's must."""

import pytest

import lrl
from lrl.testing import checks

BUILT_IN = [entry for entry in lrl.plugins().entries if entry.distribution == "lrl-toolkit"]
CHECKS = [
    pytest.param(check, marks=[pytest.mark.slow] if entry.name == "cvxpy" else [])
    for entry in BUILT_IN
    for check in checks(entry.kind, entry.name)
]


@pytest.mark.parametrize("check", CHECKS, ids=str)
def test_built_in_conforms(check):
    check()


def test_all_four_kinds_are_covered():
    assert {entry.kind for entry in BUILT_IN} == {"loss", "solver", "learner", "oracle"}
