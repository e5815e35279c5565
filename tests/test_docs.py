"""Every example in the README, the docs and the docstrings runs as written."""

import doctest
import importlib
import os
import pkgutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import lrl

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# Each of these starts lrl a dozen times or more, and takes over half a minute.
SLOW = {"command-line.md", "walkthrough.md"}


def run_examples(page, folder):
    """Run a page in `folder`. What it installs with pip goes there too, not into this Python."""
    prefix = folder / ".prefix"
    packages = Path(sysconfig.get_path("purelib", vars={"base": prefix}))
    packages.mkdir(parents=True)
    environment = os.environ | {
        "PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"],
        "PIP_PREFIX": str(prefix),
        "PYTHONPATH": str(packages),
        "MPLBACKEND": "agg",
    }
    command = [sys.executable, ROOT / "tests" / "examples.py", page]
    return subprocess.run(
        command, cwd=folder, env=environment, input="", capture_output=True, text=True
    )


def case(page):
    return pytest.param(page, id=page.name, marks=[pytest.mark.slow] if page.name in SLOW else [])


@pytest.mark.parametrize("page", [case(page) for page in PAGES])
def test_page(page, tmp_path):
    done = run_examples(page, tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("language", "code"), [("python", "assert x == 2"), ("sh", "false | cat\ntrue")]
)
def test_a_failing_example_fails_its_page(language, code, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(f"```python\nx = 1\n```\n```console\nexit 1\n```\n```{language}\n{code}\n```")
    done = run_examples(page, tmp_path)
    assert done.returncode == 1
    assert done.stdout.splitlines() == ["page.md:1: python", f"page.md:7: {language}"]
    assert "NameError" not in done.stderr


def test_docstrings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = [module.name for module in pkgutil.walk_packages(lrl.__path__, "lrl.")]
    modules = [importlib.import_module(name) for name in names if name != "lrl.__main__"]
    results = [doctest.testmod(module, optionflags=doctest.ELLIPSIS) for module in modules]
    assert sum(result.attempted for result in results) > 0
    assert sum(result.failed for result in results) == 0
