"""lrl works where a user has it: far from the checkout, with only its declared dependencies."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
UV = [sys.executable, "-m", "uv"]


def run(*command, **options):
    done = subprocess.run(command, input="", capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel(folder):
    # uv builds the wheel from the source distribution, so that is tested too.
    run(*UV, "build", "--python", sys.executable, "--out-dir", folder, ROOT)
    return next(folder.glob("*.whl"))


def git_url(folder):
    # A repository of its own holds the files as they are now, committed or not.
    git = ["git", "--git-dir", folder / "lrl.git", "--work-tree", ROOT]
    run("git", "init", "--bare", folder / "lrl.git")
    run(*git, "add", "--all", cwd=ROOT)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    run(*git, *author, "commit", "--no-gpg-sign", "--no-verify", "--message", "Snapshot", cwd=ROOT)
    return f"git+{(folder / 'lrl.git').as_uri()}"


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    """One environment serves both sources, so that its code is compiled only once."""
    folder = tmp_path_factory.mktemp("venv")
    run(*UV, "venv", "--python", sys.executable, folder)
    return folder


@pytest.fixture(scope="module", params=[wheel, git_url])
def as_user(request, venv, tmp_path_factory):
    """Install lrl afresh, and return a `run` that works in an empty folder."""
    source, home = map(tmp_path_factory.mktemp, ["source", "home"])
    run(*UV, "pip", "uninstall", "--python", venv, "lrl-toolkit", cwd=home)
    run(*UV, "pip", "install", "--python", venv, request.param(source), cwd=home)
    environment = os.environ | {
        "PATH": f"{venv / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "NUMBA_CACHE_DIR": str(venv / "numba"),
    }
    found = run("python", "-c", "import lrl; print(lrl.__file__)", cwd=home, env=environment)
    assert Path(found.strip()).is_relative_to(venv)
    return lambda *command: run(*command, cwd=home, env=environment)


def test_demo(as_user):
    assert "alone" in as_user("lrl", "demo").lower()


def test_shell_example(as_user):
    output = as_user("python", ROOT / "tests" / "examples.py", ROOT / "README.md", "sh")
    assert ": sh\n" in output, "The README has no sh block."
