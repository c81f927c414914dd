"""The functions of `keras.backend` in Keras 1 and 2, which Keras 3 keeps under `tf.keras`."""

from typing import Any

import numpy as np

from kerasbridge.reader.dialects.rules import Rules
from kerasbridge.reader.lowering.layer import Blocker
from kerasbridge.reader.lowering.merging import batch_dot
from kerasbridge.reader.lowering.normalization import unit_length
from kerasbridge.reader.lowering.operators import common, sliding, sorting
from kerasbridge.reader.lowering.operators.common import (
    NUMPY,
    REDUCTIONS,
    SHARED,
    Function,
    cast,
    value,
)
from kerasbridge.reader.lowering.preprocessing import one_hot


def _batch_dot(x: Any, y: Any, axes: Any = None, *, rules: Rules) -> Any:
    y = value(y)
    given = None if axes is None else [int(axis) for axis in np.broadcast_to(axes, 2)]
    pair = given or [x.ndim - 1, max(y.ndim - 2, 1)]
    # Asking only where releases disagree lets a file of unknown version through.
    agreed = max(x.ndim, y.ndim) == 3 or (given and x.ndim == y.ndim == 2)
    if not (agreed and min(pair) > 0) and not rules.theano and not rules.dot_is_outer:
        return _batch_matmul(x, y, *(given or [x.ndim - 1, y.ndim - 2]))
    if 0 in (pair[0] % x.ndim, pair[1] % y.ndim):
        raise ValueError("batch_dot cannot sum over the batch axis")
    return batch_dot(x, y, pair)


def _batch_matmul(x: Any, y: Any, ours: int, theirs: int) -> Any:
    """`batch_dot` on TensorFlow 1: a product of the last two axes, whichever ones are named."""
    if x.ndim == y.ndim == 2:
        return ((x if ours == theirs else x.T) * y).sum(theirs)[:, None]
    rank, added = max(x.ndim, y.ndim), abs(x.ndim - y.ndim)
    first = x.ndim + y.ndim - 3 if x.ndim > y.ndim else x.ndim - 1
    x, y = (np.expand_dims(part, tuple(range(part.ndim, rank))) for part in (x, y))
    product = common.matmul(x, y, ours != rank - 1, theirs == rank - 1)
    return np.squeeze(product, tuple(range(first, first + added)))


def _clip(x: Any, min_value: Any, max_value: Any) -> Any:
    return common.clip(x, min_value, max_value)


def _bias_add(x: Any, bias: Any, data_format: str | None = None) -> Any:
    bias = value(bias)
    if not sliding.is_channels_first(data_format):
        return x + bias
    if bias.ndim == 1:
        return x + common.along(bias, x, 1)
    return x + bias.reshape(bias.shape[-1], *bias.shape[:-1])


def _batch_normalization(
    x: Any, mean: Any, var: Any, beta: Any, gamma: Any, axis: int = -1, epsilon: float = 1e-3
) -> Any:
    # Only images have their vectors lined up with `axis`.
    parts = [common.along(v, x, axis if x.ndim == 4 else -1) for v in (mean, var, beta, gamma)]
    return common.standardised(x, *parts, epsilon)  # type: ignore[call-arg]


def _pooling(
    x: Any,
    pool_size: Any,
    strides: Any = 1,
    padding: str = "valid",
    data_format: str | None = None,
    pool_mode: str = "max",
    *,
    rules: Rules,
) -> Any:
    if padding == "same" and rules.theano:
        raise Blocker("Theano pads this pooling in its own way; use a pooling layer")
    function = {"max": "max", "avg": "mean"}[pool_mode]
    return sliding.pool(x, function, pool_size, strides, padding, data_format)


def _spatial_padding(x: Any, padding: Any = ((1, 1), (1, 1)), data_format: Any = None) -> Any:
    widths = [(0, 0), *padding, (0, 0)]
    return sliding.with_channels_last(lambda x: common.pad(x, widths), x, data_format)


def _l2_normalize(x: Any, axis: Any = None, *, rules: Rules) -> Any:
    return unit_length(x, common.axes(axis), 1e-7 if rules.theano else 1e-12)


def _place(function: Function) -> Function:
    return lambda x, axis=-1, *, dtype="int64": function(x, int(axis or 0))


BACKEND: dict[str, Function] = {
    **SHARED,
    **REDUCTIONS,
    **dict.fromkeys(("conv1d", "conv2d", "conv3d"), sliding.keras_convolution),
    **dict.fromkeys(("pool2d", "pool3d"), _pooling),
    **dict.fromkeys(("identity", "stop_gradient"), lambda x: x),
    "mean": common.truncated_mean,
    "argmax": _place(np.argmax),
    "argmin": _place(np.argmin),
    "cumsum": lambda x, axis=0: common.cumsum(x, axis),
    "cumprod": common.cumprod,
    "sqrt": lambda x: np.sqrt(np.maximum(x, 0)),
    "pow": lambda x, a: NUMPY["power"](x, a),
    "round": common.unary(np.rint),
    "clip": _clip,
    "relu": lambda x, alpha=0.0, max_value=None, threshold=0.0: common.relu(
        x, alpha, max_value, threshold
    ),
    "elu": lambda x, alpha=1.0: common.parametrised(x, "elu", alpha),
    "hard_sigmoid": lambda x: common.parametrised(x, "hard_sigmoid", 0.2),
    "softmax": common.across("softmax"),
    "l2_normalize": _l2_normalize,
    "batch_normalization": _batch_normalization,
    "bias_add": _bias_add,
    "dot": common.dot,
    "batch_dot": _batch_dot,
    "in_top_k": sorting.in_top_k,
    "cast": cast,
    "constant": lambda value, dtype="float", shape=None: common.constant(value, dtype, shape),
    "arange": lambda start, stop=None, step=1, dtype="int32": cast(
        common.arange(start, stop, step), dtype
    ),
    "eye": lambda size, dtype="float": cast(common.lags(size) == 0, dtype),
    "zeros": common.filling(0.0),
    "ones": common.filling(1.0),
    "zeros_like": common.filling_like(0),
    "ones_like": common.filling_like(1),
    "one_hot": lambda x, num_classes: one_hot(x, int(num_classes)),
    "shape": common.shape_of,
    "reshape": common.reshape,
    "flatten": common.unary(np.ravel),
    "batch_flatten": lambda x: x.reshape(x.shape[0], -1),
    "expand_dims": lambda operand, axis=-1: common.expand_dims(operand, axis),
    "squeeze": lambda x, axis: np.squeeze(x, int(axis)),
    "transpose": common.unary(np.transpose),
    "permute_dimensions": lambda x, pattern: np.transpose(x, common.axes(pattern)),
    "reverse": lambda x, axes: np.flip(x, common.axes(axes)),
    "concatenate": lambda tensors, axis=-1: common.concatenate(tensors, axis),
    "stack": common.stack,
    "tile": lambda x, n: common.tile(x, n),
    "repeat": lambda x, n: common.repeat(x[:, None], n, 1),
    "repeat_elements": lambda x, rep, axis: common.repeat(x, rep, axis),
    "gather": lambda x, indices: common.take(x, indices, 0),
    "temporal_padding": lambda x, padding=(1, 1): common.pad(
        x, [(0, 0), common.sizes(padding) * (2 // len(common.sizes(padding))), (0, 0)]
    ),
    "spatial_2d_padding": _spatial_padding,
}
