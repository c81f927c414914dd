"""Caches keyed by input shapes, of which a long-running server may see ever new ones."""

from collections.abc import Hashable
from typing import Any, TypeVar

T = TypeVar("T")
_ENTRIES = 1024


def remember(cache: dict[Any, Any], key: Hashable, value: T) -> T:
    """Store `value` and return it. A full cache is emptied first."""
    if len(cache) >= _ENTRIES:
        cache.clear()
    cache[key] = value
    return value
