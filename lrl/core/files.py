"""Writing a file so that a failure leaves the earlier one intact, and writers take turns."""

import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import BinaryIO

from lrl.core.errors import InputError

if sys.platform == "win32":
    import msvcrt
else:
    import fcntl

_held: ContextVar[frozenset[Path]] = ContextVar("held", default=frozenset())


@contextmanager
def atomic(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a file that replaces `path` once the block ends without an error.

    What a killed writer has left beside `path` is removed by the next one.
    """
    target = Path(path)
    if target.is_dir():
        raise InputError(f"{target} is a folder. Give the name of a file to write.")
    if _is_stream(target):
        with writing_to(path), target.open("wb") as stream:
            yield stream
        return
    target = target.resolve()
    if not target.parent.is_dir():
        raise InputError(f"Cannot write {path}: its folder does not exist. Create it first.")
    draft = _beside(target, "part")
    with exclusive(path), writing_to(path, draft):
        draft.unlink(missing_ok=True)
        # The file that is there may be private, so its draft is too until it is whole.
        opener = partial(os.open, mode=0o600 if target.exists() else 0o666)
        try:
            with open(draft, "xb", opener=opener) as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def exclusive(
    path: str | os.PathLike[str], waiting: Callable[[], None] = lambda: None
) -> Iterator[None]:
    """Keep other threads and processes from writing `path` until the block ends.

    While another has the turn, `waiting` is called again and again. The system frees the lock of
    a process that dies.
    """
    lock = _beside(Path(path).resolve(), "lock")
    if lock in _held.get() or _is_stream(Path(path)):
        yield
        return
    with writing_to(path, lock):
        while not (turn := _acquired(lock)):
            waiting()
            time.sleep(0.05)
    with turn:
        turn.callback(_held.reset, _held.set(_held.get() | {lock}))
        yield


@contextmanager
def writing_to(name: object, helper: Path | None = None) -> Iterator[None]:
    """Give this name to a system error that names no file, or only the `helper` of this one."""
    try:
        yield
    except OSError as error:
        if not error.errno or (error.filename and Path(error.filename) != helper):
            raise
        problem = f"Cannot write {name} ({error.strerror}). Mend that, or write somewhere else."
        raise OSError(error.errno, problem) from None


def _is_stream(path: Path) -> bool:
    """A pipe or a device cannot be replaced, and has no earlier contents to keep."""
    return path.exists() and not path.is_file()


def _beside(target: Path, ending: str) -> Path:
    # A name may have 255 bytes, and a character up to four.
    return target.with_name(f".{target.name[:60]}.{ending}")


def _acquired(lock: Path) -> ExitStack | None:
    """Return what holds the lock until it is closed, or None if another writer has it."""
    with ExitStack() as held:
        if sys.platform == "win32":
            # An open file cannot be removed, so the last writer to close it does that.
            held.callback(_remove, lock)
            file = held.enter_context(lock.open("ab"))
            with suppress(PermissionError):
                msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
                held.callback(msvcrt.locking, file.fileno(), msvcrt.LK_UNLCK, 1)
                return held.pop_all()
        else:
            file = held.enter_context(lock.open("ab"))
            with suppress(BlockingIOError, FileNotFoundError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # A writer removes the file before it lets go, and a lock on that one is void.
                if os.path.samestat(os.fstat(file.fileno()), lock.stat()):
                    held.callback(_remove, lock)
                    return held.pop_all()
    return None


def _remove(lock: Path) -> None:
    with suppress(OSError):
        lock.unlink()
