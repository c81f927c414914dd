"""Activation functions by name.

Each is written in plain NumPy calls, so an exporter whose target lacks one can trace it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from reference_engine.errors import ConfigError
from reference_engine.utils.arrays import Array, has_short_rows
from reference_engine.utils.buffers import output_for
from reference_engine.utils.forks import cached_property

# Abramowitz and Stegun 7.1.26, whose error of 1.5e-7 is at float32's own resolution.
_ERF_SERIES = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)


def erf(x: Array) -> Array:
    if isinstance(x, np.ndarray) and x.dtype == np.float64:
        return np.vectorize(math.erf, otypes=[np.float64])(x)
    t = 1 / (1 + 0.3275911 * np.abs(x))
    series: Any = 0.0
    for coefficient in _ERF_SERIES:
        series = (series + coefficient) * t
    return np.sign(x) * (1 - series * np.exp(-x * x))


def sigmoid(x: Array) -> Array:
    # Not the tanh form, which rounds the small probabilities of a classifier to zero.
    return 1 / (1 + np.exp(-x))


def hard_sigmoid(x: Array, slope: float) -> Array:
    return np.minimum(np.maximum(x * slope + 0.5, 0), 1)


def softplus(x: Array) -> Array:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def elu(x: Array, alpha: float) -> Array:
    return np.maximum(x, 0) + alpha * np.expm1(np.minimum(x, 0))


def gelu_tanh(x: Array) -> Array:
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def softmax(x: Array, axis: int | tuple[int, ...] = -1) -> Array:
    if axis == -1 and has_short_rows(x):
        columns = np.ascontiguousarray(x.reshape(-1, x.shape[-1]).T)
        return np.ascontiguousarray(softmax(columns, 0).T).reshape(x.shape)
    raised = np.exp(x - np.max(x, axis=axis, keepdims=True))
    return raised / np.sum(raised, axis=axis, keepdims=True)


def log_softmax(x: Array, axis: int | tuple[int, ...] = -1) -> Array:
    shifted = x - np.max(x, axis=axis, keepdims=True)
    return shifted - np.log(np.sum(np.exp(shifted), axis=axis, keepdims=True))


def sparsemax(x: Array) -> Array:
    # Each element proposes the threshold for a support of itself and all larger elements.
    if isinstance(x, np.ndarray):
        totals = np.cumsum(np.sort(x)[..., ::-1], axis=-1)
        counts = np.arange(1, x.shape[-1] + 1, dtype=x.dtype)
    else:  # a trace cannot sort, so it compares all pairs
        others = np.expand_dims(x, -2)
        support = (others >= np.expand_dims(x, -1)).astype(x.dtype)
        totals, counts = np.sum(support * others, axis=-1), np.sum(support, axis=-1)
    return np.maximum(x - np.max((totals - 1) / counts, axis=-1, keepdims=True), 0)


def sparse_plus(x: Array) -> Array:
    return np.where(x < 1, np.square(np.maximum(x + 1, 0)) / 4, x)


FUNCTIONS: dict[str, Callable[..., Array]] = {
    "linear": lambda x: x,
    "relu": lambda x: np.maximum(x, 0, out=output_for(x)),
    "relu6": lambda x: np.minimum(np.maximum(x, 0), 6),
    "leaky_relu": lambda x, slope: np.maximum(x, 0) + slope * np.minimum(x, 0),
    "elu": elu,
    "celu": lambda x, alpha: np.maximum(x, 0) + alpha * np.expm1(np.minimum(x, 0) / alpha),
    "selu": lambda x: 1.0507009873554805 * elu(x, 1.6732632423543772),
    "tanh": np.tanh,
    "sigmoid": sigmoid,
    "hard_sigmoid": hard_sigmoid,
    "hard_tanh": lambda x: np.minimum(np.maximum(x, -1), 1),
    "log_sigmoid": lambda x: -softplus(-x),
    "softplus": softplus,
    "softsign": lambda x: x / (1 + np.abs(x)),
    "exponential": np.exp,
    "silu": lambda x: x * sigmoid(x),
    "hard_silu": lambda x: x * hard_sigmoid(x, 1 / 6),
    "gelu": lambda x: 0.5 * x * (1 + erf(x * math.sqrt(0.5))),
    "gelu_tanh": gelu_tanh,
    "mish": lambda x: x * np.tanh(softplus(x)),
    "hard_shrink": lambda x, threshold: np.where(np.abs(x) <= threshold, 0, x),
    "soft_shrink": lambda x, threshold: np.sign(x) * np.maximum(np.abs(x) - threshold, 0),
    "tanh_shrink": lambda x: x - np.tanh(x),
    "squareplus": lambda x, b: (x + np.sqrt(x * x + b)) / 2,
    "sparse_plus": sparse_plus,
    "softmax": softmax,
    "log_softmax": log_softmax,
    "sparsemax": sparsemax,
}
# The functions that take a parameter, and its default. hard_sigmoid's is Keras 3's slope.
DEFAULT_PARAMETERS = {
    "leaky_relu": 0.2,
    "elu": 1.0,
    "celu": 1.0,
    "hard_sigmoid": 1 / 6,
    "hard_shrink": 0.5,
    "soft_shrink": 0.5,
    "squareplus": 4.0,
}
_PROMOTING = 3.4e38  # from here on, NumPy 1 lets a Python number turn float32 into float64
ACROSS_LAST_AXIS = frozenset({"softmax", "log_softmax", "sparsemax"})


@dataclass(frozen=True)
class Activation:
    """A named function with its parameter, such as `Activation("hard_sigmoid", 0.2)`."""

    name: str
    parameter: float | None = None

    def __post_init__(self) -> None:
        if self.name not in FUNCTIONS:
            raise ConfigError(f"unknown activation {self.name!r}; known: {', '.join(FUNCTIONS)}")
        if self.name in DEFAULT_PARAMETERS:
            given = DEFAULT_PARAMETERS[self.name] if self.parameter is None else self.parameter
            object.__setattr__(self, "parameter", float(given))
        elif self.parameter is not None:
            raise ConfigError(f"the activation {self.name} takes no parameter")

    def __str__(self) -> str:
        return self.name if self.parameter is None else f"{self.name}({self.parameter:.4g})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Activation, (self.name, self.parameter)

    @cached_property
    def function(self) -> Callable[[Array], Array]:
        function, parameter = FUNCTIONS[self.name], self.parameter
        if parameter is None:
            return function
        if abs(parameter) < _PROMOTING:
            return lambda x: function(x, parameter)
        return lambda x: function(
            x, x.dtype.type(parameter) if isinstance(x, np.ndarray) else parameter
        )

    @cached_property
    def overwriting(self) -> Callable[[Array], Array]:
        """`function` for an array that the caller no longer needs, whose memory it may reuse."""
        return (lambda x: np.maximum(x, 0, out=x)) if self.name == "relu" else self.function

    @property
    def elementwise(self) -> bool:
        return self.name not in ACROSS_LAST_AXIS


LINEAR, TANH, SIGMOID = Activation("linear"), Activation("tanh"), Activation("sigmoid")
