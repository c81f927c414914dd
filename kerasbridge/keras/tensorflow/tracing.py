"""`tf.function`, which here only turns arguments into tensors and calls the function."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any

import numpy as np

from kerasbridge.keras.tensors import DType, Tensor, TensorShape, as_array
from reference_engine.utils.trees import map_leaves


@dataclass
class TensorSpec:
    shape: Any
    dtype: Any = "float32"
    name: str | None = None

    def __post_init__(self) -> None:
        self.shape = None if self.shape is None else TensorShape(self.shape)
        self.dtype = DType(self.dtype)


def function(
    func: Callable[..., Any] | None = None, input_signature: Sequence[Any] = (), **compiling: object
) -> Any:
    if func is None:
        return partial(function, input_signature=input_signature)

    @wraps(func, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        arguments, specs = list(args), input_signature or ()
        if len(args) >= len(specs):  # they leave out `self`
            for index, spec in enumerate(specs, len(args) - len(specs)):
                arguments[index] = _specified(args[index], spec)
        arguments, kwargs = map_leaves(_tensor_of, (arguments, kwargs))
        return func(*arguments, **kwargs)

    vars(call).update(python_function=func, get_concrete_function=lambda *args, **kwargs: call)
    return call


def _tensor_of(value: Any) -> Any:
    return Tensor(value) if isinstance(value, np.ndarray) else value


def _specified(value: Any, spec: Any) -> Any:
    if not isinstance(spec, TensorSpec):
        return value
    tensor = value if isinstance(value, Tensor) else Tensor(as_array(value, spec.dtype))
    tensor.set_shape(spec.shape)
    return tensor
