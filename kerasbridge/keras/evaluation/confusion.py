"""The metrics that count right and wrong decisions."""

from typing import Any

import numpy as np

from kerasbridge.keras.evaluation import weighting
from kerasbridge.keras.evaluation.formulas import EPSILON
from kerasbridge.keras.evaluation.metric_classes import COMMON, Metric, accumulate, paired
from kerasbridge.keras.evaluation.weighting import ratio
from kerasbridge.keras.tensors import wrap
from kerasbridge.keras.unsupported import refuse
from reference_engine.functions.activations import sigmoid
from reference_engine.utils.arrays import Array

_CELLS = ("true_positives", "false_positives", "false_negatives", "true_negatives")


class _Counting(Metric):
    """Keeps the confusion matrix, with a leading axis for the thresholds."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for cell in _CELLS:
            setattr(self, cell, self.add_weight(cell))

    def _cells(self) -> list[Array]:
        return [getattr(self, cell).value for cell in _CELLS]

    def _count(self, true: Array, called: Array, weights: Array, by_label: bool = False) -> None:
        axes = tuple(range(1, called.ndim - by_label))
        terms = true * called, (1 - true) * called, true * ~called, (1 - true) * ~called
        for cell, term in zip(_CELLS, terms, strict=True):
            accumulate(getattr(self, cell), np.sum(term * weights, axis=axes))


def _above(scores: Array, thresholds: Any) -> Array:
    return np.less.outer(np.atleast_1d(np.float32(thresholds)), scores)


def _weighted(y_true: Any, y_pred: Any, sample_weight: Any) -> tuple[Array, Array, Array]:
    true, scores = paired(y_true, y_pred)
    if true.shape != scores.shape:
        raise ValueError(f"the targets have shape {true.shape}, but the output {scores.shape}")
    return true, *weighting.spread(scores, weighting.optional(sample_weight))


class _AtThresholds(_Counting):
    defaults = {"thresholds": None, **COMMON}
    top_k = class_id = None

    def _value(self) -> Array:
        raise NotImplementedError

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        true, scores, weights = _weighted(y_true, y_pred, sample_weight)
        default = 0.5
        if self.top_k is not None:
            ranks = np.argsort(np.argsort(-scores, axis=-1, kind="stable"), axis=-1)
            scores, default = np.where(ranks < self.top_k, scores, -np.inf), -1e10
        if self.class_id is not None:
            true, scores, weights = (x[..., self.class_id] for x in (true, scores, weights))
        called = _above(scores, default if self.thresholds is None else self.thresholds)
        self._count(true != 0, called, weights)

    def result(self) -> Any:
        return wrap(np.squeeze(self._value()))


class TruePositives(_AtThresholds):
    def _value(self) -> Array:
        return self.true_positives.value


class FalsePositives(_AtThresholds):
    def _value(self) -> Array:
        return self.false_positives.value


class FalseNegatives(_AtThresholds):
    def _value(self) -> Array:
        return self.false_negatives.value


class TrueNegatives(_AtThresholds):
    def _value(self) -> Array:
        return self.true_negatives.value


class Precision(_AtThresholds):
    defaults = {"thresholds": None, "top_k": None, "class_id": None, **COMMON}

    def _value(self) -> Array:
        hits, alarms, _, _ = self._cells()
        return ratio(hits, hits + alarms)


class Recall(_AtThresholds):
    defaults = Precision.defaults

    def _value(self) -> Array:
        hits, _, misses, _ = self._cells()
        return ratio(hits, hits + misses)


class AUC(_Counting):
    defaults = {
        **{"num_thresholds": 200, "curve": "ROC", "summation_method": "interpolation", **COMMON},
        **{"thresholds": None, "multi_label": False, "num_labels": None, "label_weights": None},
        "from_logits": False,
    }

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        true, scores, weights = _weighted(y_true, y_pred, sample_weight)
        if self.label_weights is not None and not self.multi_label:
            weights = weights * np.float32(self.label_weights)
        inner = self.thresholds
        if inner is None:
            inner = np.linspace(0, 1, self.num_thresholds)[1:-1]
        scores = np.clip(sigmoid(scores) if self.from_logits else scores, 0, 1)
        called = _above(scores, [-EPSILON, *sorted(inner), 1 + EPSILON])
        self._count(true != 0, called, weights, self.multi_label)

    def result(self) -> Any:
        areas = np.sum(self._strips(*map(np.atleast_1d, self._cells())), axis=0)
        weights = self.label_weights if self.multi_label else None
        return wrap(np.float32(np.average(areas, weights=weights)))

    def _strips(self, hits: Array, alarms: Array, misses: Array, passes: Array) -> Array:
        """The area between each threshold and the next."""
        curve, method = self.curve.upper(), self.summation_method.lower()
        recall, called = ratio(hits, hits + misses), hits + alarms
        if curve == "ROC":
            x, y = ratio(alarms, alarms + passes), recall
        elif curve != "PR":
            refuse(f"AUC with the curve {self.curve!r}")
        elif method == "interpolation":
            # Hits are taken to grow in step with the positive calls, which makes a hyperbola.
            gained = -np.diff(hits, axis=0)
            slope = ratio(gained, -np.diff(called, axis=0))
            growth = np.where(called[1:] > 0, ratio(called[:-1], called[1:]), 1)
            integral = gained + (hits[1:] - slope * called[1:]) * np.log(growth)
            return ratio(slope * integral, (hits + misses)[1:])
        else:
            x, y = recall, ratio(hits, called)
        height = {"interpolation": np.mean, "minoring": np.min, "majoring": np.max}[method]
        return -np.diff(x, axis=0) * height([y[:-1], y[1:]], axis=0)  # type: ignore[operator]


class FBetaScore(_Counting):
    defaults = {"average": None, "beta": 1.0, "threshold": None, **COMMON, "name": "fbeta_score"}
    beta = 1.0

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        true, scores, weights = _weighted(y_true, y_pred, sample_weight)
        if self.threshold is None:
            called = (scores == np.max(scores, axis=-1, keepdims=True)) & (np.abs(scores) > 1e-9)
        else:
            called = scores > self.threshold
        self._count(true, called[None], weights, by_label=self.average != "micro")

    def result(self) -> Any:
        hits, alarms, misses, _ = map(np.ravel, self._cells())
        p, r = ratio(hits, hits + alarms), ratio(hits, hits + misses)
        scores = (1 + self.beta**2) * ratio(p * r, self.beta**2 * p + r)
        if self.average == "weighted":
            return wrap(ratio(np.sum(scores * (hits + misses)), np.sum(hits + misses)))
        return wrap(scores if self.average is None else np.mean(scores))


class F1Score(FBetaScore):
    defaults = {"average": None, "threshold": None, **COMMON, "name": "f1_score"}
