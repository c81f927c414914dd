"""The fused file: plain safetensors, with the graph as JSON under one metadata key."""

import json
from dataclasses import fields
from pathlib import Path
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from reference_engine.activations import Activation
from reference_engine.atomic import replacing
from reference_engine.errors import EngineError, FileError
from reference_engine.graph import Graph, Input, LayerCall, Node
from reference_engine.ops import OPS, Op
from reference_engine.ops.base import Precision
from reference_engine.shapes import MAX_VALUE_ELEMENTS, Array, Kind, free

FORMAT_VERSION = 1
METADATA_KEY = "reference_engine"  # a single key, because several are written in random order

_STATE_ROLES = ("state_h", "state_c")  # tensors beside the weights of a stateful op
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)
# What readers of a graph's metadata rely on. Other keys pass unchecked.
_METADATA_TYPES: dict[str, Any] = {
    "writer": str,
    "input_dtypes": tuple[str, ...],
    "output_masks": tuple[str | None, ...],
    "output_keys": tuple[str, ...] | None,
    "frozen_layers": tuple[str, ...],
    "dropout": dict[str, dict[str, float]],
    "approximate": dict,
}


def write_graph(graph: Graph, path: Path) -> None:
    document = {
        "format_version": FORMAT_VERSION,
        "dtype": graph.dtype,
        "inputs": [
            spec._asdict() | {"shape": [d if isinstance(d, int) else d.name for d in spec.shape]}
            for spec in graph.inputs
        ],
        "ops": {name: {"op": op.kind, **op.settings()} for name, op in graph.ops.items()},
        "nodes": [
            {"op": n.name, "inputs": n.inputs, "outputs": n.outputs, "layer": n.layer}
            for n in graph.nodes
        ],
        "outputs": graph.outputs,
        "layers": [layer._asdict() for layer in graph.layers],
        "metadata": dict(graph.metadata),
    }
    text = json.dumps(document, sort_keys=True, separators=(",", ":"), default=_encode)
    tensors = {
        f"{name}/{role}": array
        for name, op in graph.ops.items()
        for role, array in op.weights.items()
    }
    for name, state in graph.states.items():
        for role, array in zip(_STATE_ROLES, state, strict=False):
            tensors[f"{name}/{role}"] = np.ascontiguousarray(array)
    with replacing(path) as temporary:
        try:
            save_file(tensors, temporary, {METADATA_KEY: text})
        except SafetensorError as error:
            raise OSError(str(error)) from error


def _encode(value: Any) -> Any:
    if isinstance(value, Activation):
        return {"name": value.name, "parameter": value.parameter}
    return value.item()  # a NumPy scalar


def read_graph(path: Path) -> Graph:
    _check_start(path)
    try:
        with safe_open(path, "numpy") as file:
            text = (file.metadata() or {}).get(METADATA_KEY)
            if text is None:
                raise FileError("it holds tensors but no graph")
            document = json.loads(text)
            if (version := document["format_version"]) != FORMAT_VERSION:
                raise FileError(
                    f"it has format version {version!r}, and this release reads {FORMAT_VERSION}; "
                    "upgrade kerasbridge"
                )
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        return _graph(document, tensors)
    except (SafetensorError, EngineError) as error:
        cut = "incomplete" in str(error).lower()
        raise _invalid(path, "it is cut off, or has grown" if cut else error) from error
    except _MALFORMED as error:
        raise _invalid(path, f"it is damaged ({error!r})") from error


def _check_start(path: Path) -> None:
    if path.exists() and not path.is_file():
        raise FileError(f"{path} is a folder, a pipe or a device, not a fused file")
    with path.open("rb") as file:
        if file.read(9)[4:] != b"\0\0\0\0{":
            raise FileError(f"{path} is not a fused file; kerasbridge.load reads Keras' own files")


def _invalid(path: Path, cause: object) -> FileError:
    return FileError(
        f"{path} is not a valid fused file: {cause!s:.500}.\n"
        "Copy it again, or convert the original anew."
    )


