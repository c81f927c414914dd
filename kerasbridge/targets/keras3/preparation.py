"""Rewrites a graph until each op has a counterpart in Keras 3."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from kerasbridge.targets.keras3 import activations
from kerasbridge.targets.keras3.operations import reshape_form
from kerasbridge.targets.keras3.recurrent import DELAY
from kerasbridge.targets.keras3.windows import padding_name
from kerasbridge.targets.refusal import has_emitter
from reference_engine.ir.graph import Graph, Input, Node
from reference_engine.ir.shapes import BATCH, Free, Shape, factors
from reference_engine.ir.tensor import replace_node
from reference_engine.ops import (
    BatchNorm,
    Conv,
    ConvLSTM,
    Dense,
    Dropout,
    Op,
    Pool,
    PReLU,
    Recurrent,
    Reshape,
    SimpleRNN,
)
from reference_engine.ops.memory import length
from reference_engine.ops.recurrence import loop_inputs
from reference_engine.ops.shape import positions
from reference_engine.ops.windows import pad_space, unpadded
from reference_engine.passes.decompose import decomposed, spelled_activations
from reference_engine.passes.fold import folded
from reference_engine.passes.rewriting import first_of, rewritten
from reference_engine.passes.specialise import specialised
from reference_engine.passes.transposes import without_needless_transposes
from reference_engine.tracing import Tensor, apply


def prepared(graph: Graph, emitted: Collection[type[Op]]) -> Graph:
    """The graph with only ops of the `emitted` types, in forms that Keras has."""

    def stays(node: Node) -> bool:
        return has_emitter(node.op, emitted)

    graph = specialised(graph, [_declared_shape(spec, graph.stateful) for spec in graph.inputs])
    # Each pass sees what the one before has left.
    graph = rewritten(
        decomposed(graph, stays),
        first_of(
            spelled_activations(activations.has_layer, activations.is_fusable),
            _masked_steps_show_start,
        ),
        first_of(_padding_apart, _odd_shapes),
        _reshape_as_gather,
    )
    graph = folded(decomposed(graph, stays))
    # A layer's output must stay, so that its name can be assigned. Convolutions and pools are named
    # by their emitters, so the transposes after them may go.
    windows = {node.layer for node in graph.nodes if hasattr(node.op, "window")}
    named = {y for call in graph.layers if call.name not in windows for y in call.outputs}
    return without_needless_transposes(graph, keep=named)


def _declared_shape(spec: Input, stateful: bool) -> Shape:
    """The sizes that the source fixed. The batch is fixed only for the sake of a state."""
    shape = []
    for dim, size in zip(spec.shape, spec.declared or [None] * len(spec.shape), strict=True):
        if dim == BATCH:
            size = (size or 1) if stateful else None
        shape.append(size if size and isinstance(dim, Free) else dim)
    return tuple(shape)


def _padding_apart(node: Node, *inputs: Tensor) -> Any:
    """Padding for which Keras has no name becomes a step of its own."""
    op: Any = node.op
    if not isinstance(op, Conv | Pool | ConvLSTM) or padding_name(op):
        return None
    if isinstance(op, Pool):
        return op.decompose(inputs[0])
    pads: Any = op.padding
    x = pad_space(inputs[0], ((0, 0), *pads) if isinstance(op, ConvLSTM) else pads)
    return replace_node(replace(op, padding=unpadded(pads)), x, *inputs[1:])


def _masked_steps_show_start(node: Node, *inputs: Tensor) -> Any:
    """Before the first real step, old Keras gives the state it started from, and Keras 3 zeros."""
    op = node.op
    if not isinstance(op, Recurrent) or op.masked_output != "state":
        return None
    op = replace(op, masked_output="previous")
    y, *state = replace_node(op, *inputs)
    _, mask, initial = loop_inputs(*inputs)
    if mask is None or not (initial or op.stateful):
        return y, *state
    if not op.return_sequences:
        return state[0], *state
    start = initial[0] if initial else _of_previous_call(state[0])
    return np.where(op.shown(mask, y.ndim), y, start[:, None]), *state


def _of_previous_call(h: Tensor) -> Tensor:
    """No layer shows the state that it starts from, so a stateful delay line remembers it."""
    rows = h.reshape(h.shape[0], 1, -1)
    n = int(rows.shape[2])
    weights = {
        "kernel": np.eye(n, 2 * n),
        "recurrent_kernel": np.eye(2 * n, k=n),
        "bias": np.zeros((1, 2 * n)),
    }
    linear: Any = "linear"
    delay = SimpleRNN(n, 2 * n, linear, stateful=True, use_bias=False, weights=weights)
    return apply(delay, rows, role=DELAY)[:, n:].reshape(h.shape)


def _odd_shapes(node: Node, *inputs: Tensor) -> Any:
    """Shapes that the engine's layers take and Keras' do not."""
    op = node.op
    if isinstance(op, Dense) and inputs[0].ndim == 1:
        return replace_node(op, inputs[0][None])[0][0]
    if isinstance(op, Dropout) and not op.fits(inputs[0].type):
        return inputs[0]
    if isinstance(op, BatchNorm) and len(op.axes) > 1:
        return op.decompose(inputs[0])
    if isinstance(op, PReLU):
        (x,) = inputs
        axes = zip(op.shape, x.dims[1:], strict=False)
        if len(op.shape) != x.ndim - 1 or any(size not in (1, dim) for size, dim in axes):
            return op.decompose(x)
    return None


def _reshape_as_gather(node: Node, *inputs: Tensor) -> Any:
    """A saved reshape has at most one free size. With more, the rows are picked by their places."""
    op = node.op
    if not isinstance(op, Reshape):
        return None
    x, like = inputs[0], inputs[-1]
    (result,) = op.infer(*(x.builder.types[value.name] for value in inputs))
    if reshape_form(op, x.builder.types[x.name], result):
        return None
    rank = 1 + max(axis for axis, dim in enumerate(result.shape) if isinstance(dim, Free))
    copied, ranges = iter(op.axes), []
    for size, dim in list(zip(op.shape, result.shape, strict=True))[:rank]:
        axis = next(copied) if size is None else None
        if isinstance(dim, int):
            ranges.append(np.arange(dim))
        elif axis is not None:
            ranges.append(positions(like, axis))
        elif (rest := _left_over(op, x, like, result.shape)) is not None:
            ranges.append(rest)
        else:
            return None
    places: Any = ranges[0]
    for steps in ranges[1:]:
        count = length(steps, 0) if isinstance(steps, Tensor) else len(steps)
        places = places[..., None] * count + steps
    return np.take(x.reshape(-1, *result.shape[rank:]), places, 0)


def _left_over(op: Reshape, x: Tensor, like: Tensor, shape: Shape) -> Any:
    """The positions along a reshape's -1, if whole axes of `x` make up the other free sizes."""

    def free(dims: Any) -> Counter[Any]:
        return Counter(dim for dim in factors(dims) if isinstance(dim, Free))

    axes = [axis for axis in op.axes if isinstance(like.dims[axis], Free)]
    if like is not x:
        copied = [like.dims[axis] for axis in axes]
        axes = [axis for axis, dim in enumerate(x.dims) if free([dim]) & free(copied)]
        if Counter(factors(x.dims[axis] for axis in axes)) != Counter(factors(copied)):
            return None
    rest = x[tuple(0 if axis in axes else slice(None) for axis in range(x.ndim))]
    return positions(rest.reshape(-1, np.prod([n for n in shape if isinstance(n, int)])), 0)
