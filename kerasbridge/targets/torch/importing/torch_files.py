"""The tensors of a state_dict, from safetensors or from what `torch.save` wrote."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from safetensors import SafetensorError, deserialize

from kerasbridge import limits
from kerasbridge.errors import ConversionError, require
from kerasbridge.reader.containers import unsupported_files
from kerasbridge.reader.containers.blob import Blob, as_array, damaged, too_large
from kerasbridge.reader.containers.members import open_archive

_DTYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "bfloat16", "I64": "<i8"}
_SAFE_TORCH = "2.10"  # in older releases, a file can get around weights_only
_RESAVE = "Save it with torch.save(model.state_dict(), path), or as safetensors."


def read(blob: Blob) -> dict[str, np.ndarray] | None:
    """None for a file of any other kind."""
    if unsupported_files.is_safetensors(blob):
        return _safetensors(blob)
    if blob.peek(0, 4) == b"PK\x03\x04":
        with open_archive(blob) as archive:
            if not any(name.endswith("data.pkl") for name in archive.names):
                return None
            _check_size(blob, sum(entry.file_size for entry in archive.archive.infolist()))
        return _pickled(blob)
    return _pickled(blob) if blob.peek(0, 8) == unsupported_files.OLD_PYTORCH else None


def as_numpy(tensor: Any) -> np.ndarray:
    """NumPy has no bfloat16."""
    short = tensor.is_floating_point() and tensor.element_size() < 4
    return (tensor.float() if short else tensor).numpy(force=True)


def _safetensors(blob: Blob) -> dict[str, np.ndarray]:
    tensors = {}
    try:
        for name, view in deserialize(blob.read(limits.MAX_WEIGHT_BYTES)):
            if view["dtype"] not in _DTYPES:
                raise ConversionError(f"the tensor {name!r:.80} is of type {view['dtype']}")
            data = np.frombuffer(view["data"], np.uint8)
            tensors[name] = as_array(data, _DTYPES[view["dtype"]], view["shape"])
    except (SafetensorError, ValueError) as error:
        raise damaged("it", error) from None
    return tensors


def _pickled(blob: Blob) -> dict[str, np.ndarray]:
    torch = require("torch", "torch")
    if torch.__version__ < _SAFE_TORCH:
        raise ConversionError(
            f"torch {torch.__version__} cannot read a pickle safely.\n"
            f"Install torch {_SAFE_TORCH} or later, or save the state_dict as safetensors."
        )
    try:
        # By its name, torch would take the file for safetensors.
        with blob.path.open("rb") as file:
            saved = torch.load(file, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged pickle can raise anything
        raise ConversionError(
            "it is damaged, or holds more than tensors, as a whole module or TorchScript does. "
            f"Loading those can run code.\n{_RESAVE}"
        ) from error
    tensors = _state_dict(saved, torch.Tensor)
    _check_size(blob, sum(t.numel() * t.element_size() for t in tensors.values()))
    try:
        return {name: as_numpy(tensor) for name, tensor in tensors.items()}
    except (TypeError, RuntimeError) as error:
        raise ConversionError("it holds sparse, quantised or empty tensors") from error


def _state_dict(saved: Any, tensor_type: type) -> Mapping[str, Any]:
    """What was saved or, in a training checkpoint, the one state_dict inside."""

    def is_one(value: Any) -> bool:
        items = value.items() if isinstance(value, Mapping) else ()
        return {(type(key), isinstance(item, tensor_type)) for key, item in items} == {(str, True)}

    if is_one(saved):
        return saved
    inner = [key for key in saved if is_one(saved[key])] if isinstance(saved, Mapping) else []
    if len(inner) != 1:
        held = f"several state_dicts, {inner!r:.200}" if inner else "no state_dict"
        raise ConversionError(f"it holds {held}.\n{_RESAVE}")
    return saved[inner[0]]


def _check_size(blob: Blob, size: int) -> None:
    if size > (allowance := limits.expanded_size_limit(blob.size)):
        raise too_large("it", f"it unpacks to {size:,} bytes", allowance)
