"""Convolutions and pooling."""

from typing import Any

import numpy as np

from kerasbridge.targets.keras3.layers import apply_weighted, kernel_and_bias
from kerasbridge.targets.keras3.network import SavedTensor
from kerasbridge.targets.keras3.operations import cut
from kerasbridge.targets.keras3.translation import Emitters, SavedOperand, Translation
from kerasbridge.targets.refusal import Unsupported
from reference_engine.functions.activations import LINEAR
from reference_engine.ops import Conv, ConvLSTM, ConvTranspose, Pool


def padding_name(op: Conv | Pool | ConvLSTM) -> str | None:
    """Keras' name for the op's padding, if it has one."""
    if op.padding == "same":
        return "same"
    if not np.any(op.padding):
        return "valid"
    causal = (
        isinstance(op, Conv) and op.groups == 1 and op.padding == ((op.window.spans[0] - 1, 0),)
    )
    return "causal" if causal else None


def rank_of(op: Conv | ConvTranspose | ConvLSTM | Pool) -> int:
    """The window's number of axes, or Unsupported if Keras has no such layer."""
    if len(op.size) > 3:
        raise Unsupported(f"Keras has no windows over {len(op.size)} axes")
    return len(op.size)


def window_config(op: Conv | ConvTranspose | ConvLSTM) -> dict[str, Any]:
    """The settings that all of Keras' convolutions take."""
    return {
        "kernel_size": op.size,
        "strides": op.strides,
        "dilation_rate": op.dilation,
        "data_format": "channels_last",
    }


def _spread(
    op: Conv | ConvTranspose | ConvLSTM, arrays: list[np.ndarray], config: dict[str, Any]
) -> None:
    """Replace dilation, where Keras cannot have it, by zeros in the kernel."""
    kernel = np.zeros(op.window.spans + arrays[0].shape[-2:], op.dtype)
    kernel[tuple(slice(None, None, step) for step in op.dilation)] = arrays[0]
    arrays[0] = kernel
    config.update(kernel_size=op.window.spans, dilation_rate=1)


def _convolution(t: Translation, op: Conv, x: SavedOperand) -> SavedTensor:
    rank, arrays, last = rank_of(op), kernel_and_bias(op), op
    config = window_config(op) | {"padding": padding_name(op)}
    if max(op.strides) > 1 and max(op.dilation) > 1:
        _spread(op, arrays, config)
    depthwise = op.groups == op.channels and t.source_kind != f"Conv{rank}D"
    depthwise &= op.groups > 1 or t.source_kind.startswith(("Depthwise", "Separable"))
    if depthwise and rank < 3 and len(set(op.strides)) == 1 and config["padding"] != "causal":
        kind, config["depth_multiplier"] = "Depthwise", op.filters // op.channels
        arrays[0] = arrays[0].reshape(*arrays[0].shape[:-2], op.channels, -1)
        if (point := t.follower(Conv)) and _separable(op, point.op):
            kind, last, config["filters"] = "Separable", point.op, point.op.filters
            arrays += kernel_and_bias(last)
    else:
        kind = ""
        config.update(filters=op.filters, groups=op.groups)
    config.update(activation=last.activation.name, use_bias=last.use_bias)
    y = apply_weighted(t, f"{kind}Conv{rank}D", x, arrays, op.channels, **config)
    if kind == "Separable":
        t.absorb(point)
    if y.layer.kind == t.source_kind:
        t.assign_name(y.layer)
    return y


def _separable(first: Conv, second: Conv) -> bool:
    pointwise = {*second.size, *second.strides, second.groups} == {1}
    plain = first.activation == LINEAR and not first.use_bias
    return plain and pointwise and padding_name(second) == "valid"


def _transposed(t: Translation, op: ConvTranspose, x: SavedOperand) -> SavedTensor:
    arrays, config = kernel_and_bias(op), window_config(op)
    if max(op.dilation) > 1:  # TensorFlow has no such kernel for CPUs
        _spread(op, arrays, config)
    surpluses = [span - stride for span, stride in zip(op.window.spans, op.strides, strict=True)]
    same = op.crop == tuple((max(n, 0) // 2, n - max(n, 0) // 2) for n in surpluses)
    config.update(filters=op.filters, activation=op.activation.name, use_bias=op.use_bias)
    config["padding"] = "same" if same and np.any(op.crop) else "valid"
    y = apply_weighted(t, f"Conv{rank_of(op)}DTranspose", x, arrays, op.channels, **config)
    for axis, ((before, after), surplus) in enumerate(zip(op.crop, surpluses, strict=True), 1):
        # With `valid`, a stride that is wider than the kernel lengthens the output.
        after -= min(surplus, 0)
        y = y if same or not before + after else cut(t, y, axis, slice(before, -after or None))
    return y


def _pool(t: Translation, op: Pool, x: SavedOperand) -> SavedTensor:
    if max(op.dilation) > 1:
        raise Unsupported("Keras has no dilated pooling")
    kind = f"{'Max' if op.function == 'max' else 'Average'}Pooling{rank_of(op)}D"
    config = {"pool_size": op.size, "strides": op.strides, "padding": padding_name(op)}
    y = t.layer(kind, x, **config, data_format="channels_last")
    if kind == t.source_kind:
        t.assign_name(y.layer)
    return y


EMITTERS: Emitters = {Conv: _convolution, ConvTranspose: _transposed, Pool: _pool}
