"""An input, and the engine's output for it.

RustyML's file holds no activations or strides, and loads into a model that has other ones. Only
running the model shows that the two belong together.
"""

import math
from typing import NamedTuple

import numpy as np

from kerasbridge.errors import ConversionError
from kerasbridge.targets.rustyml.layers import Stack
from reference_engine import Model
from reference_engine.ops import Embedding

_ROWS = 2
_STEPS = 12  # where any length will do; over long ones, rounding errors can grow
_SAMPLES = 48  # of the output's values
_STEP, _PERIOD = 37, 101


class KnownAnswer(NamedTuple):
    """What `model.rs` checks itself against."""

    input_shape: tuple[int, ...]
    formula: str  # the input's element `i`, in Rust
    output_shape: tuple[int, ...]
    stride: int  # between the output's sampled elements
    samples: np.ndarray
    tolerance: float


def known_answer(stack: Stack) -> KnownAnswer:
    """The engine's output for the first of a few inputs on which it is finite."""
    shape = (_ROWS, *(n or _STEPS for n in stack.input_shape))
    model = Model(stack.graph, "numpy")
    for formula, x in _inputs(stack, math.prod(shape)):
        y = model.predict(x.reshape(shape))
        if np.isfinite(y).all():
            stride = math.ceil(y.size / _SAMPLES)
            tolerance = 1e-4 * max(float(np.abs(y).max()), 0.1)
            return KnownAnswer(shape, formula, y.shape, stride, y.ravel()[::stride], tolerance)
    raise ConversionError(
        "Cannot export to RustyML: the model gives NaN or infinity even for small inputs, so "
        "model.rs could not check it.\nCheck that its weights are finite."
    )


def _inputs(stack: Stack, count: int) -> list[tuple[str, np.ndarray]]:
    """Formulas that Rust and NumPy evaluate alike, from the liveliest to the tamest."""
    stepped = np.arange(count) * _STEP
    tables = [op.input_dim for op in stack.graph.ops.values() if isinstance(op, Embedding)]
    if tables or stack.graph.inputs[0].kind != "float":
        ids = min(tables, default=2)
        step = _STEP if ids % _STEP else 1
        return [(f"(i * {step} % {ids}) as f32", np.arange(count) * step % ids)]
    centred = (stepped % _PERIOD - _PERIOD // 2).astype(np.float32)
    text = f"((i * {_STEP} % {_PERIOD}) as f32 - {_PERIOD // 2}.0)"
    return [(f"{text} / {divisor}.0", centred / divisor) for divisor in (64, 4096)]
