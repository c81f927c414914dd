"""Numba's disk cache with a checksum. Numba itself would run damaged machine code."""

import hashlib
import pickle
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache, NullCache
from numba.core.serialize import dumps

from reference_engine.utils.atomic import replacing

_CHECKSUM_BYTES = 32


def cache_for(function: Callable[..., Any]) -> Any:
    """The function's name must stand for all that its machine code depends on."""
    try:
        cache = FunctionCache(function)
    except (RuntimeError, OSError):  # no folder is writable
        return NullCache()
    path = Path(cache.cache_path, f"{cache._impl.filename_base}.kernel")
    cache._cache_file = _CheckedFile(path, cache._impl.locator.get_source_stamp())
    return cache


class _CheckedFile:
    """One function's code. Damaged or stale code counts as absent, and so is soon replaced."""

    def __init__(self, path: Path, source_stamp: object) -> None:
        self.path, self.stamp = path, repr(source_stamp).encode()

    def load(self, key: object) -> object:
        with suppress(OSError):
            stored = self.path.read_bytes()
            checksum, code = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
            if checksum == self._checksum(code):
                return pickle.loads(code)
        return None

    def save(self, key: object, compiled: object) -> None:
        code = dumps(compiled)
        with suppress(OSError), replacing(self.path) as temporary:  # a full disk only costs time
            temporary.write_bytes(self._checksum(code) + code)

    def _checksum(self, code: bytes) -> bytes:
        return hashlib.sha256(self.stamp + code).digest()
