"""Dense layers, embeddings, normalisation and activations."""

from typing import Any

import numpy as np

from kerasbridge.targets.keras3 import activations
from kerasbridge.targets.keras3.network import SavedTensor
from kerasbridge.targets.keras3.translation import Emitters, SavedOperand, Translation
from reference_engine.ops import (
    Activate,
    BatchNorm,
    Conv,
    ConvTranspose,
    Dense,
    Dropout,
    Embedding,
    LayerNorm,
    PReLU,
)


def kernel_and_bias(op: Dense | Conv | ConvTranspose) -> list[np.ndarray]:
    """The weights of a dense layer or a convolution, with its activation's gain."""
    kernel, bias, gain = op.weights["kernel"], op.weights["bias"], activations.gain(op.activation)
    arrays = [kernel, bias.ravel()] if op.use_bias else [kernel]
    return arrays if gain == 1 else [array * gain for array in arrays]


def apply_weighted(
    t: Translation,
    kind: str,
    x: SavedOperand,
    arrays: list[np.ndarray],
    width: int,
    **config: object,
) -> SavedTensor:
    """Call a layer that takes `width` features, which the graph's types may leave open."""
    layer = t.weighted(kind, {"": arrays}, **config)
    layer.built_for = (*(layer.built_for or ())[:-1], width)
    return t.call(layer, x)


def _dense(t: Translation, op: Dense, x: SavedOperand) -> SavedTensor:
    config = {"units": op.units, "activation": op.activation.name, "use_bias": op.use_bias}
    return apply_weighted(t, "Dense", x, kernel_and_bias(op), op.input_dim, **config)


def _embedding(t: Translation, op: Embedding, ids: SavedOperand) -> SavedTensor:
    config = {"input_dim": op.input_dim, "output_dim": op.output_dim}
    return t.call(t.weighted("Embedding", {"": [op.weights["embeddings"]]}, **config), ids)


def _normalization(t: Translation, op: BatchNorm | LayerNorm, x: SavedOperand) -> SavedTensor:
    # From the end where that is possible, so that a shared layer suits inputs of any rank.
    axes = [-1] if op.axes == (t.given.rank - 1,) else list(op.axes)
    kind = "LayerNormalization"
    config: dict[str, Any] = {"axis": axes, "epsilon": op.epsilon}
    if isinstance(op, BatchNorm):
        kind, config["axis"] = "BatchNormalization", axes[0]
    layer = t.weighted(kind, {"": list(op.weights.values())}, **config)
    known = dict(zip(op.axes, op.shape, strict=True))
    layer.built_for = tuple(known.get(axis) for axis in range(t.given.rank))
    return t.call(layer, x)


def _prelu(t: Translation, op: PReLU, x: SavedOperand) -> SavedTensor:
    shared = [axis for axis, size in enumerate(op.shape, 1) if size == 1 != t.given.shape[axis]]
    return t.call(t.weighted("PReLU", {"": [op.weights["alpha"]]}, shared_axes=shared or None), x)


def _activate(t: Translation, op: Activate, x: SavedOperand) -> SavedTensor:
    name = op.activation.name
    if layer := activations.with_parameter(op.activation):
        return t.layer(layer.kind, x, **layer.config)
    if t.source_kind == "ReLU" and name in ("relu", "relu6"):
        return t.layer("ReLU", x, max_value=6.0 if name == "relu6" else None)
    if (gain := activations.gain(op.activation)) != 1:
        x = t.layer("Rescaling", x, scale=gain, offset=0.0)
    return t.layer("Activation", x, activation=name)


def _dropout(t: Translation, op: Dropout, x: SavedOperand) -> SavedTensor:
    style = "" if op.style == "plain" else op.style.capitalize()
    axes = f"{t.given.rank - 2}D" if op.style == "spatial" else ""
    return t.layer(f"{style}Dropout{axes}", x, rate=op.rate)


EMITTERS: Emitters = {
    Dropout: _dropout,
    Dense: _dense,
    Embedding: _embedding,
    BatchNorm: _normalization,
    LayerNorm: _normalization,
    PReLU: _prelu,
    Activate: _activate,
}
