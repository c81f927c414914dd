"""Rules for `rewrites.rewritten` that spell an op out in simpler ones."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kerasbridge.exporters.rewrites import instead
from kerasbridge.tracing import Tensor, apply
from reference_engine.activations import Activation
from reference_engine.graph import Node
from reference_engine.ops import Recurrent
from reference_engine.ops.elementwise import Activate, PReLU
from reference_engine.ops.linear import Attention, Einsum
from reference_engine.ops.resize import Resize
from reference_engine.ops.shape import Pad, Positions
from reference_engine.ops.windows import ConvTranspose, Pads, Pool


def positions(x: Tensor, axis: int) -> Any:
    return apply(Positions(axis), x)


def length(x: Tensor, axis: int) -> Any:
    """The size of an axis, which may be empty, as a value of the graph."""
    return np.concatenate([[0], positions(x, axis) + 1]).max()


def pad_space(x: Any, pads: Pads, value: float = 0) -> Any:
    """Pad the axes between the batch and the channels."""
    return np.pad(x, ((0, 0), *pads, (0, 0)), constant_values=value)


def unpadded(pads: Pads) -> Pads:
    return ((0, 0),) * len(pads)


def recurrent_operands(inputs: Sequence[Any]) -> tuple[Any, Any, Sequence[Any]]:
    """The sequence, the mask or None, and the initial state, which may be empty."""
    return inputs[0], inputs[1] if inputs[1:] else None, inputs[2:]


def shown(op: Recurrent, mask: Any) -> Any:
    """`Recurrent.shown` for a traced mask, ready to broadcast against the output."""
    if not op.return_sequences:
        mask = mask[:, 0 if op.reverse else -1] if op.masked_output == "zero" else mask.any(1)
    elif op.masked_output != "zero":
        order = np.s_[:, :: -1 if op.reverse else 1]
        mask = (mask.astype(float)[order].cumsum(1) > 0)[order]
    return np.expand_dims(mask, tuple(range(mask.ndim, mask.ndim + op.weights["kernel"].ndim - 1)))


def masked_steps_show_state(node: Node, *inputs: Any) -> Any:
    """Leaves `masked_output="state"` as the only mode, and zeroes the output where others do."""
    op = node.op
    if not isinstance(op, Recurrent) or op.masked_output == "state":
        return None
    y, *state = instead(replace(op, masked_output="state"), *inputs)
    _, mask, initial = recurrent_operands(inputs)
    if mask is not None and (op.masked_output == "zero" or initial or op.stateful):
        return np.where(shown(op, mask), y, 0), *state
    return y, *state


def attention_as_products(node: Node, *inputs: Any) -> Any:
    if not isinstance(node.op, Attention):
        return None
    query, key, value = inputs[:3]
    mask: Any = inputs[3] if inputs[3:] else None
    if node.op.causal:
        earlier = positions(query, 2)[:, None] >= positions(key, 2)
        mask = earlier if mask is None else mask & earlier
    scores: Any = query @ key.swapaxes(2, 3)
    scores = scores if mask is None else np.where(mask, scores, -1e9)
    weights = apply(Activate(Activation("softmax")), scores)
    return weights @ value, weights


def einsum_without_broadcasting(node: Node, *inputs: Tensor) -> Any:
    """Drops an axis of size 1 that meets a longer one, since other einsums do not stretch it."""
    if not isinstance(node.op, Einsum):
        return None
    *terms, result = node.op.terms
    sizes = [dict(zip(term, x.dims, strict=True)) for term, x in zip(terms, inputs, strict=True)]
    operands = list(inputs)
    for side, term in enumerate(terms):
        stretched = [c for c in term if sizes[side][c] == 1 != sizes[1 - side].get(c, 1)]
        operands[side] = operands[side].squeeze(tuple(map(term.index, stretched)))
        terms[side] = "".join(c for c in term if c not in stretched)
    return instead(Einsum(f"{','.join(terms)}->{result}"), *operands)


def padding_as_gather(node: Node, *inputs: Tensor) -> Any:
    """Leaves `constant` as the only mode. The others may be wider than the axis, as in NumPy."""
    op = node.op
    if not isinstance(op, Pad) or op.mode == "constant":
        return None
    y: Any = inputs[0]
    for axis, widths in enumerate(op.widths):
        if not any(widths):
            continue
        if isinstance(size := y.dims[axis], int):
            y = np.take(y, np.pad(np.arange(size), widths, op.mode), axis)
        else:
            places = positions(np.pad(positions(y, axis), widths), 0) - widths[0]  # type: ignore[arg-type]
            y = np.take(y, _folded(places, length(y, axis), op.mode), axis)
    return y


def _folded(places: Any, size: Any, mode: str) -> Any:
    """The places inside an axis whose values the padding shows at `places`."""
    if mode == "edge":
        return np.clip(places, 0, size - 1)
    if mode == "wrap":
        return places % size
    mirror = 2 * size - (1 if mode == "symmetric" else 2)
    places = places % np.maximum(mirror + int(mode == "symmetric"), 1)
    return np.minimum(places, mirror - places)


def resize_as_product(node: Node, *inputs: Tensor) -> Any:
    op = node.op
    if not isinstance(op, Resize):
        return None
    (x,) = inputs
    if isinstance(size := x.dims[op.axis], int):
        matrix = op.matrix(size)
    else:
        samples, before = positions(x, op.axis), length(x, op.axis)
        single = _to_single if op.dtype == "float64" else np.positive
        if op.relative:
            targets, after = positions(samples.repeat(op.size), 0), before * op.size
        else:
            targets, after = np.arange(op.size), op.size
        matrix = op.mixing(samples, targets, before, after, single)
    term = "abcdefghijklmnop"[: x.ndim]
    letter = term[op.axis]
    return np.einsum(f"{term},{letter}z->{term.replace(letter, 'z')}", x, matrix)


def _to_single(x: Any) -> Any:
    """A float64 rounded to float32's 24 bits, by Veltkamp's splitting."""
    scaled = x * float(2**29 + 1)
    return scaled - (scaled - x)


def transposed_convolution_only_crops(node: Node, *inputs: Tensor) -> Any:
    """Zeros around the input give the positions that only the bias reaches."""
    op = node.op
    if not isinstance(op, ConvTranspose) or np.min(op.crop) >= 0:
        return None
    strides = np.array(op.strides)[:, None]
    added = -(np.minimum(op.crop, 0) // strides)
    crop = tuple(map(tuple, (op.crop + added * strides).tolist()))
    return instead(replace(op, crop=crop), pad_space(inputs[0], added.tolist()))


def prelu(op: PReLU, x: Any) -> Any:
    return np.maximum(x, 0) + op.weights["alpha"] * np.minimum(x, 0)


def pool_after_padding(op: Pool, x: Tensor) -> Any:
    """A pool with explicit padding, as one without."""
    pads = op.window.pads(x.dims[1:-1])
    plain = replace(op, padding=unpadded(pads))
    if op.function == "max":
        return instead(plain, pad_space(x, pads, -math.inf))
    shares = apply(plain, pad_space(np.ones_like(x[..., :1]), pads))
    return instead(plain, pad_space(x, pads))[0] / shares
