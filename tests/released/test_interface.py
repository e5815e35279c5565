"""Every call and every flag that a release accepted is still accepted, with the same defaults."""

import json
from pathlib import Path

import pytest

from tests.released import interface

RELEASED = json.loads(Path(__file__).with_name("interface.json").read_text())
# docs/changelog.md gives the upgrade step for this field. The record's constructor changed with it.
del RELEASED["python"]["Choice.calibration"]
RELEASED["python"]["Choice"] = None
# So it does for the default loss, which is now None, and may choose a scale.
for estimator in ("MetaEstimator", "lrl.MetaRegressor"):
    next(each for each in RELEASED["python"][estimator] if each[0] == "loss")[2] = "None"


def accepts(now, released):
    """Whether every call of the released parameters binds to those of today in the same way."""
    # A parameter that every call had to give may gain a default.
    required = {name for name, _, default in released if default is None}
    now = [[name, kind, None if name in required else default] for name, kind, default in now]
    by_position = [each for each in released if each[1] != "KEYWORD_ONLY"]
    added = [each for each in now if each not in released]
    kept = now[: len(by_position)] == by_position and all(each in now for each in released)
    return kept and all(default is not None for _, _, default in added)


def test_every_released_name_takes_the_calls_that_it_took():
    now = interface.python()
    assert not RELEASED["python"].keys() - now.keys()
    released = {name: found for name, found in RELEASED["python"].items() if found is not None}
    assert [name for name, found in released.items() if not accepts(now[name], found)] == []


def test_every_released_flag_keeps_its_default():
    now = interface.flags()
    assert {flag: now.get(flag) for flag in RELEASED["flags"]} == RELEASED["flags"]
    commands = {flag.split()[0] for flag in RELEASED["flags"]}
    added = [flag for flag in now.keys() - RELEASED["flags"].keys() if flag.split()[0] in commands]
    assert not [flag for flag in added if now[flag][2]]


@pytest.mark.parametrize(
    ("changed", "compatible"),
    [
        (lambda a, b=1, c=2, *, d=3: 0, True),
        (lambda a=0, b=1: 0, True),
        (lambda a, c=2, b=1: 0, False),
        (lambda a, b=2: 0, False),
        (lambda a, *, b=1: 0, False),
        (lambda a, b=1, *, d: 0, False),
    ],
)
def test_a_break_is_noticed(changed, compatible):
    released = interface.parameters(lambda a, b=1: 0)
    assert accepts(interface.parameters(changed), released) == compatible
