"""`keras.ops`."""

from kerasbridge.keras.functions import control, entropies, values
from kerasbridge.keras.functions.keras_names import functions_of
from kerasbridge.keras.tensors import Function
from kerasbridge.keras.unsupported import fallback
from kerasbridge.reader.lowering.operators import keras_ops

FUNCTIONS: dict[str, Function] = {
    **functions_of("keras.ops", keras_ops.FUNCTIONS),
    **entropies.FUNCTIONS,
    "cond": control.cond,
    "convert_to_numpy": values.convert_to_numpy,
    "dtype": values.dtype,
    "is_tensor": values.is_tensor,
    "ndim": values.ndim,
    "shape": values.mixed_shape,
}
globals().update(FUNCTIONS)

__getattr__ = fallback(__name__)
