"""Small engine models with random values in every weight."""

import numpy as np

from reference_engine import GRU, LSTM, Sequential, SimpleRNN
from reference_engine.ops import Conv
from reference_engine.ops.scan import Scan, traced_step

CELLS = {
    "SimpleRNN": SimpleRNN,
    "LSTM": LSTM,
    "GRU": GRU,
    "GRU reset_after": lambda *sizes, **options: GRU(*sizes, reset_after=True, **options),
}


def model_of(*layers, input_shape=None):
    model, random = Sequential(layers, input_shape, "numpy"), np.random.default_rng(0)
    for op in model.graph.ops.values():
        if op.param_count and op.kind != "Constant":
            op.set_weights(*(random.uniform(-0.7, 0.7, w.shape) for w in op.weights.values()))
    return model


def conv(channels, filters, size, padding, dilation=1, stride=1):
    weights = {"kernel": np.zeros((size, channels, filters)), "bias": np.zeros(filters)}
    window = {"size": (size,), "strides": (stride,), "dilation": (dilation,), "padding": padding}
    return Conv(**window, channels=channels, filters=filters, weights=weights)


def noise(*shape):
    return np.random.default_rng(1).normal(size=shape).astype("float32")


LEAKY = [np.random.default_rng(2).uniform(-1, 1, shape).astype("f") for shape in [(4, 3), (3, 3)]]


def leaky_step(x, h, total):
    """A cell that Keras lacks, with two states of different sizes."""
    total = total + np.sin(x).sum(-1, keepdims=True)
    return 0.7 * h + 0.3 * np.tanh(x @ LEAKY[0] + h @ LEAKY[1] + total), total


def leaky_cell(**settings):
    return Scan(traced_step(leaky_step, (4,), {"h": (3,), "total": (1,)}, "float32"), **settings)
