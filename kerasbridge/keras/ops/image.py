"""`keras.ops.image`."""

from kerasbridge.keras.functions.keras_names import functions_of
from kerasbridge.keras.unsupported import fallback
from kerasbridge.reader.lowering.operators import keras_ops

FUNCTIONS = functions_of("keras.ops.image", {"resize": keras_ops.resize_images})
globals().update(FUNCTIONS)

__getattr__ = fallback(__name__)
