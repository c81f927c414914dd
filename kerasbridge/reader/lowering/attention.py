"""Attention layers."""

import math
from functools import reduce
from typing import Any

import numpy as np

from kerasbridge.reader.lowering.activations import masked_softmax
from kerasbridge.reader.lowering.core import bias_of, project
from kerasbridge.reader.lowering.inputs import saved_lengths
from kerasbridge.reader.lowering.layer import Blocker, CalledLayer
from kerasbridge.reader.lowering.registry import lowers
from reference_engine.functions.activations import LINEAR, SIGMOID, Activation
from reference_engine.ops.linear import Attention
from reference_engine.tracing import Tensor, apply_all
from reference_engine.tracing.arithmetic import where
from reference_engine.tracing.axes import normalize_axis_tuple
from reference_engine.tracing.movement import lags
from reference_engine.utils.trees import leaves


def _all_of(masks: list[Any]) -> Any:
    masks = [mask for mask in masks if mask is not None]
    return reduce(np.logical_and, masks) if masks else None


def _attend(q: Any, k: Any, v: Any, mask: Any, causal: bool, zero_masked: bool) -> list[Any]:
    """The output and the weights, from (batch, heads, steps, width) values."""
    mask = None if mask is None else np.expand_dims(mask, tuple(range(4 - mask.ndim)))
    y, weights = apply_all(Attention(causal), q, k, v, mask)
    if mask is None or not zero_masked:
        return [y, weights]
    # Masked weights are zero already, except where a query may look nowhere.
    earlier = lags(q.builder, q.shape[2], k.shape[2]) >= 0 if causal else None
    somewhere = _all_of([mask, earlier]).any(-1, keepdims=True)
    return [np.where(somewhere, y, 0), np.where(somewhere, weights, 0)]


@lowers("Attention AdditiveAttention")
def single_head(layer: CalledLayer) -> Any:
    layer.require_deterministic("dropout")
    inputs, scaled = layer.inputs, layer.get("use_scale")
    if len(inputs) not in (2, 3):
        raise Blocker(f"it takes a query, a value and a key, but is given {len(inputs)} inputs")
    query, value, key = (x.astype(float) for x in [*inputs, inputs[1]][:3])
    given = [
        m if m is None else layer.tensor(m).astype(bool) for m in leaves(layer.argument("mask"))
    ]
    query_mask, value_mask = given[:2] if len(given) > 1 else [x.mask for x in inputs[:2]]
    if query.ndim == 2:
        layer.note("its inputs have no time axis, so it attends across the rows of a batch")
    causal = bool(layer.get("causal", False) or layer.argument("use_causal_mask"))
    mask = None if value_mask is None else value_mask[..., None, :]
    mode = "additive" if layer.kind == "AdditiveAttention" else layer.get("score_mode", "dot")
    scale: Any = 1
    if scaled:
        scale = layer.constant(layer.weight("scale", *[None] * (mode == "additive")), "scale")
    zero_masked = layer.rules.attention_zeroes_masked
    if mode == "dot" and query.ndim == 3:
        operands = [query * scale if scaled else query, key, value, mask]
        q, k, v, mask = (None if x is None else x[:, None] for x in operands)
        y, weights = (x[:, 0] for x in _attend(q, k, v, mask, causal, zero_masked))
    else:
        if causal:
            mask = _all_of([mask, lags(query.builder, query.shape[-2], key.shape[-2]) >= 0])
        weights = masked_softmax(_scores(layer, mode, query, key, scale), mask, -1, zero_masked)
        y = weights @ value
    if query_mask is not None:
        y = where(query_mask[..., None], y, 0)
    travelling = inputs[0].mask
    given_passes_on = query_mask is not travelling and layer.rules.explicit_mask_passes_on
    y = y.with_mask(query_mask if given_passes_on else travelling)
    return [y, weights] if layer.argument("return_attention_scores") else y


def _scores(layer: CalledLayer, mode: str, query: Any, key: Any, scale: Any) -> Any:
    if mode == "dot":
        return query @ key.swapaxes(-1, -2) * scale
    pairs = query[..., None, :] + key[..., None, :, :]
    if mode == "additive":
        return (scale * np.tanh(pairs)).sum(-1)
    if mode != "concat":
        raise Blocker(f"its score_mode {mode!r} is unknown")
    return layer.weight("concat_score_weight") * np.tanh(scale * pairs).sum(-1)


def _heads(
    layer: CalledLayer,
    x: Tensor,
    part: str,
    heads: int,
    width: int,
    activation: Activation = LINEAR,
) -> Tensor:
    """One projection, as (..., heads, width)."""
    if width == 1 < heads and layer.get("use_bias", True):
        lengths = saved_lengths(x.dims[1], layer.context.model)
        if heads in lengths and layer.rules.attention_bias_may_take_wrong_axis:
            raise Blocker(
                "it has as many heads of width 1 as steps, where Keras 3.10 to 3.15 add the bias "
                "along the steps on TensorFlow and along the heads on other backends"
            )
    kernel = layer.weight(f"{part}_dense/kernel", None, heads, width)
    bias = bias_of(layer, heads, width, name=f"{part}_dense/bias")
    y = project(layer, x.astype(float), kernel, bias, activation, part)
    return y.reshape(*y.shape[:-1], heads, width)


