"""Every function that works on tensors, for the support page."""

from kerasbridge.keras import activations, backend, ops
from kerasbridge.keras.functions import tensorflow_names
from kerasbridge.keras.ops import image as ops_image
from kerasbridge.keras.tensorflow import image, linalg, math, nn
from kerasbridge.keras.tensors import Function


def functions_by_module() -> dict[str, dict[str, Function]]:
    """`tf` also has all that `tf.math` has, which is not listed twice."""
    top = {name: f for name, f in tensorflow_names.FUNCTIONS.items() if name not in math.FUNCTIONS}
    return {
        "tf": top,
        "tf.math": math.FUNCTIONS,
        "tf.nn": nn.FUNCTIONS,
        "tf.linalg": linalg.FUNCTIONS,
        "tf.image": image.FUNCTIONS,
        "keras.backend": backend.FUNCTIONS,
        "keras.ops": ops.FUNCTIONS,
        "keras.ops.image": ops_image.FUNCTIONS,
        "keras.activations": activations.FUNCTIONS,
    }
