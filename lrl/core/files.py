"""Writing a file so that a failure leaves the earlier one intact."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from lrl.core.errors import InputError


@contextmanager
def atomic(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a file that replaces `path` once the block ends without an error."""
    target = Path(path)
    if target.is_dir():
        raise InputError(f"{target} is a folder. Give the name of a file to write.")
    if target.exists() and not target.is_file():
        # A pipe or a device cannot be replaced, and has no earlier contents to keep.
        with target.open("wb") as stream:
            yield stream
        return
    target = target.resolve()
    if not target.parent.is_dir():
        raise InputError(f"Cannot write {path}: its folder does not exist. Create it first.")
    draft = target.with_name(f".{target.name[:100]}.{uuid.uuid4().hex[:8]}.part")
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
