"""Weights that a backend lays out in its own way: cuDNN's and Theano's."""

import numpy as np

from kerasbridge.reader.spec import LayerSpec


def convert_cudnn(layer: LayerSpec) -> None:
    """An LSTM or GRU as the ordinary layer, if its class or its weights are cuDNN's.

    Keras loads the weights of either form into the other, and tells them apart by the bias.
    """
    settings: dict[str, str | bool] = {"activation": "tanh", "recurrent_activation": "sigmoid"}
    if layer.kind.endswith("GRU"):
        settings["reset_after"] = True
    if layer.kind.startswith("CuDNN"):
        layer.kind = layer.kind.removeprefix("CuDNN")
        layer.config |= settings
    weights, units, gates = layer.weights, layer.config["units"], 4 if layer.kind == "LSTM" else 3
    if "bias" not in weights or weights["bias"].shape != (2 * gates * units,):
        return
    for name in ("kernel", "recurrent_kernel"):
        blocks = np.split(weights[name], gates, axis=1)
        weights[name] = np.hstack([block.reshape(units, -1).T for block in blocks])
    rows = weights["bias"].reshape(2, gates * units)
    weights["bias"] = rows.sum(axis=0) if layer.kind == "LSTM" else rows
    layer.notes.append("cuDNN layout converted")
    layer.cudnn = True
    for key, value in settings.items():
        layer.amend(key, value, "since cuDNN has no other")


def flip_theano_kernels(layer: LayerSpec) -> None:
    """Theano convolves where TensorFlow correlates."""
    for name, kernel in layer.weights.items():
        if name.endswith("kernel"):
            layer.weights[name] = np.flip(kernel, tuple(range(kernel.ndim - 2)))
    layer.notes.append("Theano kernel flipped")
