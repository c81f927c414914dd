"""Tensors of any generation of Keras, and nests of them."""

from typing import Any, Callable

# These differ among Keras' generations, and none of those may be installed.
Tensor = Any
Layer = Any
Model = Any


def is_tensor(value: object) -> bool:
    return hasattr(value, "dtype") and hasattr(value, "shape")


def dtype_name(tensor: Tensor) -> str:
    return str(getattr(tensor.dtype, "name", tensor.dtype))


def static_shape(tensor: Tensor) -> list:
    shape = getattr(tensor, "_keras_shape", None) or tensor.shape
    return [getattr(size, "value", size) for size in shape]


def flatten(nest: object) -> list:
    """The leaves of nested lists and dictionaries, in Keras' order: dictionaries by sorted key."""
    if isinstance(nest, dict):
        nest = [nest[key] for key in sorted(nest)]
    if isinstance(nest, (list, tuple)):
        return [leaf for item in nest for leaf in flatten(item)]
    return [nest]


def map_tensors(replace: Callable, nest: object) -> Any:
    """`nest` with each tensor replaced, in the order of `flatten`."""
    if isinstance(nest, dict):
        return {key: map_tensors(replace, nest[key]) for key in sorted(nest)}
    if isinstance(nest, (list, tuple)):
        items = [map_tensors(replace, item) for item in nest]
        return items if isinstance(nest, list) else tuple(items)
    return replace(nest) if is_tensor(nest) else nest


def lone(items: list) -> Any:
    return items[0] if len(items) == 1 else items
