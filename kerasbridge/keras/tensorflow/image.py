"""`tf.image`."""

from kerasbridge.keras.functions.tensorflow_names import functions_in
from kerasbridge.keras.unsupported import fallback

FUNCTIONS = functions_in("image")
globals().update(FUNCTIONS)


class ResizeMethod:
    BILINEAR, NEAREST_NEIGHBOR, BICUBIC, AREA = "bilinear", "nearest", "bicubic", "area"
    LANCZOS3, LANCZOS5, GAUSSIAN = "lanczos3", "lanczos5", "gaussian"
    MITCHELLCUBIC = "mitchellcubic"


__getattr__ = fallback(__name__)
