"""`keras.saving`."""

from kerasbridge.keras.modelling.loading import load_model
from kerasbridge.keras.modelling.model import Model
from kerasbridge.keras.modelling.names import (
    CustomObjectScope,
    custom_object_scope,
    deserialize_keras_object,
    get_custom_objects,
    get_registered_name,
    get_registered_object,
    register_keras_serializable,
    serialize_keras_object,
)
from kerasbridge.keras.unsupported import fallback

load_weights, save_model, save_weights = Model.load_weights, Model.save, Model.save_weights
__all__ = [
    "CustomObjectScope",
    "custom_object_scope",
    "deserialize_keras_object",
    "get_custom_objects",
    "get_registered_name",
    "get_registered_object",
    "load_model",
    "load_weights",
    "register_keras_serializable",
    "save_model",
    "save_weights",
    "serialize_keras_object",
]
__getattr__ = fallback(__name__)
