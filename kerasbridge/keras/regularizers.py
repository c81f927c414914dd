"""Regularisers, whose penalties `evaluate` adds to the loss."""

from typing import Any

import numpy as np

from kerasbridge.keras import catalogue as _catalogue
from kerasbridge.keras.evaluation import conventions as _conventions
from kerasbridge.keras.evaluation.calling import on_tensors as _on_tensors
from kerasbridge.keras.unsupported import fallback


class Regularizer(_catalogue.Configured):
    def __call__(self, x: Any) -> Any:
        return 0.0


@_on_tensors
def _norms(x: np.ndarray, l1: float, l2: float) -> np.ndarray:
    return l1 * np.sum(np.abs(x)) + l2 * np.sum(np.square(x))


@_on_tensors
def _overlap(x: np.ndarray, factor: float, mode: str) -> np.ndarray:
    vectors = x if mode == "rows" else x.T
    units = vectors / np.sqrt(np.maximum(np.sum(np.square(vectors), 1, keepdims=True), 1e-12))
    count = len(units)
    cosines = np.abs(units @ units.T) * (1 - np.eye(count, dtype=np.float32))
    return factor * np.sum(cosines) / (count * (count - 1))


class L1L2(Regularizer):
    defaults = {"l1": 0.0, "l2": 0.0}

    def __call__(self, x: Any) -> Any:
        return _norms(x, *(float(getattr(self, key, 0) or 0) for key in ("l1", "l2")))


class L1(L1L2):
    defaults = {"l1": 0.01}
    spellings = {"l": "l1"}


class L2(L1L2):
    defaults = {"l2": 0.01}
    spellings = {"l": "l2"}


class l1_l2(L1L2):
    """Its defaults differ between releases, so they are read once the weights have told which."""

    def __init__(self, l1: float | None = None, l2: float | None = None) -> None:
        given = {"l1": l1, "l2": l2}
        vars(self).update({key: value for key, value in given.items() if value is not None})

    def __getattr__(self, name: str) -> Any:
        if name in self.defaults:
            return _conventions.current().l1_l2_default
        return super().__getattr__(name)


class OrthogonalRegularizer(Regularizer):
    defaults = {"factor": 0.01, "mode": "rows"}

    def __call__(self, x: Any) -> Any:
        return _overlap(x, self.factor, self.mode)


_SPELLINGS = {
    L1L2: "L1L2 L1L2Regularizer WeightRegularizer ActivityRegularizer",
    L1: "L1 l1 activity_l1",
    L2: "L2 l2 activity_l2",
    l1_l2: "l1_l2 l1l2 activity_l1l2",
    OrthogonalRegularizer: "OrthogonalRegularizer orthogonal_regularizer",
}
_classes = {name: cls for cls, names in _SPELLINGS.items() for name in names.split()}
globals().update(_classes)
_known = _catalogue.Catalogue("regularizer", _classes)
get, deserialize = _known.get, _known.deserialize


def serialize(regularizer: Any) -> Any:
    if type(regularizer) is l1_l2:  # which is a function in Keras
        regularizer = L1L2(**regularizer.get_config())
    return _known.serialize(regularizer)


__getattr__ = fallback(__name__)
