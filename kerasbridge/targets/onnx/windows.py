"""Emitters for convolutions and pools, which ONNX runs with the channels first."""

from typing import Any

import numpy as np

from kerasbridge.targets.onnx.scope import Emitter, OnnxValue, Scope
from kerasbridge.targets.refusal import Unsupported
from reference_engine.ops.windows import Conv, ConvTranspose, Padding, Pool


def _windowed(
    scope: Scope,
    kind: str,
    op: Conv | ConvTranspose | Pool,
    padding: Padding,
    x: OnnxValue,
    *weights: str,
    **attributes: object,
) -> str:
    if padding == "same":
        attributes["auto_pad"] = "SAME_UPPER"
    else:
        attributes["pads"] = np.transpose(padding).ravel().tolist()
    if max(op.dilation) > 1:
        attributes["dilations"] = op.dilation
    last = len(x.dims) - 1
    y = scope.transpose(x, [0, last, *range(1, last)])
    y = scope.add(kind, y, *weights, kernel_shape=op.size, strides=op.strides, **attributes)
    return scope.transpose(y, [0, *range(2, last + 1), 1])


def _weights(scope: Scope, op: Conv | ConvTranspose) -> list[str]:
    kernel = scope.weight(op, "kernel", lambda: np.moveaxis(op.weights["kernel"], (-1, -2), (0, 1)))
    return [kernel, scope.weight(op, "bias", lambda: op.weights["bias"])]


def _conv(scope: Scope, op: Conv, x: OnnxValue) -> str:
    return _windowed(scope, "Conv", op, op.padding, x, *_weights(scope, op), group=op.groups)


def _conv_transpose(scope: Scope, op: ConvTranspose, x: OnnxValue) -> str:
    return _windowed(scope, "ConvTranspose", op, op.crop, x, *_weights(scope, op))


def _pool(scope: Scope, op: Pool, x: OnnxValue) -> str:
    if len(op.size) > 3 or (op.function == "mean" and max(op.dilation) > 1):
        raise Unsupported("ONNX has neither dilated average pooling nor pooling beyond three axes")
    return _windowed(scope, "MaxPool" if op.function == "max" else "AveragePool", op, op.padding, x)


EMITTERS: dict[Any, Emitter] = {Conv: _conv, ConvTranspose: _conv_transpose, Pool: _pool}
