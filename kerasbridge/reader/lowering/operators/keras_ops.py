"""Keras 3's operations, by class name. Their settings and call arguments arrive together."""

from typing import Any

import numpy as np

from kerasbridge.reader.lowering import activations
from kerasbridge.reader.lowering.images import resize
from kerasbridge.reader.lowering.layer import Blocker
from kerasbridge.reader.lowering.normalization import unit_length
from kerasbridge.reader.lowering.operators import common
from kerasbridge.reader.lowering.operators.common import (
    ELEMENTWISE,
    REDUCTIONS,
    Function,
    axes,
    value,
)
from kerasbridge.reader.lowering.preprocessing import one_hot
from reference_engine.tracing.movement import take, unstack


def _key(key: Any) -> Any:
    """JSON turns the tuple of `x[a, b]` into a list, as it does the list of `x[[0, 2]]`."""
    return tuple(key) if isinstance(key, list) else key


def _typed(function: Function) -> Function:
    """Allow the `dtype` and `sparse` settings that many operations have."""

    def call(*args: Any, dtype: Any = None, sparse: bool = False, **kwargs: Any) -> Any:
        if sparse:
            raise Blocker("its output is a sparse tensor")
        y = function(*args, **kwargs)
        return y if dtype is None else common.cast(y, dtype)

    return call


def _extreme(name: str, combine: Function) -> Function:
    def call(x: Any, axis: Any = None, keepdims: bool = False, initial: Any = None) -> Any:
        y = REDUCTIONS[name](x, axis, keepdims)
        return y if initial is None else combine(y, initial)

    return call


def _normalize(x: Any, axis: Any = -1, order: int = 2, epsilon: float = 1e-7) -> Any:
    if order == 2:
        return unit_length(x, axes(axis), epsilon**2)
    return x / np.maximum(np.linalg.norm(x, order, axes(axis), True), epsilon)


def _resize(
    x: Any, size: Any, interpolation: str = "bilinear", antialias: bool = False, **options: Any
) -> Any:
    if options.get("crop_to_aspect_ratio") or options.get("pad_to_aspect_ratio"):
        raise Blocker("it keeps the aspect ratio, which only the Resizing layer supports")
    channels = -3 if options.get("data_format") == "channels_first" else -1
    x = np.moveaxis(x, channels, -1)
    y = resize(x, size, interpolation, antialias, backend=options["backend"])
    return np.moveaxis(y, -1, channels)


def _relu(x: Any, negative_slope: float = 0, max_value: Any = None, threshold: float = 0) -> Any:
    return activations.run(activations.general_relu(negative_slope, max_value, threshold), x)


def _reshape(x: Any, newshape: Any) -> Any:
    return np.reshape(value(x), newshape)


def _camel(name: str) -> str:
    return "".join(word.capitalize() for word in name.split("_"))


_ACTIVATIONS = "relu relu6 selu silu hard_silu hard_sigmoid hard_tanh tanh_shrink sparse_plus mish"

