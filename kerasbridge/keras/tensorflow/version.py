"""`tf.version`."""

from typing import Any

from kerasbridge.keras.unsupported import fallback
from kerasbridge.keras.versions import tensorflow_version

_fallback = fallback(__name__)


def __getattr__(name: str) -> Any:
    return tensorflow_version() if name == "VERSION" else _fallback(name)