@lowers("MultiHeadAttention GroupedQueryAttention")
def multi_head(layer: CalledLayer) -> Any:
    layer.ignore("query_shape key_shape value_shape output_shape flash_attention")
    layer.ignore("softmax_robust_masking")
    layer.require_deterministic("dropout")
    named = [layer.argument(name) for name in ("query", "value", "key")]
    operands = [layer.tensor(x) for x in leaves([layer.args, named]) if x is not None]
    query, value, key = [*operands, operands[1]][:3]
    if grouped := layer.kind == "GroupedQueryAttention":
        heads, key_heads = layer.get("num_query_heads"), layer.get("num_key_value_heads")
        width = value_width = layer.get("head_dim")
    else:
        heads = key_heads = layer.get("num_heads")
        width = layer.get("key_dim")
        value_width = layer.get("value_dim", width)
    q = _heads(layer, query, "query", heads, width) * (1 / math.sqrt(width))
    k = _heads(layer, key, "key", key_heads, width).repeat(heads // key_heads, -2)
    v = _heads(layer, value, "value", key_heads, value_width).repeat(heads // key_heads, -2)

    mask = _multi_head_mask(layer, query, value, key if len(operands) > 2 else None)
    causal, scores = (
        bool(layer.argument("use_causal_mask")),
        layer.argument("return_attention_scores"),
    )
    # Keras' fused kernel, which it avoids for dropout and for scores, zeroes nothing.
    zero_masked = layer.rules.softmax_zeroes_masked and (layer.get("dropout", 0) or scores)
    axes = normalize_axis_tuple(layer.get("attention_axes", range(1, query.ndim - 1)), query.ndim)
    if query.ndim == 3 and axes == (1,):
        mask = mask[:, None] if mask is not None and mask.ndim == 3 else mask
        q, k, v = (x.swapaxes(1, 2) for x in (q, k, v))
        y, weights = _attend(q, k, v, mask, causal, zero_masked)
        y = y.swapaxes(1, 2)
    else:
        mask = _all_of(
            [mask, lags(q.builder, q.shape[1], k.shape[1])[None] >= 0 if causal else None]
        )
        y, weights = _attend_over(axes, q, k, v, mask, layer.rules.softmax_zeroes_masked)
    if layer.get("use_gate", False):
        y = y * _heads(layer, query, "gate", heads, value_width, SIGMOID)

    shape = layer.spec.weights["output_dense/kernel"].shape[2:]
    kernel = layer.weight("output_dense/kernel", heads, value_width, *shape)
    bias = bias_of(layer, *shape, name="output_dense/bias")
    y = y.reshape(*y.shape[:-2], heads * value_width)
    y = project(layer, y, kernel.reshape(heads * value_width, -1), bias, role="output")
    y = y.reshape(*y.shape[:-1], *shape)
    y = y.with_mask(query.mask if layer.rules.attention_takes_masks else None)
    if layer.rules.attention_consumes_masks and not grouped:
        query.mask = value.mask = key.mask = None
    return [y, weights] if scores else y


def _multi_head_mask(layer: CalledLayer, query: Tensor, value: Tensor, key: Tensor | None) -> Any:
    """Where each query may look, apart from causality: (batch, queries, keys) or broader."""
    explicit = layer.argument("attention_mask")
    masks: list[Any] = [None if explicit is None else layer.tensor(explicit).astype(bool)]
    if layer.rules.attention_takes_masks:
        asking = layer.mask_of(query, "query_mask")
        if layer.rules.attention_consumes_masks and layer.kind == "MultiHeadAttention":
            asking = query.mask
        masks.append(None if asking is None else asking[..., None])
        keyed = layer.mask_of(value.with_mask(None) if key is None else key, "key_mask")
        for mask in (layer.mask_of(value, "value_mask"), keyed):
            masks.append(None if mask is None else mask[..., None, :])
    if window := layer.get("sliding_window", None):
        masks.append(np.abs(lags(query.builder, query.shape[1], value.shape[1]))[None] < window)
    return _all_of(masks)


def _attend_over(axes: tuple[int, ...], q: Any, k: Any, v: Any, mask: Any, zero: bool) -> list[Any]:
    """Attention over several axes, or with other axes beside the batch."""
    target = "abcdefg"[: q.ndim - 1]
    source = "".join(c.upper() if axis in axes else c for axis, c in enumerate(target))
    batch = "".join(c for c in source if c.islower())
    asked = "".join(target[axis] for axis in axes)
    paired = batch + asked + asked.upper()
    scores = np.einsum(f"{target}w,{source}w->{paired}", q, k)
    while mask is not None and mask.ndim < scores.ndim:
        mask = np.expand_dims(mask, max(-2 * len(axes) - 1, -mask.ndim - 1))
    weights = masked_softmax(scores, mask, list(range(-len(axes), 0)), zero)
    return [np.einsum(f"{paired},{source}w->{target}w", weights, v), weights]
