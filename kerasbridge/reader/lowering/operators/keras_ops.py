"""Keras 3's `keras.ops`: as functions, and as the operations that a file names by class."""

from typing import Any

import numpy as np

from kerasbridge.reader.dialects.rules import Rules
from kerasbridge.reader.lowering import activations
from kerasbridge.reader.lowering.images import resize
from kerasbridge.reader.lowering.layer import Blocker
from kerasbridge.reader.lowering.normalization import unit_length
from kerasbridge.reader.lowering.operators import common, sliding, sorting
from kerasbridge.reader.lowering.operators.common import (
    ELEMENTWISE,
    NUMPY,
    REDUCTIONS,
    Function,
    axes,
    cast,
    parametrised,
    value,
)
from kerasbridge.reader.lowering.preprocessing import one_hot


def _key(key: Any) -> Any:
    """JSON turns the tuple of `x[a, b]` into a list, as it does the list of `x[[0, 2]]`."""
    return tuple(key) if isinstance(key, list) else key


def _extreme(name: str, combine: Function) -> Function:
    def call(x: Any, axis: Any = None, keepdims: bool = False, initial: Any = None) -> Any:
        y = REDUCTIONS[name](x, axis, keepdims)
        return y if initial is None else combine(y, initial)

    return call


def _counting(function: Function) -> Function:
    return lambda x, axis=None, keepdims=False: cast(
        function(x, axes(axis), keepdims=keepdims), "int32"
    )


def _across(name: str) -> Function:
    return lambda x, axis=-1: common.across(name)(x, range(x.ndim) if axis is None else axis)


def _sparsemax(x: Any, axis: int = -1, *, rules: Rules) -> Any:
    activations.require_sparsemax(rules)
    return activations.across(x, "sparsemax", axis)


def _flat_without_axis(function: Function) -> Function:
    return lambda x, axis=-1: function(np.ravel(x)) if axis is None else function(x, axis)


def _normalize(x: Any, axis: Any = -1, order: int = 2, epsilon: float = 1e-7) -> Any:
    if order == 2:
        return unit_length(x, axes(axis), epsilon**2)
    return x / np.maximum(np.linalg.norm(x, order, axes(axis), True), epsilon)


def _batch_normalization(
    x: Any,
    mean: Any,
    variance: Any,
    axis: int,
    offset: Any = None,
    scale: Any = None,
    epsilon: float = 1e-3,
) -> Any:
    parts = [common.along(vector, x, axis) for vector in (mean, variance, offset, scale)]
    return common.standardised(x, *parts, epsilon)  # type: ignore[call-arg]


def _pooling(function: str) -> Function:
    def call(
        x: Any,
        pool_size: Any,
        strides: Any = None,
        padding: str = "valid",
        data_format: str | None = None,
        *,
        rules: Rules,
    ) -> Any:
        sliding.refuse_torch_padding(padding, rules)
        return sliding.pool(x, function, pool_size, strides, padding, data_format)

    return call


def resize_images(
    x: Any,
    size: Any,
    interpolation: str = "bilinear",
    antialias: bool = False,
    crop_to_aspect_ratio: bool = False,
    pad_to_aspect_ratio: bool = False,
    fill_mode: str = "constant",
    fill_value: float = 0.0,
    data_format: str | None = None,
    *,
    backend: str = "tensorflow",
) -> Any:
    if crop_to_aspect_ratio or pad_to_aspect_ratio:
        raise Blocker("it keeps the aspect ratio, which only the Resizing layer supports")
    channels = -3 if data_format == "channels_first" else -1
    y = resize(np.moveaxis(x, channels, -1), size, interpolation, antialias, backend=backend)
    return np.moveaxis(y.astype(x.dtype) if interpolation == "nearest" else y, -1, channels)


def _where(condition: Any, x: Any = None, y: Any = None) -> Any:
    if x is None and y is None:
        return list(np.nonzero(common.on_arrays("where with one argument", condition)))
    return common.where(condition, x, y)


def _append(x: Any, y: Any, axis: int | None = None) -> Any:
    parts = [x, y] if axis is not None else [np.ravel(x), np.ravel(value(y))]
    return common.concatenate(parts, axis or 0)


