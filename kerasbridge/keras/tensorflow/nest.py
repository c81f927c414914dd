"""Nested lists, tuples and dictionaries. As in TensorFlow, keys count in sorted order."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from kerasbridge.keras.tensors import TensorShape
from kerasbridge.keras.unsupported import fallback


def is_nested(seq: object) -> bool:
    return isinstance(seq, Mapping | list | tuple) and not isinstance(seq, TensorShape)


def flatten(structure: Any) -> list[Any]:
    if not is_nested(structure):
        return [structure]
    if isinstance(structure, Mapping):
        structure = [structure[key] for key in sorted(structure)]
    return [leaf for item in structure for leaf in flatten(item)]


def pack_sequence_as(structure: Any, flat_sequence: Sequence[Any]) -> Any:
    if len(flat_sequence) != (count := len(flatten(structure))):
        raise ValueError(f"the structure has {count} places, but {len(flat_sequence)} values")
    return _filled(structure, iter(flat_sequence))


def map_structure(func: Callable[..., Any], *structures: Any) -> Any:
    results = [func(*items) for items in zip(*map(flatten, structures), strict=True)]
    return pack_sequence_as(structures[0], results)


def _filled(structure: Any, values: Iterator[Any]) -> Any:
    if not is_nested(structure):
        return next(values)
    if isinstance(structure, Mapping):
        filled = {key: _filled(structure[key], values) for key in sorted(structure)}
        return {key: filled[key] for key in structure}
    items = [_filled(item, values) for item in structure]
    return getattr(structure, "_make", type(structure))(items)


__getattr__ = fallback(__name__)
