"""`tf.nn`."""

from kerasbridge.keras.functions.tensorflow_names import functions_in
from kerasbridge.keras.unsupported import fallback

FUNCTIONS = functions_in("nn", "l2_normalize top_k in_top_k")
globals().update(FUNCTIONS)

__getattr__ = fallback(__name__)
