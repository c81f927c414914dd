"""Preprocessing layers for numbers and categories."""

from typing import Any

import numpy as np

from kerasbridge.reader.lowering.layer import Blocker, CalledLayer
from kerasbridge.reader.lowering.registry import lowers
from reference_engine.ops import Lookup
from reference_engine.tracing import Tensor, apply
from reference_engine.tracing.tables import counting, require_table


def _scale(layer: CalledLayer) -> np.ndarray:
    """Keras 3 puts an array along an image's first axis if its global data format says so. The
    file does not record that format."""
    scale, dims = np.asarray(layer.get("scale")), layer.x.dims
    if scale.ndim != 1 or len(dims) < 4 or len(scale) == 1 or len(scale) != dims[-3]:
        return scale
    if len(scale) != dims[-1]:
        return scale[:, None, None]
    formats = [part.config.get("data_format") for part in layer.context.model.walk()]
    if "channels_first" in formats:
        reason = "its scale fits both the channels and the width, and the file does not say which"
        raise Blocker(reason, layer.spec.name)
    return scale


@lowers("Rescaling", keeps_mask=True)
def rescaling(layer: CalledLayer) -> Tensor:
    y = layer.x * layer.constant(_scale(layer), "factor", trainable=False)
    if np.any(offset := layer.get("offset", 0)):
        y = y + layer.constant(offset, "offset", trainable=False)
    return y


def one_hot(ids: Any, depth: int, axis: int = -1) -> Any:
    return np.moveaxis((ids.astype(int)[..., None] == counting(depth)).astype(float), -1, axis)


def _encode(layer: CalledLayer, ids: Any, depth: int, mode: str) -> Any:
    if layer.get("sparse", False):
        raise Blocker("its output is a sparse tensor")
    if mode == "int":
        return ids
    if mode == "one_hot":
        return one_hot(ids[..., 0] if ids.ndim > 1 and ids.dims[-1] == 1 else ids, depth)
    hot, weights = one_hot(ids, depth), layer.argument("count_weights")
    if mode == "count":
        return (hot if weights is None else hot * weights[..., None]).sum(min(ids.ndim - 1, 1))
    if mode not in ("multi_hot", "binary"):
        raise Blocker(f"its output_mode {mode!r} is unknown")
    return hot.max(min(ids.ndim - 1, 1))


@lowers("CategoryEncoding")
def category_encoding(layer: CalledLayer) -> Any:
    depth = layer.get("num_tokens", None) or layer.get("max_tokens")
    return _encode(layer, layer.input, depth, layer.get("output_mode"))


def _adapted_edges(layer: CalledLayer) -> Any:
    """tf.keras stores a weighted summary of the data, and takes its quantiles on loading."""
    (values, counts), step = layer.weight("summary", 2, None), 1 / layer.get("num_bins")
    if len(values) * step < 1:
        return values[:-1]
    totals = counts.cumsum()
    return np.interp(step + np.arange(0, 1, step), totals / totals[-1], values)[:-1]


@lowers("Discretization")
def discretization(layer: CalledLayer) -> Any:
    layer.ignore("num_bins epsilon")
    adapted = "summary" in layer.spec.weights
    edges = np.array(_adapted_edges(layer) if adapted else layer.get("bin_boundaries"), "float32")
    bins = len(edges) - (layer.x[..., None] < edges).sum(-1)  # so that NaN falls into the last
    return _encode(layer, bins, len(edges) + 1, layer.get("output_mode", "int"))


@lowers("IntegerLookup")
def integer_lookup(layer: CalledLayer) -> Any:
    layer.ignore("vocabulary_dtype vocabulary_size has_input_vocabulary salt")
    layer.ignore("sparse pad_to_max_tokens max_tokens")
    if layer.get("vocabulary", None) is None:
        raise Blocker("its vocabulary was adapted, and is not in the config; pass it as a list")
    mode, spares = layer.get("output_mode"), layer.get("num_oov_indices")
    mask, unknown = layer.get("mask_token", None), layer.get("oov_token", -1)
    if not spares or layer.get("oov_method", "floormod") != "floormod":
        raise Blocker("unknown ids are an error or are hashed, which the engine cannot do")
    require_table(spares)
    given = list(layer.get("vocabulary"))
    specials = ([mask] if mask is not None and mode == "int" else []) + [unknown] * spares
    skipped = len(specials) if given[: len(specials)] == specials else 0
    table, ids = np.array(specials + given[skipped:]), layer.input.astype(int)
    if layer.get("invert", False):
        inside = (ids >= 0) & (ids < len(table))
        return np.where(inside, np.take(layer.tensor(table), np.where(inside, ids, 0), 0), unknown)
    keys, index = table[len(specials) :], len(specials) - spares + ids % spares
    if len(keys):
        found = apply(Lookup(len(keys), weights={"keys": keys}), ids, role="vocabulary")
        index = np.where(found < 0, index, len(specials) + found)
    if mask is not None:
        index = np.where(ids == mask, 0 if mode == "int" else -1, index)
    depth = layer.get("max_tokens", 0) if layer.get("pad_to_max_tokens", False) else len(table)
    if mode != "tf_idf":
        return _encode(layer, index, depth, mode)
    weights = np.array(layer.get("idf_weights"))
    weights = np.pad(weights, (len(table) - len(weights), 0), constant_values=weights.mean())
    return _encode(layer, index, depth, "count") * np.pad(weights, (0, depth - len(table)))
