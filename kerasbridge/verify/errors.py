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
    a, b = np.asarray(ours, np.float64), np.asarray(theirs, np.float64)
    with np.errstate(all="ignore"):
        gap = np.abs(a - b)
    alike = (a == b) | (np.isnan(a) & np.isnan(b))
    return np.where(alike, 0, np.where(np.isnan(gap), np.inf, gap))


def magnitude(arrays: Sequence[Array]) -> float:
    return max(float(np.abs(x[np.isfinite(x)].astype(float)).max(initial=0)) for x in arrays)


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


def by_step(ours: Series, theirs: Series) -> tuple[float, ...]:
    """The relative error at each step of a first output of shape (batch, steps, features)."""
    pairs = [(a[0], b[0]) for a, b in zip(ours, theirs, strict=True)]
    if any(a.shape != b.shape or b.ndim != 3 for a, b in pairs):
        return ()
    worst = np.zeros(max(b.shape[1] for _, b in pairs))
    for a, b in pairs:
        gaps = distance(a, b).max(axis=(0, 2), initial=0)
        worst[: len(gaps)] = np.maximum(worst[: len(gaps)], gaps)
    return tuple((worst / (magnitude([b for _, b in pairs]) or 1)).tolist())


def blindness(theirs: Series) -> str | None:
    """Why these values would hide a fault, if they would."""
    values = np.concatenate([x.ravel() for batch in theirs for x in batch])
    sizes = np.abs(values[np.isfinite(values)].astype(float))
    if not sizes.any():
        return "is all zeros" if sizes.size else "is all NaN or infinite"
    saturated = (sizes < 1e-6) | (np.abs(sizes - 1) < 1e-6)
    if values.dtype.kind == "f" and saturated.all() and sizes.max() > 0.5:
        return "is saturated at 0 and 1"
    return None
