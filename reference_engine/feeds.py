"""Checks on the data that callers pass in. Nothing is ever reshaped to fit."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from reference_engine.errors import InputError
from reference_engine.graph import Graph, Input
from reference_engine.shapes import BATCH, Array, dtype_of


def gather_inputs(graph: Graph, x: Any) -> list[Array]:
    """One array per input, of an accepted shape, from an array, a list or a dictionary."""
    names = [spec.name for spec in graph.inputs]
    if isinstance(x, Mapping):
        if set(x) != set(names):
            raise InputError(f"the model's inputs are {names}, but got {list(x)}")
        given = [x[name] for name in names]
    elif len(names) == 1:
        # A list of one array of the right rank is a list of inputs; any other list is the data.
        wrapped = isinstance(x, list | tuple) and len(x) == 1 and hasattr(x[0], "shape")
        given = list(x) if wrapped and len(x[0].shape) == len(graph.inputs[0].shape) else [x]
    elif isinstance(x, list | tuple) and len(x) == len(names):
        given = list(x)
    else:
        raise InputError(f"the model takes a list or a dictionary of {len(names)} inputs: {names}")
    arrays = list(map(_checked, graph.inputs, given))
    rows = {
        spec.name: array.shape[spec.shape.index(BATCH)]
        for spec, array in zip(graph.inputs, arrays, strict=True)
        if BATCH in spec.shape
    }
    if len(set(rows.values())) > 1:
        raise InputError(f"the inputs differ in their number of rows: {rows}")
    return arrays


def _checked(spec: Input, value: Any) -> Array:
    try:
        array = np.asarray(value)
        array = array.astype(float) if array.dtype == object else array
    except (TypeError, ValueError) as error:
        raise InputError(f"input {spec.name!r} is not an array of numbers: {error}") from error
    if array.dtype.kind not in "biuf":
        raise InputError(f"input {spec.name!r} must hold real numbers, not {array.dtype}")
    if array.ndim != len(spec.shape) or any(
        isinstance(want, int) and want != have
        for want, have in zip(spec.shape, array.shape, strict=True)
    ):
        raise InputError(f"input {spec.name!r} needs shape {spec.shape}, but got {array.shape}")
    return array


def cast_inputs(graph: Graph, arrays: list[Array]) -> list[Array]:
    """The arrays in the graph's own types. Floats for an integer input are truncated."""
    cast = []
    for spec, array in zip(graph.inputs, arrays, strict=True):
        if spec.kind == "int" and array.dtype.kind == "f" and not np.isfinite(array).all():
            raise InputError(f"input {spec.name!r} takes integers, but holds NaN or infinity")
        cast.append(array.astype(dtype_of(spec.kind, graph.dtype), copy=False))
    return cast
