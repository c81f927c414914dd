"""The engine's whole vocabulary. Every model, however it was made, is a graph of these."""

from reference_engine.ops.base import Layer, Op
from reference_engine.ops.elementwise import Activate, Cast, Constant, Math, PReLU, Where
from reference_engine.ops.linear import Attention, Dense, Einsum, Embedding
from reference_engine.ops.norm import BatchNorm, LayerNorm
from reference_engine.ops.recurrent import GRU, LSTM, ConvLSTM, Recurrent, SimpleRNN
from reference_engine.ops.reduce import Cumsum, Reduce
from reference_engine.ops.resize import Resize
from reference_engine.ops.shape import (
    Concat,
    Gather,
    Pad,
    Positions,
    Repeat,
    Reshape,
    Slice,
    Transpose,
)
from reference_engine.ops.windows import Conv, ConvTranspose, Pool

__all__ = ["OPS", "Layer", "Op", "Recurrent"]

OPS: dict[str, type[Op]] = {
    op.__name__: op
    for family in (
        (SimpleRNN, LSTM, GRU, ConvLSTM),
        (Dense, Embedding, Einsum, Attention),
        (Conv, ConvTranspose, Pool, Resize),
        (BatchNorm, LayerNorm),
        (Math, Activate, PReLU, Where, Cast, Constant),
        (Reduce, Cumsum),
        (Reshape, Transpose, Concat, Slice, Pad, Repeat, Gather, Positions),
    )
    for op in family
}
