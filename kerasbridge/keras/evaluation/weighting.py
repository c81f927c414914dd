"""From a batch's values, sample weights and mask to one number."""

import numpy as np

from kerasbridge.keras.evaluation.calling import floats, same_rank
from kerasbridge.keras.evaluation.conventions import current
from kerasbridge.keras.tensors import Tensor
from reference_engine.utils.arrays import Array

_MEANS = ("auto", "sum_over_batch_size", "mean")
REDUCTIONS = (*_MEANS, "mean_with_sample_weight", "sum", "none", None)


def optional(given: object) -> Array | None:
    return None if given is None else floats(given)


def mask_of(tensor: object) -> Array | None:
    return optional(getattr(tensor, "_keras_mask", None))


def ratio(above: Array, below: Array) -> Array:
    """The quotient, or zero where nothing was counted."""
    return np.where(below == 0, 0, above) / np.where(below == 0, 1, below)


def aligned(values: Array, weights: Array) -> tuple[Array, Array]:
    """Both in the ranks in which Keras multiplies them."""
    if current().keras3_shapes:
        first, second = same_rank(Tensor(values), Tensor(weights))
        return first.value, second.value
    if weights.ndim == values.ndim + 1 and weights.shape[-1] == 1:
        return values, weights[..., 0]
    return values, weights[..., None] if 0 < weights.ndim == values.ndim - 1 else weights


def masked(weights: Array | None, mask: Array | None) -> Array | None:
    if mask is None or weights is None:
        return weights if mask is None else mask
    return np.multiply(*aligned(mask, weights))


def spread(values: Array, weights: Array | None) -> tuple[Array, Array]:
    """The values and a weight for each, where weights belong to the leading axes."""
    if weights is None:
        return values, np.ones_like(values)
    values, weights = aligned(values, weights)
    weights = weights.reshape(weights.shape + (1,) * (values.ndim - weights.ndim))
    values, weights = np.broadcast_arrays(values, weights)
    return values, weights


def reduced(values: Array, weights: Array | None, mask: Array | None, how: str | None) -> Array:
    """As a `Loss` object reduces its values. A mean leaves out what is masked."""
    if mask is not None and how in _MEANS:
        mask = mask * ratio(np.array(mask.size, mask.dtype), np.sum(mask))
    weights = masked(weights, mask)
    if weights is not None:
        values = np.multiply(*aligned(values, weights))
    if how in ("none", None):
        return values
    if how == "mean_with_sample_weight" and weights is not None:
        return ratio(np.sum(values), np.sum(weights))
    return np.asarray(np.sum(values) if how == "sum" else np.mean(values))


def batch_mean(values: Array, weights: Array | None, mask: Array | None) -> Array:
    """As releases without `Loss` objects average both losses and metrics."""
    if current().divisor == "weights":
        values, weights = spread(values, masked(weights, mask))
        return ratio(np.sum(values * weights), np.sum(weights))
    if mask is not None:
        values = values * mask / np.mean(mask)
    if weights is not None:
        values = np.mean(values, axis=tuple(range(weights.ndim, values.ndim)))
        values = values * weights / np.mean(weights != 0)
    return np.asarray(np.mean(values))
