"""The compiled product for training, where both operands change from call to call."""

from collections.abc import Callable
from typing import Any

import numpy as np

from reference_engine import threads
from reference_engine.fast.feedforward import prepare
from reference_engine.fast.native import FLOAT
from reference_engine.fast.target import LANES, vectors
from reference_engine.memo import remember
from reference_engine.ops import Dense
from reference_engine.shapes import Array

_SMALLEST = 1 << 18  # multiplications, below which packing costs more than it saves
_VECTOR = np.dtype(f"V{4 * LANES}")  # copying by whole vectors keeps NumPy's inner loop long


class Matmul:
    """`np.dot` for float32 matrices, as a Dense layer whose packed kernel is overwritten.

    An instance serves one thread.
    """

    def __init__(self) -> None:
        self._plans: dict[Any, tuple[Callable[[Array, Array], None], Array]] = {}

    def __call__(self, left: Array, right: Array, out: Array | None = None) -> Array:
        (rows, depth), width = left.shape, right.shape[1]
        if width < LANES or left.size * width < _SMALLEST:
            return np.dot(left, right, out)
        compute, strips = self._plans.get((rows, depth, width)) or self._plan(rows, depth, width)
        right, whole = np.ascontiguousarray(right), width // LANES
        strips[:whole].view(_VECTOR)[..., 0] = right[:, : whole * LANES].view(_VECTOR).T
        if rest := width % LANES:
            strips[whole, :, :rest] = right[:, -rest:]
        out = np.empty((rows, width), FLOAT) if out is None else out
        compute(np.ascontiguousarray(left), out)
        return out

    def _plan(self, rows: int, depth: int, width: int) -> tuple[Any, Array]:
        """The runner, and its kernel's memory as (strips, depth, lanes)."""
        zeros = {"kernel": np.zeros((depth, width), FLOAT), "bias": np.zeros((1, width), FLOAT)}
        op: Any = Dense(depth, width, weights=zeros)
        compute = prepare(op, op.weights, (rows, depth), threads.limit)[0]
        strips = op.weights.cache["packed"].reshape(vectors(width), -1, LANES)[:, 1 : depth + 1]
        return remember(self._plans, (rows, depth, width), (compute, strips))
