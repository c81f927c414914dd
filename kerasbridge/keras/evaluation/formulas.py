"""The loss and metric functions. Most give one value for each vector along the last axis."""

import math
from typing import Any

import numpy as np

from kerasbridge.errors import NotSupportedError
from kerasbridge.keras.evaluation.calling import Logits, scoring
from kerasbridge.keras.evaluation.conventions import current
from kerasbridge.keras.tensors import Tensor
from reference_engine.functions.activations import log_softmax, sigmoid, softmax, softplus
from reference_engine.utils.arrays import Array

EPSILON = 1e-7


@scoring
def mean_squared_error(y_true: Array, y_pred: Array) -> Array:
    return np.mean(np.square(y_pred - y_true), axis=-1)


@scoring
def mean_absolute_error(y_true: Array, y_pred: Array) -> Array:
    return np.mean(np.abs(y_pred - y_true), axis=-1)


@scoring
def mean_absolute_percentage_error(y_true: Array, y_pred: Array) -> Array:
    return 100 * np.mean(np.abs(y_true - y_pred) / np.maximum(np.abs(y_true), EPSILON), axis=-1)


@scoring
def mean_squared_logarithmic_error(y_true: Array, y_pred: Array) -> Array:
    true, predicted = (np.log(np.maximum(y, EPSILON) + 1) for y in (y_true, y_pred))
    return np.mean(np.square(predicted - true), axis=-1)


@scoring
def huber(y_true: Array, y_pred: Array, delta: float = 1.0) -> Array:
    error = np.abs(y_pred - y_true)
    losses = np.where(error <= delta, np.square(error) / 2, delta * (error - delta / 2))
    return np.mean(losses, axis=-1) if current().huber_averages else losses


@scoring
def log_cosh(y_true: Array, y_pred: Array) -> Array:
    error = y_pred - y_true
    return np.mean(error + softplus(-2 * error) - math.log(2), axis=-1)


@scoring
def poisson(y_true: Array, y_pred: Array) -> Array:
    return np.mean(y_pred - y_true * np.log(y_pred + EPSILON), axis=-1)


@scoring
def kl_divergence(y_true: Array, y_pred: Array) -> Array:
    true, predicted = np.clip(y_true, EPSILON, 1), np.clip(y_pred, EPSILON, 1)
    return np.sum(true * np.log(true / predicted), axis=-1)


def _cosine(y_true: Array, y_pred: Array, axis: int) -> Array:
    true, predicted = (
        y / np.sqrt(np.maximum(np.sum(np.square(y), axis=axis, keepdims=True), 1e-12))
        for y in (y_true, y_pred)
    )
    return (np.mean if current().cosine_averages else np.sum)(true * predicted, axis=axis)


@scoring
def cosine_loss(y_true: Array, y_pred: Array, axis: int = -1) -> Array:
    return current().cosine_loss_sign * _cosine(y_true, y_pred, axis)


@scoring
def cosine_proximity(y_true: Array, y_pred: Array, axis: int = -1) -> Array:
    return current().cosine_metric_sign * _cosine(y_true, y_pred, axis)


@scoring
def dice(y_true: Array, y_pred: Array, axis: Any = None) -> Array:
    axis = tuple(axis) if isinstance(axis, list) else axis
    both = np.sum(y_true * y_pred, axis=axis)
    return 1 - 2 * both / (np.sum(y_true + y_pred, axis=axis) + EPSILON)


def _margins(y_true: Array, y_pred: Array) -> Array:
    if current().hinge_converts_labels:
        y_true = np.where(np.all((y_true == 0) | (y_true == 1)), 2 * y_true - 1, y_true)
    return np.maximum(1 - y_true * y_pred, 0)


@scoring
def hinge(y_true: Array, y_pred: Array) -> Array:
    return np.mean(_margins(y_true, y_pred), axis=-1)


@scoring
def squared_hinge(y_true: Array, y_pred: Array) -> Array:
    return np.mean(np.square(_margins(y_true, y_pred)), axis=-1)


@scoring
def categorical_hinge(y_true: Array, y_pred: Array) -> Array:
    rival = np.max((1 - y_true) * y_pred, axis=-1)
    return np.maximum(rival - np.sum(y_true * y_pred, axis=-1) + 1, 0)


# Cross-entropies


def _as_logits(output: Array, stated: bool, found: Logits | None, activation: str) -> Array | None:
    """The logits to compute from, or None if it is to be the clipped probabilities."""
    use = current().logits
    if found and use != "none":
        if found.tagged and use != "op":
            return found.values
        if found.activation == activation and (use == "always" or not stated):
            return found.values
    return output if stated else None


def _clipped(probabilities: Array) -> Array:
    return np.clip(probabilities, EPSILON, 1 - EPSILON)


