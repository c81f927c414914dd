"""`tf.math`."""

from kerasbridge.keras.functions.tensorflow_names import functions_in
from kerasbridge.keras.unsupported import fallback
from kerasbridge.reader.lowering.operators.tf_functions import MATH

FUNCTIONS = functions_in("math", " ".join([*MATH, "nn.softmax nn.log_softmax"]))
globals().update(FUNCTIONS)

__getattr__ = fallback(__name__)
