"""Strategies, each of which has the one CPU."""

from kerasbridge.keras import inert
from kerasbridge.keras.unsupported import fallback


class Strategy(inert.ForTraining):
    num_replicas_in_sync = 1
    scope = inert.scope


get_strategy = MirroredStrategy = OneDeviceStrategy = Strategy

__getattr__ = fallback(__name__)
