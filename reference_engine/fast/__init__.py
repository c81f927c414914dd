"""The `fast` backend: SIMD kernels, compiled by Numba, for the ops where most time goes.

From the top: `recurrent` and `feedforward` prepare a call; `scan` and `slide` are the compiled
loops, whose work `team` shares among threads; `product` and `gates` are the SIMD routines that
they call, written with `emit` and `vector`; `compiler` builds and caches all of it.
"""

from collections.abc import Callable

import numba

from reference_engine.activations import LINEAR
from reference_engine.fast.feedforward import feedforward_kernel
from reference_engine.fast.recurrent import recurrent_kernel
from reference_engine.fast.vector import ACTIVATIONS
from reference_engine.ops import GRU, LSTM, Conv, Dense, Op, Pool, SimpleRNN
from reference_engine.shapes import Array

_LARGEST_PACKED = 1 << 24  # weights; packing copies them, and BLAS does well on such a matrix


def kernel_for(op: Op) -> Callable[..., tuple[Array, ...]] | None:
    """A stand-in for `op.run`, or None. Its outputs are new arrays, and it gives no warnings."""
    # A subclass may compute something else, as ConvLSTM does.
    known = type(op) in (SimpleRNN, LSTM, GRU, Dense, Conv, Pool)
    if not known or op.dtype != "float32" or numba.config.DISABLE_JIT:
        return None
    match op:
        case SimpleRNN() | LSTM() | GRU():
            used = {op.activation.name, getattr(op, "gate_activation", LINEAR).name}
            return recurrent_kernel(op) if used <= ACTIVATIONS else None
        case Dense() if op.param_count <= _LARGEST_PACKED:
            return feedforward_kernel(op)
        case Conv() if op.groups == 1 or op.groups == op.channels == op.filters:
            return feedforward_kernel(op)
        case Pool(function="max"):
            return feedforward_kernel(op)
    return None
