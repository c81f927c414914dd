"""The `tf.*` functions that TFOpLambda and SlicingOpLambda name, with TensorFlow's arguments."""

from functools import reduce
from typing import Any

import numpy as np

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
from kerasbridge.reader.spec import ShapeOf
from reference_engine.tracing.movement import take, unstack


def _key(spec: Any) -> Any:
    if isinstance(spec, dict):
        return slice(spec["start"], spec["stop"], spec["step"])
    return tuple(map(_key, spec)) if isinstance(spec, list) else spec


def _one_hot(
    indices: Any,
    depth: int,
    on_value: Any = 1.0,
    off_value: Any = 0.0,
    axis: int = -1,
    dtype: Any = "float",
) -> Any:
    return common.cast(np.where(one_hot(indices, depth, axis), on_value, off_value), dtype)


def _norm(x: Any, ord: Any = "euclidean", axis: Any = None, keepdims: bool = False) -> Any:
    return np.linalg.norm(x, None if ord in ("euclidean", "fro") else ord, axes(axis), keepdims)


def _like(function: Function) -> Function:
    return lambda x, dtype=None, optimize=True: common.cast(function(x), dtype or x.dtype)


def _gather(
    x: Any,
    indices: Any,
    axis: int | None = None,
    batch_dims: int = 0,
    validate_indices: bool = False,
) -> Any:
    if isinstance(x, ShapeOf):
        return x[indices]
    axis = batch_dims if axis is None else axis % np.ndim(value(x))
    if not batch_dims:
        return take(value(x), value(indices), axis)
    picked = indices.shape[batch_dims:]
    lined_up = [*indices.shape[:batch_dims], *[1] * (x.ndim - batch_dims)]
    lined_up[axis] = -1
    y = np.take_along_axis(x, indices.reshape(lined_up), axis)
    return y.reshape(*x.shape[:axis], *picked, *x.shape[axis + 1 :])


def _depth_to_space(x: Any, block_size: int, data_format: str = "NHWC") -> Any:
    batch, height, width, _ = {"NHWC": x.shape}[data_format]
    blocks = x.reshape(batch, height, width, block_size, -1).swapaxes(2, 3)
    return blocks.reshape(
        batch, height * block_size, width * block_size, x.shape[3] // block_size**2
    )


def _space_to_depth(x: Any, block_size: int, data_format: str = "NHWC") -> Any:
    batch, height, width, depth = {"NHWC": x.shape}[data_format]
    rows, columns = int(height) // block_size, int(width) // block_size
    blocks = x.reshape(batch, rows, block_size, columns, block_size * depth).swapaxes(2, 3)
    return blocks.reshape(batch, rows, columns, -1)


def _band_part(x: Any, num_lower: int, num_upper: int) -> Any:
    x = x if num_lower < 0 else np.triu(x, -num_lower)
    return x if num_upper < 0 else np.tril(x, num_upper)


def _matmul(
    a: Any,
    b: Any,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
    a_is_sparse: bool = False,
    b_is_sparse: bool = False,
) -> Any:
    return common.matmul(a, b, transpose_a or adjoint_a, transpose_b or adjoint_b)


def _normalize(x: Any, ord: Any = "euclidean", axis: Any = None) -> Any:
    length = _norm(x, ord, axis, keepdims=True)
    return [x / length, length]


def _standardize(x: Any) -> Any:
    image, x = (-3, -2, -1), x.astype(float)
    least = 1 / np.sqrt(x.shape[-3] * x.shape[-2] * x.shape[-1])
    return (x - x.mean(image, keepdims=True)) / np.maximum(x.std(image, keepdims=True), least)


def _grayscale(x: Any) -> Any:
    if x.kind != "float":
        raise Blocker("it rescales integers by the range of their type")
    return x @ np.array([[0.2989], [0.5870], [0.1140]])


def _einsum(*operands: Any, equation: str | None = None) -> Any:
    terms = operands if equation else operands[1:]
    if not terms:
        raise Blocker("tf.keras did not save its operands, so the file is incomplete")
    return np.einsum(
        equation or operands[0], *map(value, terms[0] if isinstance(terms[0], list) else terms)
    )


_ALIASES = {
    "__operators__.add": "add",
    "__operators__.eq": "equal",
    "__operators__.ne": "not_equal",
    "truediv": "divide",
    "realdiv": "divide",
    "floordiv": "floor_divide",
    "floor_div": "floor_divide",
    "floormod": "mod",
    "is_nan": "isnan",
    "is_inf": "isinf",
    "is_finite": "isfinite",
    "identity": "stop_gradient",
    "nn.tanh": "tanh",
    "nn.sigmoid": "sigmoid",
    "nn.softsign": "softsign",
    "nn.softplus": "softplus",
}

