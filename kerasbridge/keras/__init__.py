"""Keras' inference API, without TensorFlow: `from kerasbridge import keras`."""

from importlib import import_module
from typing import Any

from kerasbridge.keras.installing import install as install
from kerasbridge.keras.unsupported import fallback

_fallback = fallback(__name__)


def version() -> str:
    return import_module("kerasbridge.keras.versions").keras_version()


def __getattr__(name: str) -> Any:
    return version() if name == "__version__" else _fallback(name)
