"""Keras' global settings. One that would change what a model computes is honoured or refused."""

import json
import os
from functools import cache
from pathlib import Path
from typing import Any

from kerasbridge.errors import NotSupportedError
from kerasbridge.keras import release
from kerasbridge.keras.unsupported import fallback

_FIXED = {"floatx": "float32", "epsilon": 1e-7}
_FORMATS = {"tf": "channels_last", "th": "channels_first"}
_data_format: str | None = None


def keras_home() -> Path:
    return Path(os.environ.get("KERAS_HOME") or os.path.expanduser("~/.keras"))


@cache
def _stored() -> dict[str, Any]:
    """The user's `keras.json`, which Keras too passes over if it is unreadable."""
    path = keras_home() / "keras.json"
    try:
        settings = dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}
    for name, value in _FIXED.items():
        _keep(name, settings.get(name, value), f"{name} in {path}")
    return settings


def _keep(name: str, value: Any, source: str) -> None:
    if value != _FIXED[name]:
        raise NotSupportedError(
            f"{source} is {value!r}, but kerasbridge computes only with {name} {_FIXED[name]}."
        )


def floatx() -> str:
    return _stored().get("floatx", _FIXED["floatx"])


def set_floatx(value: str) -> None:
    _keep("floatx", value, "set_floatx's value")


def epsilon() -> float:
    return _stored().get("epsilon", _FIXED["epsilon"])


def set_epsilon(value: float) -> None:
    _keep("epsilon", value, "set_epsilon's value")


def chosen_data_format() -> str | None:
    """None leaves it to the release. Keras writes `channels_last` to `keras.json` unasked."""
    is_keras1 = release.current().family == "keras1"
    stored = _stored().get("image_dim_ordering" if is_keras1 else "image_data_format")
    return _data_format or ("channels_first" if stored in ("channels_first", "th") else None)


def image_data_format() -> str:
    is_early = release.current().releases[-1].before("keras1", 1, 1)
    return chosen_data_format() or ("channels_first" if is_early else "channels_last")


def set_image_data_format(data_format: str) -> None:
    global _data_format
    if data_format not in _FORMATS.values():
        raise ValueError(f"data_format is channels_first or channels_last, and not {data_format!r}")
    _data_format = str(data_format)


def image_dim_ordering() -> str:
    return "th" if image_data_format() == "channels_first" else "tf"


def set_image_dim_ordering(dim_ordering: str) -> None:
    set_image_data_format(_FORMATS.get(dim_ordering, dim_ordering))


def backend() -> str:
    return release.current().backend


__getattr__ = fallback(__name__)
