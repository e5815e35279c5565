"""Caches compiled code on disk. If a file is stale, damaged or unwritable, lrl compiles again.

numba's own files are unpickled unchecked, and go stale only when the function's source file
changes. So lrl keeps numba's folders and format of code, but checks each file itself. That relies
on numba's internals (`_cache`, `_cache_file` and `_impl`), and is why pyproject.toml bounds its
version. tests/core/test_caching.py shows whether a new version can be allowed.
"""

import contextlib
import hashlib
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import attrs
import numba
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps

from lrl.core.errors import InputError
from lrl.core.files import atomic


def keep_on_disk(compiler: Any, function: Callable[..., Any], version: str) -> None:
    """Have a numba dispatcher or C function, not yet compiled, cache its code under `function`.

    `version` must change whenever code or data outside that function's source file affects it.
    """
    if function.__module__ not in sys.modules:
        return  # numba imports the module by name when it loads the code.
    try:
        cache = FunctionCache(function)
    except RuntimeError:
        return  # The function has no source file, or no folder can be written.
    stamp = repr((numba.__version__, cache._impl.locator.get_source_stamp(), version))
    cache._cache_file = _Files(Path(cache.cache_path), cache._impl.filename_base, stamp)
    compiler._cache = cache


@attrs.frozen
class _Files:
    """One function's cache. Each of numba's keys has a file of a checksum and then a pickle.

    The checksum covers the stamp too, so one comparison finds both stale and damaged files.
    """

    folder: Path
    name: str
    stamp: str

    def load(self, key: Any) -> Any:
        try:
            stored = self._path(key).read_bytes()
        except OSError:
            return None
        checksum, payload = stored[:32], stored[32:]
        if checksum != self._checksum(payload):
            return None
        # Two types may print alike, and so share a file.
        stored_key, code = pickle.loads(payload)
        return code if stored_key == key else None

    def save(self, key: Any, code: Any) -> None:
        payload = dumps((key, code))
        with contextlib.suppress(OSError, InputError), atomic(self._path(key)) as file:
            file.write(self._checksum(payload) + payload)

    def _path(self, key: Any) -> Path:
        digest = hashlib.sha256(repr(key).encode()).hexdigest()
        return self.folder / f"{self.name}.{digest[:12]}.nbc"

    def _checksum(self, payload: bytes) -> bytes:
        return hashlib.sha256(self.stamp.encode() + payload).digest()
