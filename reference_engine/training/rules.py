"""How gradients pass through the ops that training does not change.

A rule takes the op, its output `y`, that output's gradient and the op's inputs; with several
outputs, it takes tuples. It returns a gradient per input, which may still have the shape that
broadcasting gave it.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from reference_engine import ops
from reference_engine.activations import Activation
from reference_engine.derivatives import Differentiable
from reference_engine.ops import Op
from reference_engine.ops.base import Grads
from reference_engine.ops.linear import affine
from reference_engine.ops.windows import Window, convolve
from reference_engine.shapes import Array

Rule = Callable[..., Grads]
_RULES: dict[type[Op], Rule] = {}

# Each input's partial derivative, from the output and the inputs.
_PARTIALS: dict[str, Callable[..., tuple[Any, ...]]] = {
    "add": lambda y, a, b: (1, 1),
    "subtract": lambda y, a, b: (1, -1),
    "multiply": lambda y, a, b: (b, a),
    "divide": lambda y, a, b: (1 / b, -y / b),
    "power": lambda y, a, b: (b * a ** (b - 1), y * np.log(np.where(a > 0, a, 1))),
    "maximum": lambda y, a, b: (a >= b, a < b),
    "minimum": lambda y, a, b: (a <= b, a > b),
    "remainder": lambda y, a, b: (1, -(a // b)),
    "floor_divide": lambda y, a, b: (0, 0),
    "negative": lambda y, x: (-1,),
    "absolute": lambda y, x: (np.sign(x),),
    "sqrt": lambda y, x: (0.5 / y,),
    "exp": lambda y, x: (y,),
    "expm1": lambda y, x: (y + 1,),
    "log": lambda y, x: (1 / x,),
    "log1p": lambda y, x: (1 / (1 + x),),
    "sin": lambda y, x: (np.cos(x),),
    "cos": lambda y, x: (-np.sin(x),),
    "tan": lambda y, x: (1 + y * y,),
    "sinh": lambda y, x: (np.cosh(x),),
    "cosh": lambda y, x: (np.sinh(x),),
    "arcsin": lambda y, x: (1 / np.cos(y),),
    "arccos": lambda y, x: (-1 / np.sin(y),),
    "arctan": lambda y, x: (1 / (1 + x * x),),
    "arcsinh": lambda y, x: (1 / np.cosh(y),),
    "arccosh": lambda y, x: (1 / np.sinh(y),),
    "arctanh": lambda y, x: (1 / (1 - x * x),),
    "erf": lambda y, x: (2 / math.sqrt(math.pi) * np.exp(-x * x),),
    **dict.fromkeys(("floor", "ceil", "rint", "sign"), lambda y, x: (0,)),
}


def rule_for(op: Op) -> Rule | None:
    """None where gradients cannot pass."""
    unsupported = (
        (isinstance(op, ops.Math) and op.function not in _PARTIALS)
        or (isinstance(op, ops.Conv) and op.groups > 1)
        or (isinstance(op, ops.Reduce) and op.function == "prod")
    )
    return None if unsupported else _RULES.get(type(op))


def unbroadcast(grad: Array, shape: tuple[int, ...]) -> Array:
    """Sum over the axes along which a value of `shape` was broadcast."""
    if grad.shape == shape:
        return grad
    padded = (1,) * (grad.ndim - len(shape)) + shape
    return grad.sum(tuple(a for a, size in enumerate(padded) if size == 1)).reshape(shape)


def _rule(kind: type[Op]) -> Callable[[Rule], Rule]:
    return lambda rule: _RULES.setdefault(kind, rule)


@_rule(ops.Math)
def _math(op: ops.Math, y: Array, grad: Array, *inputs: Array) -> Grads:
    return [grad * partial for partial in _PARTIALS[op.function](y, *inputs)]


@_rule(ops.Activate)
def _activate(op: ops.Activate, y: Array, grad: Array, x: Array) -> Grads:
    return [Differentiable(op.activation).pull(x, y, grad)]


@_rule(ops.PReLU)
def _prelu(op: ops.PReLU, y: Array, grad: Array, x: Array) -> Grads:
    return [grad * np.where(x > 0, 1, op.weights["alpha"])]


@_rule(ops.Where)
def _where(op: Op, y: Array, grad: Array, condition: Array, a: Array, b: Array) -> Grads:
    return [None, np.where(condition, grad, 0), np.where(condition, 0, grad)]


@_rule(ops.Cast)
@_rule(ops.Reshape)
def _reshape(op: Op, y: Array, grad: Array, x: Array, like: Array | None = None) -> Grads:
    return [grad.reshape(x.shape)]


@_rule(ops.Transpose)
def _transpose(op: ops.Transpose, y: Array, grad: Array, x: Array) -> Grads:
    return [grad.transpose(np.argsort(op.axes))]


@_rule(ops.Concat)
def _concat(op: ops.Concat, y: Array, grad: Array, *inputs: Array) -> Grads:
    return np.split(grad, np.cumsum([x.shape[op.axis] for x in inputs[:-1]], dtype=int), op.axis)


@_rule(ops.Slice)
def _slice(op: ops.Slice, y: Array, grad: Array, x: Array) -> Grads:
    dx = np.zeros_like(x)
    op.run(dx)[0][...] = grad
    return [dx]


@_rule(ops.Repeat)
def _repeat(op: ops.Repeat, y: Array, grad: Array, x: Array) -> Grads:
    after = op.axis + 1
    return [grad.reshape(*x.shape[:after], op.count, *x.shape[after:]).sum(after)]


@_rule(ops.Gather)
def _gather(op: Op, y: Array, grad: Array, x: Array, indices: Array) -> Grads:
    return [_scatter(grad, op.run(_places(x), indices)[0], x.shape)]


@_rule(ops.Pad)
def _pad(op: ops.Pad, y: Array, grad: Array, x: Array) -> Grads:
    return [_scatter(grad, np.pad(_places(x), op.widths, op.mode), x.shape)]


def _places(x: Array) -> Array:
    """A number for each element. Zero is left for padding."""
    return np.arange(1, x.size + 1).reshape(x.shape)


def _scatter(grad: Array, places: Array, shape: tuple[int, ...]) -> Array:
    """Add each gradient to the element that `places` says it came from."""
    dx = np.zeros(math.prod(shape) + 1, grad.dtype)
    np.add.at(dx, places.ravel(), grad.ravel())
    return dx[1:].reshape(shape)


@_rule(ops.Reduce)
def _reduce(op: ops.Reduce, y: Array, grad: Array, x: Array) -> Grads:
    if not op.keepdims:
        y, grad = np.expand_dims(y, op.axes), np.expand_dims(grad, op.axes)
    if op.function in ("max", "min"):
        winners = x == y  # ties share the gradient, as in TensorFlow
        return [grad / winners.sum(op.axes, grad.dtype, keepdims=True) * winners]
    return [np.broadcast_to(grad * (y.size / x.size if op.function == "mean" else 1), x.shape)]


@_rule(ops.Cumsum)
def _cumsum(op: ops.Cumsum, y: Array, grad: Array, x: Array) -> Grads:
    return [np.flip(np.cumsum(np.flip(grad, op.axis), op.axis), op.axis)]


@_rule(ops.Einsum)
def _einsum(op: ops.Einsum, y: Array, grad: Array, a: Array, b: Array) -> Grads:
    left, right, result = op.terms
    (da,) = ops.Einsum(f"{result},{right}->{left}").run(grad, b)
    (db,) = ops.Einsum(f"{result},{left}->{right}").run(grad, a)
    return [da, db]


@_rule(ops.Attention)
def _attention(
    op: ops.Attention, ys: Any, grads: Any, q: Array, k: Array, v: Array, mask: Array | None = None
) -> Grads:
    weights, (dy, d_weights) = ys[1], grads
    dy = np.zeros_like(ys[0]) if dy is None else dy
    d_weights = dy @ v.swapaxes(2, 3) + (0 if d_weights is None else d_weights)
    d_scores = Differentiable(Activation("softmax")).mix(weights, d_weights)
    # A query that may look nowhere has even weights, whatever its scores.
    d_scores *= np.tri(weights.shape[2], weights.shape[3], dtype=np.bool_) if op.causal else True
    d_scores *= True if mask is None else mask
    return [d_scores @ k, d_scores.swapaxes(2, 3) @ q, weights.swapaxes(2, 3) @ dy]


@_rule(ops.BatchNorm)
def _batch_norm(op: ops.BatchNorm, y: Array, grad: Array, x: Array) -> Grads:
    return [grad * op.folded(x.ndim)[0]]


@_rule(ops.LayerNorm)
def _layer_norm(op: ops.LayerNorm, y: Array, grad: Array, x: Array) -> Grads:
    def mean(value: Array) -> Array:
        return value.mean(op.axes, keepdims=True)

    centred = x - mean(x)
    variance = mean(np.square(centred)) + op.epsilon
    grad = grad * op.spread("gamma", x.ndim)
    return [(grad - mean(grad) - centred * mean(grad * centred) / variance) / np.sqrt(variance)]


@_rule(ops.Conv)
def _conv(op: ops.Conv, y: Array, grad: Array, x: Array) -> Grads:
    act, kernel = Differentiable(op.activation), op.weights["kernel"]
    before = convolve(x, kernel, op.window) + op.weights["bias"] if act.needs_input else y
    columns = kernel.reshape(-1, op.filters).T
    patches = affine(act.pull(before, y, grad), columns, np.zeros((), x.dtype))
    return [_unwindow(patches, op.window, x)]


@_rule(ops.Pool)
def _pool(op: ops.Pool, y: Array, grad: Array, x: Array) -> Grads:
    shape = (*y.shape[:-1], -1, y.shape[-1])  # each window's places along one axis
    if op.function == "max":
        windows = op.window.view(x, -np.inf).reshape(shape)
        shares = np.zeros_like(windows)
        np.put_along_axis(shares, windows.argmax(-2, keepdims=True), 1, -2)
    else:
        shares = op.window.view(np.ones_like(x)).reshape(shape)
        shares = shares / shares.sum(-2, keepdims=True)
    return [_unwindow(shares * grad[..., None, :], op.window, x)]


def _unwindow(patches: Array, window: Window, x: Array) -> Array:
    """The way back through `window.view(x)`."""
    return _scatter(patches, window.view(_places(x)), x.shape)