def _smoothed(y_true: Array, smoothing: float, classes: int) -> Array:
    return y_true * (1 - smoothing) + smoothing / classes if smoothing else y_true


def _check_shapes(y_true: Array, y_pred: Array) -> None:
    if not Tensor(y_true).shape.is_compatible_with(Tensor(y_pred).shape):
        raise ValueError(f"the targets have shape {y_true.shape}, but the output {y_pred.shape}")


@scoring
def binary_entropies(
    target: Array, output: Array, from_logits: bool = False, *, logits: Logits | None = None
) -> Array:
    if (raw := _as_logits(output, from_logits, logits, "sigmoid")) is not None:
        return softplus(raw) - raw * target
    output, epsilon = _clipped(output), current().binary_epsilon
    rest = (1 + epsilon) - output if current().constants_folded else 1 - output + epsilon
    return -target * np.log(output + epsilon) - (1 - target) * np.log(rest)


_binary_entropies = binary_entropies.__wrapped__  # type: ignore[attr-defined]


@scoring
def binary_crossentropy(
    y_true: Array,
    y_pred: Array,
    from_logits: bool = False,
    label_smoothing: float = 0.0,
    axis: int = -1,
    *,
    logits: Logits | None = None,
) -> Array:
    y_true = _smoothed(y_true, label_smoothing, 2)
    return np.mean(_binary_entropies(y_true, y_pred, from_logits, logits=logits), axis=axis)


@scoring
def binary_focal_crossentropy(
    y_true: Array,
    y_pred: Array,
    apply_class_balancing: bool = False,
    alpha: float = 0.25,
    gamma: float = 2.0,
    from_logits: bool = False,
    label_smoothing: float = 0.0,
    axis: int = -1,
    *,
    logits: Logits | None = None,
) -> Array:
    y_true = _smoothed(y_true, label_smoothing, 2)
    chance = sigmoid(y_pred) if from_logits else y_pred
    if from_logits and current().keras3_shapes:
        logits = None  # Keras 3 applies its own sigmoid first
    focus = (1 - y_true * chance - (1 - y_true) * (1 - chance)) ** gamma
    if apply_class_balancing:
        focus = focus * (y_true * alpha + (1 - y_true) * (1 - alpha))
    return np.mean(focus * _binary_entropies(y_true, y_pred, from_logits, logits=logits), axis=axis)


def _normalised(probabilities: Array, axis: int) -> Array:
    return _clipped(probabilities / np.sum(probabilities, axis=axis, keepdims=True))


@scoring
def categorical_crossentropy(
    y_true: Array,
    y_pred: Array,
    from_logits: bool = False,
    label_smoothing: float = 0.0,
    axis: int = -1,
    *,
    logits: Logits | None = None,
) -> Array:
    _check_shapes(y_true, y_pred)
    raw = _as_logits(y_pred, from_logits, logits, "softmax")
    logs = np.log(_normalised(y_pred, axis)) if raw is None else log_softmax(raw, axis)
    return -np.sum(_smoothed(y_true, label_smoothing, y_pred.shape[axis]) * logs, axis=axis)


@scoring
def categorical_focal_crossentropy(
    y_true: Array,
    y_pred: Array,
    alpha: Any = 0.25,
    gamma: float = 2.0,
    from_logits: bool = False,
    label_smoothing: float = 0.0,
    axis: int = -1,
) -> Array:
    y_true = _smoothed(y_true, label_smoothing, y_pred.shape[axis])
    chance = _normalised(softmax(y_pred, axis) if from_logits else y_pred, axis)
    return -np.sum(np.float32(alpha) * (1 - chance) ** gamma * y_true * np.log(chance), axis=axis)


def _class_numbers(y_true: Array, y_pred: Array) -> Array:
    if y_true.size != math.prod(y_pred.shape[:-1]):
        raise ValueError(
            f"targets of shape {y_true.shape} are not one class number for each vector of an "
            f"output of shape {y_pred.shape}"
        )
    return y_true.reshape(y_pred.shape[:-1]).astype(np.int64)


def _chosen(scores: Array, classes: Array) -> Array:
    if (wrong := classes[(classes < 0) | (classes >= scores.shape[-1])]).size:
        raise ValueError(f"class numbers lie from 0 to {scores.shape[-1] - 1}, unlike {wrong[0]}")
    return np.take_along_axis(scores, classes[..., None], -1)[..., 0]


