"""How far arrays are from Keras' own."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from reference_engine.shapes import Array

Series = Sequence[Sequence[Array]]  # by batch, then by output


class Error(NamedTuple):
    absolute: float
    relative: float  # to the output's largest magnitude in any batch
    cause: str = ""  # of an infinite error

    @property
    def bound(self) -> float | None:
        """The relative error, rounded up to two digits. No tolerance covers an infinite one."""
        if not 0 < self.relative < math.inf:
            return None
        unit = 10.0 ** (math.floor(math.log10(self.relative)) - 1)
        return float(f"{(math.floor(self.relative / unit) + 1) * unit:.1e}")


def distance(ours: Array, theirs: Array) -> Array:
    """By element. A NaN or an infinity matches its like, and is infinitely far from the rest."""
    dtype = np.result_type(ours, theirs, np.float32)
    a, b = np.asarray(ours, dtype), np.asarray(theirs, dtype)
    with np.errstate(all="ignore"):
        gap = np.abs(a - b)
    if gap.max(initial=0) < np.inf:
        return gap
    alike = (a == b) | (np.isnan(a) & np.isnan(b))
    return np.where(alike, 0, np.where(np.isnan(gap), np.inf, gap))


def magnitude(arrays: Sequence[Array]) -> float:
    return max(float(_sizes(x).max(initial=0)) for x in arrays)


def _sizes(x: Array) -> Array:
    """The absolute values of the finite elements."""
    sizes = np.abs(x, dtype=np.result_type(x, np.float32))
    return sizes if sizes.max(initial=0) < np.inf else sizes[np.isfinite(sizes)]


def measure(ours: Series, theirs: Series) -> Error:
    """The error of the worst output."""
    worst = Error(0.0, 0.0)
    for mine, expected in zip(zip(*ours, strict=True), zip(*theirs, strict=True), strict=True):
        pairs = list(zip(mine, expected, strict=True))
        for a, b in pairs:
            if a.shape != b.shape:
                return Error(math.inf, math.inf, f"its shape is {a.shape}, and Keras' {b.shape}")
        gap = max(float(distance(a, b).max(initial=0)) for a, b in pairs)
        if gap == math.inf:
            return Error(gap, gap, "one side has NaN or infinity where the other has not")
        error = Error(gap, gap / (magnitude(expected) or 1))
        worst = max(worst, error, key=lambda e: e.relative)
    return worst


def by_step(pairs: Sequence[tuple[Array, Array]]) -> tuple[float, ...]:
    """The relative error at each step, if ours and Keras' are (batch, steps, features)."""
    if any(a.shape != b.shape or b.ndim != 3 for a, b in pairs):
        return ()
    worst = np.zeros(max(b.shape[1] for _, b in pairs))
    for a, b in pairs:
        gaps = distance(a, b).max(axis=(0, 2), initial=0)
        worst[: len(gaps)] = np.maximum(worst[: len(gaps)], gaps)
    return tuple((worst / (magnitude([b for _, b in pairs]) or 1)).tolist())


def blindness(theirs: Series) -> str | None:
    """Why these values would hide a fault, if they would."""
    arrays = [x for batch in theirs for x in batch]
    if any(((sizes >= 1e-6) & (np.abs(sizes - 1) >= 1e-6)).any() for sizes in map(_sizes, arrays)):
        return None
    if not (largest := magnitude(arrays)):
        return "is all zeros" if any(_sizes(x).size for x in arrays) else "is all NaN or infinite"
    return "is saturated at 0 and 1" if largest > 0.5 and arrays[0].dtype.kind == "f" else None


def responds(batches: Sequence[Array]) -> bool:
    """Whether one output differs from row to row, and by more than saturated values do."""
    if blindness([batches]):
        return False
    return any(
        x.ndim and distance(x, x[:1]).max(initial=0) > 1e-4 * magnitude([x]) for x in batches
    )
