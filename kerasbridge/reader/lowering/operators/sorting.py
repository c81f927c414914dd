"""Sorting. Of equal elements the first comes first, as in TensorFlow."""

from typing import Any

import numpy as np

from kerasbridge.reader.lowering.operators.common import arange, value
from reference_engine.tracing import Tensor


def _places_of_largest(x: Any, count: int) -> Any:
    if not 0 <= count <= (x.shape[-1] if isinstance(x.shape[-1], int) else count):
        raise ValueError(f"an axis of {x.shape[-1]} has no {count} largest elements")
    if not isinstance(x, Tensor):
        return np.argsort(-x.astype(float), -1, "stable")[..., :count].astype(np.int32)
    # A graph cannot sort, so it picks the largest of those that are left, one at a time.
    left, found = np.ones_like(x, bool), []
    for _ in range(count):
        largest = np.where(left, x, -np.inf).max(-1, keepdims=True)
        found.append((left & (x == largest)).argmax(-1, keepdims=True))
        left = left & (arange(x.shape[-1]) != found[-1])
    return np.concatenate(found, -1)


def top_k(x: Any, k: int = 1, sorted: bool = True, *, is_stable: bool = True) -> list[Any]:
    places = _places_of_largest(x, int(k))
    return [np.take_along_axis(x, places, -1), places]


def in_top_k(predictions: Any, targets: Any, k: int) -> Any:
    predictions, targets = value(predictions), value(targets)
    own = np.take_along_axis(predictions, targets.astype(int)[..., None], -1)
    return (predictions > own).sum(-1) < k


def argsort(x: Any, axis: int = -1, direction: str = "ASCENDING", stable: bool = False) -> Any:
    x = x.swapaxes(axis, -1).astype(float)
    sign = {"ASCENDING": -1, "DESCENDING": 1}[direction]
    return _places_of_largest(x * sign, int(x.shape[-1])).swapaxes(axis, -1)


def sort(x: Any, axis: int = -1, direction: str = "ASCENDING") -> Any:
    return np.take_along_axis(x, argsort(x, axis, direction), axis)
