"""Losses: each gives its mean over the outputs that it is shown, and that mean's gradient."""

import numpy as np

from reference_engine.errors import InputError
from reference_engine.functions.activations import log_softmax, sigmoid, softplus
from reference_engine.utils.arrays import Array


class Loss:
    """Called on an output and its targets, it gives the mean loss and the output's gradient."""

    # The activation that the loss applies by itself, and that a model's output must not get twice.
    built_in: str | None = None

    def __call__(self, output: Array, target: Array) -> tuple[float, Array]:
        raise NotImplementedError

    def accept(self, target: Array, shape: tuple[int, ...]) -> Array:
        """The targets for an output of `shape`. They never broadcast, which would hide mistakes."""
        if target.shape == shape or (*target.shape, 1) == shape:
            return target.reshape(shape)
        raise InputError(f"the targets have shape {target.shape}, but the output {shape}")

    def to_logits(self, probabilities: Array) -> tuple[Array, Array]:
        """Undo `built_in`: the logits, and their slope."""
        raise NotImplementedError


class MeanSquaredError(Loss):
    """The mean, over all elements, of the squared difference from the targets."""

    def __call__(self, output: Array, target: Array) -> tuple[float, Array]:
        error = output - target.astype(output.dtype, copy=False)
        return float(np.square(error).mean()), error * (2 / error.size)


class CrossEntropy(Loss):
    """On logits along the last axis. Targets are class numbers, or a distribution per output."""

    built_in = "softmax"

    def accept(self, target: Array, shape: tuple[int, ...]) -> Array:
        if shape[-1] == 1:
            raise InputError("CrossEntropy needs two classes or more; use BinaryCrossEntropy")
        if target.shape in (shape[:-1], (*shape[:-1], 1)):
            return target.reshape(shape[:-1])
        return super().accept(target, shape)

    def __call__(self, output: Array, target: Array) -> tuple[float, Array]:
        classes = output.shape[-1]
        logs = log_softmax(output.reshape(-1, classes))
        grad = np.exp(logs)
        if target.shape == output.shape:
            wanted = _probabilities(target, output.dtype).reshape(logs.shape)
            total = np.sum(wanted * logs, where=wanted != 0)
            grad *= wanted.sum(axis=1, keepdims=True)
            grad -= wanted
        else:
            chosen = np.arange(len(logs)), _labels(target.ravel(), classes)
            total = logs[chosen].sum()
            grad[chosen] -= 1
        grad *= 1 / len(logs)
        return -float(total) / len(logs), grad.reshape(output.shape)

    def to_logits(self, probabilities: Array) -> tuple[Array, Array]:
        kept = np.maximum(probabilities, 1e-30)
        return np.log(kept), 1 / kept


class BinaryCrossEntropy(Loss):
    """On logits, each by itself. Targets lie between 0 and 1."""

    built_in = "sigmoid"

    def __call__(self, output: Array, target: Array) -> tuple[float, Array]:
        wanted = _probabilities(target, output.dtype)
        loss = float(np.mean(softplus(output) - output * wanted))
        return loss, (sigmoid(output) - wanted) / output.size

    def to_logits(self, probabilities: Array) -> tuple[Array, Array]:
        kept = np.clip(probabilities, 1e-7, 1 - 1e-7)
        return np.log(kept / (1 - kept)), 1 / (kept * (1 - kept))


def _probabilities(target: Array, dtype: np.dtype) -> Array:
    if (wrong := target[(target < 0) | (target > 1)]).size:
        raise InputError(f"targets that are probabilities lie between 0 and 1, unlike {wrong[0]}")
    return target.astype(dtype, copy=False)


def _labels(target: Array, classes: int) -> Array:
    if (wrong := target[~((target >= 0) & (target < classes) & (target % 1 == 0))]).size:
        raise InputError(f"class numbers are whole, from 0 to {classes - 1}, unlike {wrong[0]}")
    return target.astype(np.intp)
