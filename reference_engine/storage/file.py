"""The fused file: plain safetensors, with the graph as JSON under one metadata key."""

import json
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from reference_engine.errors import EngineError, FileError
from reference_engine.ir.graph import Graph
from reference_engine.storage.document import ArraysByOp, as_json, decode, encode
from reference_engine.storage.migrations import MIGRATIONS
from reference_engine.utils.atomic import replacing

FORMAT_VERSION = len(MIGRATIONS) + 1
METADATA_KEY = "reference_engine"  # a single key, because several are written in random order

_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)


def write_graph(graph: Graph, path: Path) -> None:
    """Write a fused file, whole or not at all."""
    arrays: ArraysByOp = {}
    document = encode(graph, arrays) | {"format_version": FORMAT_VERSION}
    text = json.dumps(document, sort_keys=True, separators=(",", ":"), default=as_json)
    tensors = {
        f"{name}/{role}": np.asarray(array, order="C")
        for name, held in arrays.items()
        for role, array in held.items()
    }
    with replacing(path) as temporary:
        try:
            save_file(tensors, temporary, {METADATA_KEY: text})
        except SafetensorError as error:
            raise OSError(str(error)) from error


def read_graph(path: Path) -> Graph:
    """The graph in a fused file of any version so far, or FileError."""
    _check_start(path)
    try:
        with safe_open(path, "numpy") as file:
            text = (file.metadata() or {}).get(METADATA_KEY)
            if text is None:
                raise FileError("it holds tensors but no graph")
            document = json.loads(text)
            if (version := document["format_version"]) not in range(1, FORMAT_VERSION + 1):
                raise FileError(
                    f"it has format version {version!r}, and this release reads up to "
                    f"{FORMAT_VERSION}; upgrade kerasbridge"
                )
            tensors: ArraysByOp = {}
            for key in file.keys():  # noqa: SIM118
                name, _, role = key.rpartition("/")
                array = tensors.setdefault(name, {})[role] = file.get_tensor(key)
                array.flags.writeable = False  # so that the op shares it
        for migrate in MIGRATIONS[version - 1 :]:
            migrate(document)
        graph = decode(document, tensors)
        if tensors:
            raise FileError(f"no op owns the tensors of {sorted(tensors)}")
        return graph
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