def _roll(x: Any, shift: Any, axis: Any = None) -> Any:
    if axis is None:
        return np.roll(np.ravel(x), shift, 0).reshape(x.shape)
    return np.roll(x, shift, axis)


def _take_along_axis(x: Any, indices: Any, axis: int | None = None) -> Any:
    return np.take_along_axis(np.ravel(x) if axis is None else x, value(indices), axis or 0)


def _pad(x: Any, pad_width: Any, mode: str = "constant", constant_values: Any = 0) -> Any:
    return common.pad(x, pad_width, mode, constant_values)


_PLAIN = "relu relu6 selu silu hard_silu hard_tanh tanh_shrink sparse_plus"

# Those that `keras.activations` has too.
_SHARED_ACTIVATIONS: dict[str, Function] = {
    **{name: common.activation(name) for name in _PLAIN.split()},
    **{name: ELEMENTWISE[name] for name in "tanh sigmoid softplus softsign log_sigmoid".split()},
    **{name: _across(name) for name in ("softmax", "log_softmax")},
    "swish": common.activation("silu"),
    "hard_swish": common.activation("hard_silu"),
    "sparsemax": _sparsemax,
    "leaky_relu": lambda x, negative_slope=0.2: parametrised(x, "leaky_relu", negative_slope),
    "elu": lambda x, alpha=1.0: parametrised(x, "elu", alpha),
    "celu": lambda x, alpha=1.0: parametrised(x, "celu", alpha),
    "soft_shrink": lambda x, threshold=0.5: parametrised(x, "soft_shrink", threshold),
    "hard_shrink": lambda x, threshold=0.5: parametrised(x, "hard_shrink", threshold),
    "squareplus": lambda x, b=4: parametrised(x, "squareplus", b),
    "sparse_sigmoid": lambda x: parametrised(x, "hard_sigmoid", 0.5),
    "threshold": lambda x, threshold, default_value: np.where(x > threshold, x, default_value),
    "glu": activations.gated_linear,
}