OPERATIONS: dict[str, Function] = {
    **{_camel(name): function for name, function in (ELEMENTWISE | REDUCTIONS).items()},
    **{_camel(name): common.activation(name) for name in _ACTIVATIONS.split()},
    **{_camel(name): common.across(name) for name in ("softmax", "log_softmax", "sparsemax")},
    "ReLU": _relu,
    "LeakyRelu": lambda x, negative_slope=0.2: common.parametrised("leaky_relu", negative_slope)(x),
    "Elu": lambda x, alpha=1.0: common.parametrised("elu", alpha)(x),
    "Celu": lambda x, alpha=1.0: common.parametrised("celu", alpha)(x),
    "SoftShrink": lambda x, threshold=0.5: common.parametrised("soft_shrink", threshold)(x),
    "HardShrink": lambda x, threshold=0.5: common.parametrised("hard_shrink", threshold)(x),
    "Squareplus": lambda x, b=4: common.parametrised("squareplus", b)(x),
    "SparseSigmoid": common.parametrised("hard_sigmoid", 0.5),
    "Threshold": lambda x, threshold, default_value: np.where(x > threshold, x, default_value),
    "Gelu": lambda x, approximate=True: common.gelu(x, approximate),
    "Glu": activations.gated_linear,
    "Round": lambda x, decimals=0: np.round(x, decimals),
    "Clip": lambda x, x_min=None, x_max=None: np.clip(x, x_min, x_max),
    "NanToNum": lambda x, nan=0.0, posinf=None, neginf=None: np.nan_to_num(
        x, nan=nan, posinf=posinf, neginf=neginf
    ),
    "Where": lambda condition, x1, x2: np.where(value(condition), value(x1), value(x2)),
    "Cast": common.cast,
    "ConvertToTensor": _typed(lambda x, ragged=False: x),
    "Copy": lambda x: x,
    "Max": _extreme("max", np.maximum),
    "Min": _extreme("min", np.minimum),
    "Amax": REDUCTIONS["max"],
    "Amin": REDUCTIONS["min"],
    "Average": REDUCTIONS["mean"],
    "Prod": _typed(REDUCTIONS["prod"]),
    "Argmax": common.reduction(np.argmax),
    "Argmin": common.reduction(np.argmin),
    "CountNonzero": common.reduction(np.count_nonzero),
    "Cumsum": _typed(lambda x, axis=None: np.cumsum(x, axis)),
    "Diff": lambda x, n=1, axis=-1: np.diff(x, n, axis),
    "Norm": lambda x, ord=None, axis=None, keepdims=False: np.linalg.norm(
        x, ord, axes(axis), keepdims
    ),
    "Normalize": _normalize,
    "Matmul": common.binary(np.matmul),
    "Dot": common.binary(np.dot),
    "Tensordot": lambda a, b, axes=2: np.tensordot(value(a), value(b), axes),
    "Einsum": lambda *operands, subscripts: np.einsum(subscripts, *map(value, operands)),
    "GetItem": lambda x, key=None: common.getitem(x, _key(key)),
    "Slice": lambda x, start_indices, shape: common.block(x, start_indices, shape),
    "Take": lambda x, indices, axis=None: take(value(x), value(indices), axis),
    "TakeAlongAxis": lambda x, indices, axis: np.take_along_axis(value(x), value(indices), axis),
    "Reshape": _reshape,
    "Ravel": lambda x: np.ravel(x),
    "ExpandDims": lambda x, axis: np.expand_dims(x, axes(axis)),
    "Squeeze": lambda x, axis=None: np.squeeze(x, axes(axis)),
    "Transpose": lambda x, axes=None: np.transpose(x, axes),
    "Swapaxes": lambda x, axis1, axis2: np.swapaxes(x, axis1, axis2),
    "Moveaxis": lambda x, source, destination: np.moveaxis(x, source, destination),
    "Flip": lambda x, axis=None: np.flip(x, axes(axis)),
    "Tril": lambda x, k=0: np.tril(x, k),
    "Triu": lambda x, k=0: np.triu(x, k),
    "Moments": lambda x, axes, keepdims=False, synchronized=False: [
        REDUCTIONS[name](x, axes, keepdims) for name in ("mean", "var")
    ],
    "Roll": lambda x, shift, axis: np.roll(x, shift, axis),
    "Concatenate": common.concatenate,
    "Append": lambda x1, x2, axis: common.concatenate([x1, x2], axis),
    "Hstack": lambda xs: np.hstack(xs),
    "Stack": common.stack,
    "Unstack": lambda x, num=None, axis=0: list(unstack(x, axis=axis)),
    "Split": lambda x, indices_or_sections, axis=0: np.split(x, indices_or_sections, axis),
    "Tile": lambda x, repeats: np.tile(x, repeats),
    "Repeat": lambda x, repeats, axis=None: np.repeat(x, repeats, axis),
    "BroadcastTo": lambda x, shape: np.broadcast_to(x, shape),
    "Pad": lambda x, constant_values=0, *, pad_width, mode="constant": common.pad(
        x, pad_width, mode, constant_values or 0
    ),
    "OneHot": _typed(lambda x, num_classes, axis=-1: one_hot(x, num_classes, axis)),
    "ZerosLike": _typed(np.zeros_like),
    "OnesLike": _typed(np.ones_like),
    "FullLike": _typed(np.full_like),
    "Resize": _resize,
}
