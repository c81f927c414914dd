"""Optimisers can be made and given to `compile`. Nothing trains."""

from typing import Any

from kerasbridge.keras.inert import ForTraining, subclasses
from kerasbridge.keras.unsupported import fallback


class Optimizer(ForTraining):
    def __init__(self, *args: object, **settings: object) -> None:
        super().__init__(**settings)
        for rate in (*args[:1], *(settings[k] for k in ("lr", "learning_rate") if k in settings)):
            self.lr = self.learning_rate = rate


_CLASSES = subclasses(
    Optimizer,
    "Adadelta Adafactor Adagrad Adam Adamax AdamW Ftrl Lamb Lion LossScaleOptimizer Muon Nadam "
    "RMSprop SGD",
)
_BY_NAME = {name.lower(): optimizer for name, optimizer in _CLASSES.items()}
globals().update(_CLASSES | _BY_NAME)


def get(identifier: Any) -> Any:
    if isinstance(identifier, dict):
        return _BY_NAME.get(identifier["class_name"].lower(), Optimizer)(**identifier["config"])
    if not isinstance(identifier, str):
        return identifier
    if identifier.lower() not in _BY_NAME:
        raise ValueError(f"Unknown optimizer: {identifier!r}")
    return _BY_NAME[identifier.lower()]()


deserialize = get

__getattr__ = fallback(__name__)
