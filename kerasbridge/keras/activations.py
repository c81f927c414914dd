"""`keras.activations`."""

from collections.abc import Callable, Mapping
from typing import Any

from kerasbridge.keras.functions.keras_names import functions_of
from kerasbridge.keras.tensors import Function
from kerasbridge.keras.unsupported import fallback, module_at
from kerasbridge.reader.dialects.first_releases import function_name
from kerasbridge.reader.lowering.operators.keras_ops import KERAS_ACTIVATIONS

_ALIASES = {"softmax_v2": "softmax", "log_softmax_v2": "log_softmax", "exp": "exponential"}
# Functions of other modules that compute something else than the activation of their name.
_DIFFERENT = ("kerasbridge.keras.ops.gelu", "kerasbridge.keras.backend.hard_sigmoid")


def linear(x: Any) -> Any:
    return x


FUNCTIONS: dict[str, Function] = {
    **functions_of("keras.activations", KERAS_ACTIVATIONS),
    "linear": linear,
}
globals().update(FUNCTIONS)


def name_of(function: object) -> str | None:
    """The activation that a function of Keras or TensorFlow is, if it is one."""
    module, name = getattr(function, "__module__", None), getattr(function, "__name__", "")
    if not str(module).startswith("kerasbridge.keras.") or f"{module}.{name}" in _DIFFERENT:
        return None
    name = _ALIASES.get(name, name)
    return name if name in FUNCTIONS else None


def deserialize(
    name: Any, custom_objects: Mapping[str, Any] | None = None, use_legacy_format: bool = False
) -> Callable[..., Any]:
    names = module_at("keras.modelling.names")
    key = function_name(name)
    if key is None:  # a layer
        return names.deserialize_keras_object(name, custom_objects=custom_objects)
    found = (custom_objects or {}).get(key) or names.find(key)
    found = found or FUNCTIONS.get(_ALIASES.get(key, key))
    if found is None:
        raise ValueError(f"Unknown activation function: {key!r}")
    return found


def get(identifier: Any) -> Callable[..., Any]:
    if identifier is None:
        return linear
    return identifier if callable(identifier) else deserialize(identifier)


def serialize(activation: Any, use_legacy_format: bool = False) -> Any:
    return name_of(activation) or module_at("keras.modelling.names").serialize_keras_object(
        activation
    )


__getattr__ = fallback(__name__)
