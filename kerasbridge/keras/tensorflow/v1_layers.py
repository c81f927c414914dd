"""The recurrent layers of TensorFlow 1, which TensorFlow 2 kept under its inner paths.

Their gates default to `hard_sigmoid`, and the GRU's `reset_after` to False.
"""

from kerasbridge.keras.modelling.builtin import Builtin, class_named
from kerasbridge.keras.signatures import Settings
from kerasbridge.reader.dialects.releases import TENSORFLOW_1_15, TENSORFLOW_2_0, Release


class _Twin(type):
    """To `isinstance`, a layer is the same whichever path it came by."""

    def __instancecheck__(cls, layer: object) -> bool:
        is_twin = "_class_name" in vars(cls)  # and not a user's subclass
        return isinstance(layer, cls.__bases__) if is_twin else super().__instancecheck__(layer)


def early_layers(module: str, since: tuple[int, ...]) -> dict[str, type]:
    """Classes with those defaults if the weights are from tf.keras `since` or later."""

    def _settings(layer: Builtin, of: Release) -> Settings:
        return Builtin._settings(layer, TENSORFLOW_1_15 if of.since("tfkeras", *since) else of)

    members = {"_settings": _settings, "__module__": module}
    return {
        name: _Twin(name, (class_named(name),), members | {"_class_name": name})
        for name in ("GRU", "GRUCell", "LSTM", "LSTMCell")
    }


globals().update(early_layers(__name__, TENSORFLOW_2_0.version))