FUNCTIONS: dict[str, Function] = {
    **ELEMENTWISE,
    **NUMPY,
    **REDUCTIONS,
    **_SHARED_ACTIVATIONS,
    **{name: common.unary(getattr(np, name)) for name in "absolute log2 log10 trunc ravel".split()},
    **{
        name: common.binary(getattr(np, name))
        for name in "true_divide logaddexp matmul outer".split()
    },
    **dict.fromkeys(("max", "amax"), _extreme("max", np.maximum)),
    **dict.fromkeys(("min", "amin"), _extreme("min", np.minimum)),
    **dict.fromkeys(
        ("convert_to_tensor", "array"), lambda operand, dtype=None: cast(operand, dtype)
    ),
    "hard_sigmoid": common.activation("hard_sigmoid"),
    "gelu": lambda x, approximate=True: common.gelu(x, approximate),
    "round": lambda x, decimals=0: np.round(x, decimals),
    "clip": lambda x, x_min=None, x_max=None: common.clip(x, x_min, x_max),
    "nan_to_num": lambda x, nan=0.0, posinf=None, neginf=None: np.nan_to_num(
        x, nan=nan, posinf=posinf, neginf=neginf
    ),
    "where": _where,
    "cast": cast,
    "copy": lambda x: x,
    "average": lambda x, axis=None, weights=None: np.average(
        x, axes(axis), None if weights is None else value(weights)
    ),
    "prod": lambda x, axis=None, keepdims=False, dtype=None: cast(
        REDUCTIONS["prod"](x, axis, keepdims), dtype
    ),
    **{name: _counting(getattr(np, name)) for name in ("argmax", "argmin", "count_nonzero")},
    "cumsum": lambda x, axis=None, dtype=None: np.cumsum(cast(x, dtype), axis),
    "cumprod": lambda x, axis=None, dtype=None: common.cumprod(cast(x, dtype), axis),
    "diff": lambda x, n=1, axis=-1: np.diff(x, n, axis),
    "norm": lambda x, ord=None, axis=None, keepdims=False: np.linalg.norm(
        x, ord, axes(axis), keepdims
    ),
    "normalize": _normalize,
    "moments": lambda x, axes, keepdims=False, synchronized=False: common.moments(
        x, axes, keepdims
    ),
    "batch_normalization": _batch_normalization,
    "dot": common.dot,
    "tensordot": common.tensordot,
    "einsum": lambda subscripts, *operands: common.einsum(subscripts, *operands),
    "conv": sliding.keras_convolution,
    "max_pool": _pooling("max"),
    "average_pool": _pooling("mean"),
    "top_k": sorting.top_k,
    "sort": _flat_without_axis(sorting.sort),
    "argsort": _flat_without_axis(sorting.argsort),
    "get_item": common.getitem,
    "slice": lambda operand, start_indices, shape: common.block(operand, start_indices, shape),
    "take": common.take,
    "take_along_axis": _take_along_axis,
    "size": lambda x: cast(common.size_of(x), "int32"),
    "reshape": lambda x, newshape: common.reshape(x, newshape),
    "expand_dims": common.expand_dims,
    "squeeze": lambda x, axis=None: np.squeeze(x, axes(axis)),
    "transpose": lambda x, axes=None: np.transpose(x, axes),
    "swapaxes": lambda x, axis1, axis2: np.swapaxes(x, axis1, axis2),
    "moveaxis": lambda x, source, destination: np.moveaxis(x, source, destination),
    "flip": lambda x, axis=None: np.flip(x, axes(axis)),
    "tril": lambda x, k=0: np.tril(x, k),
    "triu": lambda x, k=0: np.triu(x, k),
    "roll": _roll,
    "concatenate": common.concatenate,
    "append": _append,
    "hstack": lambda xs: np.hstack([value(x) for x in xs]),
    "stack": common.stack,
    "unstack": common.unstack,
    "split": lambda x, indices_or_sections, axis=0: np.split(x, indices_or_sections, axis),
    "tile": lambda x, repeats: common.tile(x, repeats),
    "repeat": common.repeat,
    "broadcast_to": common.broadcast_to,
    "pad": _pad,
    "one_hot": lambda x, num_classes, axis=-1, dtype=None: cast(
        one_hot(x, int(num_classes), -1 if axis is None else axis), dtype
    ),
    "arange": lambda start, stop=None, step=1, dtype=None: cast(
        common.arange(start, stop, step), dtype
    ),
    "linspace": common.linspace,
    "eye": lambda N, M=None, k=0, dtype="float": cast(common.lags(N, M) == -k, dtype),
    "tri": lambda N, M=None, k=0, dtype="float": cast(common.lags(N, M) >= -k, dtype),
    "zeros": common.filling(0.0),
    "ones": common.filling(1.0),
    "full": lambda shape, fill_value, dtype="float": cast(common.filled(shape, fill_value), dtype),
    "zeros_like": common.filling_like(0),
    "ones_like": common.filling_like(1),
    "full_like": lambda x, fill_value, dtype=None: np.full_like(cast(x, dtype), fill_value),
}

KERAS_ACTIVATIONS: dict[str, Function] = {
    **_SHARED_ACTIVATIONS,
    "relu": common.relu,
    "gelu": common.gelu,
    "mish": common.activation("mish"),
    "exponential": common.activation("exponential"),
    "hard_sigmoid": lambda x, *, rules: parametrised(x, "hard_sigmoid", rules.hard_sigmoid_slope),
}


def _camel(name: str) -> str:
    return "".join(word.capitalize() for word in name.split("_"))


_WITHOUT_CLASS = ("batch_normalization", "hard_swish", "swish")


# An operation's settings and call arguments arrive together, the settings by name.
OPERATIONS: dict[str, Function] = {
    **{_camel(name): f for name, f in FUNCTIONS.items() if name not in _WITHOUT_CLASS},
    "ReLU": common.relu,
    "Mish": common.activation("mish"),
    "Resize": resize_images,
    "BatchNorm": lambda x, mean, variance, offset=None, scale=None, *, axis, epsilon: (
        _batch_normalization(x, mean, variance, axis, offset, scale, epsilon)
    ),
    "Einsum": lambda *operands, subscripts: common.einsum(subscripts, *operands),
    "GetItem": lambda operand, key=None: common.getitem(operand, _key(key)),
    "Pad": lambda x, constant_values=0, *, pad_width, mode="constant": _pad(
        x, pad_width, mode, constant_values
    ),
}