@scoring
def sparse_categorical_crossentropy(
    y_true: Array,
    y_pred: Array,
    from_logits: bool = False,
    *positional: Any,
    ignore_class: int | None = None,
    axis: int = -1,
    label_smoothing: float = 0.0,
    logits: Logits | None = None,
) -> Any:
    if positional:
        raise NotSupportedError("Releases order `axis` and `ignore_class` differently: name them.")
    raw = _as_logits(y_pred, from_logits, logits, "softmax")
    logs = log_softmax(np.moveaxis(np.log(_clipped(y_pred)) if raw is None else raw, axis, -1))
    classes = _class_numbers(y_true, logs)
    kept = classes != ignore_class
    losses = -_chosen(logs, classes * kept)
    if label_smoothing:
        spread = np.mean(logs, -1) if from_logits else np.log(_normalised(y_pred, axis)).mean(axis)
        losses = (1 - label_smoothing) * losses - label_smoothing * spread
    return losses if ignore_class is None else Tensor(losses * kept, Tensor(kept))


# Accuracies


def _share(matches: Array) -> Array:
    return matches.astype(np.float32)


@scoring
def accuracy(y_true: Array, y_pred: Array) -> Array:
    return _share(y_true == y_pred)


@scoring
def binary_accuracy(y_true: Array, y_pred: Array, threshold: float = 0.5) -> Array:
    conventions = current()
    called = np.round(y_pred) if conventions.binary_accuracy_rounds else y_pred > threshold
    matches = _share(y_true == called)
    return matches if conventions.binary_accuracy_per_label else np.mean(matches, axis=-1)


@scoring
def categorical_accuracy(y_true: Array, y_pred: Array) -> Array:
    return _share(np.argmax(y_true, axis=-1) == np.argmax(y_pred, axis=-1))


@scoring
def sparse_categorical_accuracy(y_true: Array, y_pred: Array) -> Array:
    return _share(_class_numbers(y_true, y_pred) == np.argmax(y_pred, axis=-1))


def _in_top(classes: Array, y_pred: Array, k: int) -> Array:
    matches = _share(np.sum(y_pred > _chosen(y_pred, classes)[..., None], axis=-1) < k)
    return np.asarray(np.mean(matches)) if current().top_k_is_scalar else matches


@scoring
def top_k_categorical_accuracy(y_true: Array, y_pred: Array, k: int = 5) -> Array:
    return _in_top(np.argmax(y_true, axis=-1), y_pred, k)


@scoring
def sparse_top_k_categorical_accuracy(y_true: Array, y_pred: Array, k: int = 5) -> Array:
    return _in_top(_class_numbers(y_true, y_pred), y_pred, k)


# Keras 1's scores of a whole batch


def _count(chances: Array) -> Array:
    return np.sum(np.round(np.clip(chances, 0, 1)))


@scoring
def precision(y_true: Array, y_pred: Array) -> Array:
    return _count(y_true * y_pred) / (_count(y_pred) + EPSILON)


@scoring
def recall(y_true: Array, y_pred: Array) -> Array:
    return _count(y_true * y_pred) / (_count(y_true) + EPSILON)


@scoring
def fbeta_score(y_true: Array, y_pred: Array, beta: float = 1) -> Array:
    p, r = precision(y_true, y_pred).value, recall(y_true, y_pred).value
    return (1 + beta**2) * p * r / (beta**2 * p + r + EPSILON)


@scoring
def fmeasure(y_true: Array, y_pred: Array) -> Array:
    return fbeta_score(y_true, y_pred)


@scoring
def matthews_correlation(y_true: Array, y_pred: Array) -> Array:
    true, predicted = (np.round(np.clip(y, 0, 1)) for y in (y_true, y_pred))
    size, actual, called = true.size, np.sum(true), np.sum(predicted)
    spread = np.sqrt(actual * called * (size - actual) * (size - called))
    return (size * np.sum(true * predicted) - actual * called) / (spread + EPSILON)


# By each of their names, the functions that serve as both losses and metrics.
_SPELLINGS = {
    mean_squared_error: "mse MSE",
    mean_absolute_error: "mae MAE",
    mean_absolute_percentage_error: "mape MAPE",
    mean_squared_logarithmic_error: "msle MSLE",
    huber: "huber_loss",
    log_cosh: "logcosh",
    poisson: "",
    kl_divergence: "kld KLD kullback_leibler_divergence",
    hinge: "",
    squared_hinge: "",
    categorical_hinge: "",
    binary_crossentropy: "bce BCE",
    binary_focal_crossentropy: "",
    categorical_crossentropy: "",
    categorical_focal_crossentropy: "",
    sparse_categorical_crossentropy: "",
}
SHARED = {name: f for f, names in _SPELLINGS.items() for name in (f.__name__, *names.split())}
COSINE_NAMES = ("cosine", "cosine_proximity", "cosine_similarity")


def settings_of(function: Any) -> dict[str, Any]:
    """A function's own settings with their defaults, which its class takes too."""
    formula = function.__wrapped__
    names = formula.__code__.co_varnames[2 : formula.__code__.co_argcount]
    found = dict(zip(names, formula.__defaults__ or (), strict=True))
    return found | {k: v for k, v in (formula.__kwdefaults__ or {}).items() if k != "logits"}
