"""`tf.linalg`."""

from kerasbridge.keras.functions.tensorflow_names import functions_in
from kerasbridge.keras.unsupported import fallback

FUNCTIONS = functions_in("linalg", "l2_normalize norm tensordot einsum eye")
globals().update(FUNCTIONS)

__getattr__ = fallback(__name__)
