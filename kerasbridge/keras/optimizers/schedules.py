"""Schedules can be made and given to an optimiser."""

from kerasbridge.keras.inert import ForTraining, subclasses
from kerasbridge.keras.unsupported import fallback, refuse


class LearningRateSchedule(ForTraining):
    def __call__(self, step: object) -> float:
        refuse(f"Calling {type(self).__name__}")


globals().update(
    subclasses(
        LearningRateSchedule,
        "CosineDecay CosineDecayRestarts ExponentialDecay InverseTimeDecay "
        "PiecewiseConstantDecay PolynomialDecay",
    )
)

__getattr__ = fallback(__name__)
