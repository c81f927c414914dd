"""Losses, as functions and as classes."""

from kerasbridge.keras.evaluation import loss_classes as _classes
from kerasbridge.keras.unsupported import fallback


class Reduction:
    AUTO, NONE, SUM, SUM_OVER_BATCH_SIZE = "auto", "none", "sum", "sum_over_batch_size"


Loss = _classes.Loss
globals().update(_classes.MEMBERS)
get, serialize = _classes.KNOWN.get, _classes.KNOWN.serialize
deserialize = _classes.KNOWN.deserialize

__getattr__ = fallback(__name__)
