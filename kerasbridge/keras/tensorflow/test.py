"""`tf.test`, which programs ask for a GPU."""

from kerasbridge.keras.unsupported import fallback


def is_gpu_available(*args: object, **kwargs: object) -> bool:
    return False


def gpu_device_name() -> str:
    return ""


is_built_with_cuda = is_built_with_gpu_support = is_built_with_rocm = is_gpu_available

__getattr__ = fallback(__name__)
