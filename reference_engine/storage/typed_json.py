"""JSON from an untrusted file, checked against the types that our classes declare."""

from collections.abc import Mapping
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin

from reference_engine.errors import FileError
from reference_engine.functions.activations import Activation


def typed(value: Any, annotation: Any) -> Any:
    """A JSON value as the type that a field declares."""
    if _is_exactly(value, annotation):
        return value
    origin, options = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        if type(value) in options and _is_exactly(value, type(value)):
            return value
        for option in options:
            try:
                return typed(value, option)
            except FileError:
                continue
    elif origin is Literal:
        if value in options:
            return value
    elif origin is tuple and isinstance(value, list):
        types = options[:1] * len(value) if options[-1] is ... else options
        if len(types) == len(value):
            return tuple(map(typed, value, types))
    elif origin in (dict, Mapping) and isinstance(value, dict):
        return {key: typed(item, options[1]) for key, item in value.items()}
    elif annotation is Activation and isinstance(value, dict):
        return Activation(typed(value["name"], str), typed(value["parameter"], float | None))
    elif annotation is float and type(value) is int:
        return float(value)
    raise FileError(f"{value!r:.60} is not of the type {annotation}")


def _is_exactly(value: object, annotation: object) -> bool:
    return type(value) is annotation and not (isinstance(value, int) and abs(value) >= 1 << 62)
