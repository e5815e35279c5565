"""Files are replaced whole, by one writer at a time, and nothing stays beside them."""

import errno
import os
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from lrl.core.files import atomic, exclusive

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX's modes and limits")
WRITER = """
import sys
from lrl.core.files import atomic

with atomic(sys.argv[1]) as file:
    file.write(b"half")
    file.flush()
    print(flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "model.lrl").write_bytes(b"0")
    return path


def write(path, data):
    with atomic(path) as file:
        file.write(data)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@posix
def test_a_killed_writer_leaves_nothing_readable_and_the_next_one_clears_up(path):
    path.chmod(0o600)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", WRITER, path], **pipes) as writer:
        writer.stdout.readline()
        writer.kill()
    held = {own.read_bytes(): mode(own) for own in path.parent.iterdir() if own.stat().st_size}
    assert held == {b"0": 0o600, b"half": 0o600}
    write(path, b"new")
    assert list(path.parent.iterdir()) == [path]
    assert path.read_bytes() == b"new"


@posix
def test_a_file_keeps_its_mode_and_a_new_one_gets_the_usual(path):
    usual, new = mode(path), path.with_name("語" * 80)
    path.chmod(0o640)
    write(path, b"1")
    write(new, b"1")
    assert (mode(path), mode(new)) == (0o640, usual)


def test_writers_that_read_first_lose_nothing(path):
    def add_one(_):
        with exclusive(path):
            write(path, b"%d" % (int(path.read_bytes()) + 1))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add_one, range(100)))
    assert path.read_bytes() == b"100"
    assert list(path.parent.iterdir()) == [path]


@posix
def test_a_write_that_the_system_stops_names_the_file(path):
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10, limits[1]))
    try:
        with pytest.raises(OSError, match=r"Cannot write .*model\.lrl \(File too large") as caught:
            write(path, bytes(100))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.errno == errno.EFBIG
    assert {own: own.read_bytes() for own in path.parent.iterdir()} == {path: b"0"}


def test_a_forbidden_folder_is_reported_by_the_files_own_name(path, monkeypatch):
    def forbidden(name, *_, **__):
        raise OSError(errno.EACCES, "Permission denied", os.fspath(name))

    monkeypatch.setattr(os, "open", forbidden)
    with pytest.raises(PermissionError, match=r"Cannot write .*model\.lrl \(Permission denied"):
        write(path, b"1")


def test_an_error_about_another_file_keeps_its_name(path):
    with pytest.raises(FileNotFoundError, match=r"absent\.csv"), atomic(path):
        path.with_name("absent.csv").read_bytes()