def _graph(document: dict[str, Any], tensors: dict[str, Array]) -> Graph:
    dtype = _typed(document["dtype"], Precision)
    weights: dict[str, dict[str, Array]] = {}
    for key, array in tensors.items():
        array.flags.writeable = False  # so that the op shares it
        name, _, role = key.rpartition("/")
        weights.setdefault(name, {})[role] = array
    states = {
        name: tuple(held.pop(role).astype(dtype) for role in _STATE_ROLES if role in held)
        for name, held in weights.items()
        if _STATE_ROLES[0] in held
    }
    described = _typed(document["ops"], dict)
    ops = {name: _op(name, described[name], weights.pop(name, {}), dtype) for name in described}
    if weights:
        raise FileError(f"no op owns the tensors of {sorted(weights)}")
    return Graph(
        inputs=tuple(map(_input, document["inputs"])),
        nodes=tuple(
            _record(Node, node, name=node["op"], op=ops[node["op"]]) for node in document["nodes"]
        ),
        outputs=_typed(document["outputs"], tuple[str, ...]),
        layers=tuple(_record(LayerCall, layer) for layer in document["layers"]),
        metadata=_metadata(document),
        dtype=dtype,
        states=states,
    )


def _metadata(document: dict[str, Any]) -> dict[str, Any]:
    metadata = _typed(document["metadata"], dict)
    for key in metadata.keys() & _METADATA_TYPES:
        _typed(metadata[key], _METADATA_TYPES[key])
    for key in ("output_masks", "output_keys"):
        if metadata.get(key) and len(metadata[key]) != len(document["outputs"]):
            raise FileError(f"its {key} do not match its outputs")
    return metadata


def _input(entry: dict[str, Any]) -> Input:
    shape = _typed(entry["shape"], tuple[int | str, ...])
    declared = _typed(entry["declared"], tuple[int | None, ...])
    sizes = [dim for dim in shape + declared if isinstance(dim, int)]
    if len(declared) not in (0, len(shape)) or not all(0 < n <= MAX_VALUE_ELEMENTS for n in sizes):
        raise FileError(f"an input has the shape {shape}, saved as {declared}")
    return Input(
        _typed(entry["name"], str),
        tuple(dim if isinstance(dim, int) else free(dim) for dim in shape),
        _typed(entry["kind"], Kind),
        declared,
    )


def _op(name: str, entry: Any, weights: dict[str, Array], dtype: Precision) -> Op:
    settings = dict(_typed(entry, dict))
    if (kind := OPS.get(settings.pop("op"))) is None:
        raise FileError(f"{name!r} is the unknown op {entry['op']!r}")
    types = {field.name: field.type for field in fields(kind) if field.repr}
    if settings.keys() != types.keys():
        raise FileError(f"{name!r} has the settings {sorted(settings)}, not {sorted(types)}")
    try:
        typed = {key: _typed(value, types[key]) for key, value in settings.items()}
        # Without tensors, a layer would draw random ones of whatever size the file declares.
        if not weights and hasattr(kind, "initial_weights"):
            raise FileError("its tensors are missing")
        return kind(**typed, weights=weights, dtype=dtype)
    except EngineError as error:
        raise FileError(f"{name!r}: {error}") from error


def _record(kind: Any, entry: dict[str, Any], **given: Any) -> Any:
    types = _RECORD_TYPES[kind]
    return kind(**{k: _typed(entry[k], types[k]) for k in types if k not in given}, **given)


_RECORD_TYPES = {kind: get_type_hints(kind) for kind in (Node, LayerCall)}


def _typed(value: Any, annotation: Any) -> Any:
    """A JSON value as the type that a field declares."""
    origin, options = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        for option in options:
            try:
                return _typed(value, option)
            except FileError:
                continue
    elif origin is Literal:
        if value in options:
            return value
    elif origin is tuple and isinstance(value, list):
        types = options[:1] * len(value) if options[-1] is ... else options
        if len(types) == len(value):
            return tuple(map(_typed, value, types))
    elif origin is dict and isinstance(value, dict):
        return {key: _typed(item, options[1]) for key, item in value.items()}
    elif annotation is Activation and isinstance(value, dict):
        return Activation(_typed(value["name"], str), _typed(value["parameter"], float | None))
    elif annotation is float and type(value) is int:
        return float(value)
    elif type(value) is annotation and (annotation is not int or abs(value) < 1 << 62):
        return value
    raise FileError(f"{value!r:.60} is not of the type {annotation}")
