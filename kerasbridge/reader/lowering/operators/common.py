"""What TensorFlow's and Keras' operations share, in NumPy terms.

Operands are tensors, constants, or shapes, which are tuples of numbers and free sizes.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from kerasbridge.reader.lowering import activations
from kerasbridge.reader.lowering.layer import Blocker
from kerasbridge.reader.spec import ShapeOf
from reference_engine.functions.activations import Activation, erf
from reference_engine.tracing import Size, Tensor, Traced, lift
from reference_engine.tracing.arithmetic import compute
from reference_engine.tracing.tables import counting
from reference_engine.utils.trees import leaves

Function = Callable[..., Any]


def value(x: Any) -> Any:
    """A list from a file as an array."""
    if isinstance(x, Traced | np.ndarray | int | float):
        return x
    traced = any(isinstance(item, Traced) for item in leaves(x))
    return np.stack(list(x)) if traced else np.asarray(x)


def unary(function: Function) -> Function:
    return lambda x: function(value(x))


def binary(function: Function) -> Function:
    def call(*operands: Any, **named: Any) -> Any:
        given = [*operands, *(named[key] for key in sorted(named))]
        return function(*map(value, given))

    return call


def axes(axis: Any) -> Any:
    return axis if axis is None or np.ndim(axis) == 0 else tuple(int(a) for a in axis)


def reduction(function: Function) -> Function:
    return lambda x, axis=None, keepdims=False, keep_dims=False: function(
        value(x), axis=axes(axis), keepdims=keepdims or keep_dims
    )


def activation(name: str) -> Function:
    return lambda x: activations.activate(x, Activation(name))


def parametrised(name: str, parameter: float | None) -> Function:
    return lambda x: activations.activate(x, Activation(name, parameter))


def across(name: str) -> Function:
    return lambda x, axis=-1: activations.across(x, name, axis)


def gelu(x: Any, approximate: bool) -> Any:
    return activation("gelu_tanh" if approximate else "gelu")(x)


def cast(x: Any, dtype: Any) -> Any:
    name = str(dtype).removeprefix("DT_").lower().replace("double", "float")
    if not any(kind in name for kind in ("float", "half", "int", "bool")):
        raise Blocker(f"it casts to {dtype!r:.30}")
    if isinstance(x, ShapeOf | Size) and "int" in name:
        return x
    x = lift(x.tensor.builder, x) if isinstance(x, Size) else value(x)
    x = x if isinstance(x, Tensor) else np.asarray(x)
    return x.astype(name if "int" in name or name == "bool" else float)


def logsumexp(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    total = np.log(np.exp(x - x.max(axis, keepdims=True)).sum(axis, keepdims=keepdims))
    return total + x.max(axis, keepdims=keepdims)


def divide_no_nan(x: Any, y: Any) -> Any:
    return np.where(y == 0, 0, x / y)


def matmul(a: Any, b: Any, transpose_a: bool = False, transpose_b: bool = False) -> Any:
    a, b = value(a), value(b)
    return (a.swapaxes(-1, -2) if transpose_a else a) @ (b.swapaxes(-1, -2) if transpose_b else b)


def _are_sizes(values: Any) -> bool:
    """Whether these are the pieces of a shape, which stays a tuple of numbers and sizes."""
    return all(
        not isinstance(x, Tensor) or (x.ndim, x.kind) == (0, "int") for x in leaves(values)
    ) and any(isinstance(x, ShapeOf | Size | int) for x in values)


def concatenate(values: Any, axis: int = 0) -> Any:
    return (
        ShapeOf(leaves(list(values)))
        if _are_sizes(values)
        else np.concatenate([value(x) for x in values], axis)
    )


def stack(values: Any, axis: int = 0) -> Any:
    return ShapeOf(values) if _are_sizes(values) else np.stack([value(x) for x in values], axis)


def getitem(x: Any, key: Any) -> Any:
    if isinstance(x, ShapeOf):
        key = key[0] if isinstance(key, tuple) else key
        return ShapeOf(x[key]) if isinstance(key, slice) else x[key]
    return value(x)[key]


def block(x: Any, begin: Any, size: Any) -> Any:
    pairs = zip(begin, size, strict=True)
    return getitem(x, tuple(slice(b, None if n is None or n == -1 else b + n) for b, n in pairs))


def cumsum(x: Any, axis: int = 0, exclusive: bool = False, reverse: bool = False) -> Any:
    sums = np.flip(np.cumsum(np.flip(x, axis), axis), axis) if reverse else np.cumsum(x, axis)
    return sums - x if exclusive else sums


def arange(start: Any, stop: Any = None, step: Any = 1) -> Any:
    start, stop = (0, start) if stop is None else (start, stop)
    if isinstance(stop, Size) and (start, step) == (0, 1):
        return stop.positions()
    start, stop = (int(n) if isinstance(n, Size | Tensor) else n for n in (start, stop))
    return start + step * counting(max(int(np.ceil((stop - start) / step)), 0))


def filled(shape: Any, fill: Any) -> Any:
    free = [size for size in shape if isinstance(size, Size)]
    if not free:
        return np.full_like(counting(int(np.prod(shape, dtype=float))), fill, type(fill)).reshape(
            shape
        )
    return np.broadcast_to(lift(free[0].tensor.builder, fill), list(shape))


def split(x: Any, parts: Any, axis: int = 0) -> Any:
    """TensorFlow's split: into a number of parts, or into parts of the given sizes."""
    if np.ndim(parts) == 0:
        return np.split(x, int(parts), axis)
    rest = int(x.shape[axis]) - sum(parts) - 1 if -1 in parts else 0
    return np.split(x, list(np.cumsum([rest if n == -1 else n for n in parts])[:-1]), axis)


def pad(x: Any, paddings: Any, mode: Any = "constant", constant_values: Any = 0) -> Any:
    return np.pad(x, paddings, mode.lower(), constant_values=constant_values)


def _error_function(x: Any) -> Any:
    return compute("erf", x) if isinstance(x, Traced) else erf(np.asarray(x, float))


_SPELLINGS = {"abs": "absolute", "pow": "power", "mod": "remainder", "round": "rint"}
_SPELLINGS |= {f"a{name}": f"arc{name}" for name in "sin cos tan sinh cosh tanh tan2".split()}
_UNARY = """abs absolute negative sign square sqrt reciprocal exp expm1 log log1p log2 log10 floor
ceil round rint trunc sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh arcsin arccos
arctan arcsinh arccosh arctanh logical_not isnan isinf isfinite"""
_BINARY = """add subtract multiply divide true_divide floor_divide mod pow power maximum minimum
equal not_equal less less_equal greater greater_equal logical_and logical_or logical_xor atan2
arctan2 logaddexp"""

# By the snake-case names that the libraries have in common.
ELEMENTWISE: dict[str, Function] = {
    **{name: unary(getattr(np, _SPELLINGS.get(name, name))) for name in _UNARY.split()},
    **{name: binary(getattr(np, _SPELLINGS.get(name, name))) for name in _BINARY.split()},
    **{name: activation(name) for name in "sigmoid softplus softsign log_sigmoid".split()},
    "rsqrt": unary(lambda x: 1 / np.sqrt(x)),
    "erf": unary(_error_function),
    "squared_difference": binary(lambda x, y: np.square(x - y)),
    "divide_no_nan": binary(divide_no_nan),
    "stop_gradient": lambda x: x,
}
REDUCTIONS: dict[str, Function] = {
    **{
        name: reduction(getattr(np, name))
        for name in "sum mean max min prod any all std var".split()
    },
    "logsumexp": reduction(logsumexp),
}
