"""Callbacks can be made, as scripts keep them from their training. Nothing calls them."""

from kerasbridge.keras.inert import ForTraining, subclasses
from kerasbridge.keras.unsupported import fallback


class Callback(ForTraining):
    pass


globals().update(
    subclasses(
        Callback,
        "BackupAndRestore BaseLogger CSVLogger EarlyStopping History LambdaCallback "
        "LearningRateScheduler ModelCheckpoint ProgbarLogger ReduceLROnPlateau RemoteMonitor "
        "SwapEMAWeights TensorBoard TerminateOnNaN",
    )
)

__getattr__ = fallback(__name__)
