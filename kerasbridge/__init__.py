"""Run and convert Keras models of every generation, without TensorFlow."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from kerasbridge.errors import ConversionError

if TYPE_CHECKING:
    from kerasbridge import keras, testing
    from kerasbridge.api import convert, load
    from kerasbridge.reader.live import from_keras
    from kerasbridge.targets.torch.importing.module import from_torch
    from kerasbridge.weights.loading import load_weights

__all__ = [
    "ConversionError",
    "convert",
    "from_keras",
    "from_torch",
    "keras",
    "load",
    "load_weights",
    "testing",
]

# Loaded on first use, because the process that reads HDF5 imports this package too.
_HOMES = {
    "load": "api",
    "convert": "api",
    "from_keras": "reader.live",
    "from_torch": "targets.torch.importing.module",
    "load_weights": "weights.loading",
}


def __getattr__(name: str) -> Any:
    if name in ("keras", "testing"):
        return import_module(f"kerasbridge.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'kerasbridge' has no attribute {name!r}")
    return getattr(import_module(f"kerasbridge.{_HOMES[name]}"), name)