FUNCTIONS: dict[str, Function] = {
    **ELEMENTWISE,
    **{alias: ELEMENTWISE[name] for alias, name in _ALIASES.items()},
    **{f"reduce_{name}": function for name, function in REDUCTIONS.items()},
    **{f"nn.{name}": common.activation(name) for name in "relu relu6 elu selu silu".split()},
    "reduce_variance": REDUCTIONS["var"],
    "nn.swish": common.activation("silu"),
    "nn.leaky_relu": lambda x, alpha=0.2: common.parametrised("leaky_relu", alpha)(x),
    "nn.gelu": lambda x, approximate=False: common.gelu(x, approximate),
    "nn.softmax": common.across("softmax"),
    "nn.log_softmax": common.across("log_softmax"),
    "nn.bias_add": lambda x, bias, data_format="NHWC": x + {"NHWC": value(bias)}[data_format],
    "add_n": lambda inputs: reduce(np.add, inputs),
    "scalar_mul": lambda scalar, x: scalar * x,
    "clip_by_value": lambda x, clip_value_min, clip_value_max: np.clip(
        x, value(clip_value_min), value(clip_value_max)
    ),
    "where": lambda condition, x, y: np.where(value(condition), value(x), value(y)),
    "cast": common.cast,
    "convert_to_tensor": lambda x, dtype=None, dtype_hint=None: (
        common.cast(x, dtype) if dtype else x
    ),
    "argmax": lambda x, axis=0, output_type=None: np.argmax(x, axis),
    "argmin": lambda x, axis=0, output_type=None: np.argmin(x, axis),
    "count_nonzero": lambda x, axis=None, keepdims=False, dtype="int": common.cast(
        np.count_nonzero(x, axes(axis), keepdims=keepdims), dtype
    ),
    "cumsum": common.cumsum,
    "norm": _norm,
    "l2_normalize": lambda x, axis=None, epsilon=1e-12: unit_length(x, axes(axis), epsilon),
    "linalg.matmul": _matmul,
    "linalg.band_part": _band_part,
    "linalg.normalize": _normalize,
    "reduce_euclidean_norm": common.reduction(np.linalg.norm),
    "sequence_mask": lambda lengths, maxlen, dtype="bool": common.cast(
        common.arange(maxlen) < lengths[..., None], dtype
    ),
    "nn.embedding_lookup": lambda table, ids, partition_strategy="mod", validate_indices=True: take(
        value(table), value(ids), 0
    ),
    "keras.backend.batch_flatten": lambda x: x.reshape(x.shape[0], -1),
    "ensure_shape": lambda x, shape: x,
    "linalg.matrix_transpose": lambda a, conjugate=False: a.swapaxes(-1, -2),
    "tensordot": lambda a, b, axes: np.tensordot(value(a), value(b), axes),
    "einsum": _einsum,
    "nn.depth_to_space": _depth_to_space,
    "nn.space_to_depth": _space_to_depth,
    "__operators__.getitem": lambda x, slice_spec=None: common.getitem(x, _key(slice_spec)),
    "slice": common.block,
    "gather": _gather,
    "shape": lambda x, out_type=None: ShapeOf(x.shape),
    "reshape": lambda x, shape: np.reshape(value(x), shape),
    "expand_dims": lambda x, axis: np.expand_dims(value(x), axis),
    "squeeze": lambda x, axis=None: np.squeeze(x, axes(axis) if axis != [] else None),
    "transpose": lambda x, perm=None, conjugate=False: np.transpose(x, perm),
    "reverse": lambda x, axis: np.flip(x, axes(axis)),
    "roll": lambda x, shift, axis: np.roll(x, shift, axis),
    "concat": common.concatenate,
    "stack": common.stack,
    "unstack": lambda x, num=None, axis=0: list(
        x if isinstance(x, ShapeOf) else unstack(x, axis=axis)
    ),
    "split": lambda x, num_or_size_splits, axis=0, num=None: common.split(
        x, num_or_size_splits, axis
    ),
    "tile": lambda x, multiples: np.tile(value(x), multiples),
    "repeat": lambda x, repeats, axis=None: np.repeat(value(x), repeats, axis),
    "broadcast_to": lambda x, shape: np.broadcast_to(value(x), shape),
    "pad": common.pad,
    "one_hot": _one_hot,
    "range": lambda start, limit=None, delta=1, dtype="int": common.cast(
        common.arange(start, limit, delta), dtype
    ),
    "zeros_like": _like(np.zeros_like),
    "ones_like": _like(np.ones_like),
    "zeros": lambda shape, dtype="float": common.cast(common.filled(shape, 0.0), dtype),
    "ones": lambda shape, dtype="float": common.cast(common.filled(shape, 1.0), dtype),
    "fill": lambda dims, value: common.filled(dims, value),
    "image.resize": resize,
    "image.flip_left_right": lambda x: np.flip(x, -2),
    "image.flip_up_down": lambda x: np.flip(x, -3),
    "image.grayscale_to_rgb": lambda x: np.repeat(x, 3, -1),
    "image.rgb_to_grayscale": _grayscale,
    "image.per_image_standardization": _standardize,
}
