"""The `fast` backend: SIMD kernels, compiled by Numba, for the ops where most time goes.

From the top: `recurrent`, `feedforward` and `conv_lstm` prepare a call; `scan` and `conv_loop` are
the compiled loops, whose work `thread_pool` shares among threads; `product`, `gates` and `rowwise`
are the SIMD routines that they call, written with `emit` and `vector`; `compiler` builds and caches
them. For training, `tape` lists calls of `product` and `adjoint`, and `replay` makes them at every
step.
"""

from collections.abc import Callable

import numba

from reference_engine.fast.conv_lstm import conv_lstm_kernel
from reference_engine.fast.feedforward import feedforward_kernel
from reference_engine.fast.recurrent import recurrent_kernel
from reference_engine.fast.rowwise import attention_kernel, batch_norm_kernel, compiled_activation
from reference_engine.fast.target import LANES
from reference_engine.fast.vector import ACTIVATIONS
from reference_engine.ops import (
    OPS,
    Activate,
    Attention,
    BatchNorm,
    Conv,
    ConvLSTM,
    Dense,
    Op,
    Pool,
    Recurrent,
)
from reference_engine.utils.arrays import Array


def kernel_for(op: Op) -> Callable[..., tuple[Array, ...]] | None:
    """A stand-in for `op.run`, or None. Its outputs are new arrays, and it gives no warnings."""
    own = OPS.get(op.kind) is type(op)  # a user's subclass may compute something else
    if not own or op.dtype != "float32" or numba.config.DISABLE_JIT:
        return None
    match op:
        case Recurrent():
            if {activation.name for activation in op.activations} <= ACTIVATIONS:
                return conv_lstm_kernel(op) if isinstance(op, ConvLSTM) else recurrent_kernel(op)
        case Dense() if _worth_packing(op):
            return feedforward_kernel(op)
        case Conv() if op.groups == 1 or op.groups == op.channels == op.filters:
            return feedforward_kernel(op)
        case Pool() if op.function == "max" or op.padding == ((0, 0),) * len(op.size):
            return feedforward_kernel(op)
        case Attention():
            return attention_kernel(op)
        case BatchNorm():
            return batch_norm_kernel(op)
        case Activate() if function := compiled_activation(op.activation):
            return lambda x: (function(x),)
    return None


def _worth_packing(op: Dense) -> bool:
    """BLAS does well on a huge matrix, which packing would copy, and on a few long columns."""
    thin = op.units < 4 and op.input_dim > 1024
    return not thin and op.input_dim * max(op.units, LANES) <= 1 << 24
