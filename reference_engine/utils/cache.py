"""Caches keyed by input shapes, of which a long-running server may see ever new ones."""

from typing import Any, TypeVar

T = TypeVar("T")
_ENTRIES = 1024


def remember(cache: dict[Any, Any], key: Any, value: T) -> T:
    if len(cache) >= _ENTRIES:
        cache.clear()
    cache[key] = value
    return value
