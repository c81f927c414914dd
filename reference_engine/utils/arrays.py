"""Ways around NumPy's weak spot: a short last axis, which costs an inner loop for each row."""

import math
from typing import Any, TypeAlias

import numpy as np

from reference_engine.utils.buffers import output_for, recycled

Array: TypeAlias = np.ndarray[Any, Any]

SHORT = 32  # elements in a last axis
_MANY = 1 << 12  # elements in an array, from which a detour pays


def per_channel(ufunc: np.ufunc, x: Array, values: Array, out: Array | None = None) -> Array:
    """`ufunc(x, values, out)`, where `values` lie along the last axis. `out` is `x` or None."""
    width = x.shape[-1]
    if x.size < 4 * _MANY or width >= 256 or not x.flags.c_contiguous:
        return ufunc(x, values, out=out)
    rows = x.size // width
    repeats = max(math.gcd(rows, 1024), x.shape[-2] if x.shape[-2] < 1024 else 1)
    long = x.reshape(-1, repeats * width)
    values = np.broadcast_to(values.reshape(-1), (repeats, width)).reshape(-1)
    return ufunc(long, values, out=output_for(long) if out is None else long).reshape(x.shape)


def packed_copy(x: Array) -> Array:
    """A C-contiguous array that equals `x`. Each unbroken run of memory moves as one element."""
    run, axis = x.itemsize, x.ndim
    while axis and (x.strides[axis - 1] == run or x.shape[axis - 1] == 1):
        axis -= 1
        run *= x.shape[axis]
    if x.size < _MANY or not axis or not 1 < run // x.itemsize < 2 * SHORT:
        return np.ascontiguousarray(x)
    runs = x.reshape(*x.shape[:axis], -1).view(f"V{run}")
    packed = recycled(runs.shape, runs.dtype)
    packed[...] = runs
    return packed.view(x.dtype).reshape(x.shape)


def has_short_rows(x: Array) -> bool:
    """Whether reducing the last axis is quicker on a copy that has it first."""
    return isinstance(x, np.ndarray) and x.size >= _MANY // 8 and x.shape[-1] < SHORT
