"""`tf.compat.v1`: `tensorflow` itself, but for the names whose meaning has changed since."""

from typing import Any

from kerasbridge.keras import tensorflow
from kerasbridge.keras.functions.tensorflow_names import function_named
from kerasbridge.keras.unsupported import Namespace, missing

where = function_named("compat.v1.where")
image = Namespace("tensorflow.compat.v1.image", ["tensorflow.image"])
vars(image).update(resize=function_named("compat.v1.image.resize"))
keras = tensorflow.python.keras
losses, metrics = missing("tensorflow.compat.v1.losses"), missing("tensorflow.compat.v1.metrics")


def __getattr__(name: str) -> Any:
    return [] if name == "__path__" else getattr(tensorflow, name)
