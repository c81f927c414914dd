"""State as further inputs and outputs, since an ONNX model keeps nothing between calls.

Every state starts as zeros. This mirrors `reference_engine.carriers` in traced form.
"""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from kerasbridge.errors import ConversionError
from kerasbridge.exporters.decompositions import (
    length,
    masked_steps_show_state,
    positions,
    recurrent_operands,
)
from kerasbridge.exporters.onnx.simplify import Skip
from kerasbridge.exporters.rewrites import Rewriter, instead, rewritten
from kerasbridge.tracing import Tensor, apply
from reference_engine import carriers
from reference_engine.errors import StreamError
from reference_engine.graph import Graph, Input, Node
from reference_engine.ops import Recurrent
from reference_engine.shapes import Kind, Shape, free, with_dim
from reference_engine.streaming import Streamer


class _Memory(Rewriter):
    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.after: dict[str, Tensor] = {}  # the next value of each state, in the inputs' order
        self.uneven = False  # whether steps are skipped, so that a later chunk may be empty

    def read(self, part: str, shape: Shape = (1,), kind: Kind = "float") -> Any:
        """A new state of the current node. Flags travel as floats, like most other state."""
        stored: Kind = "float" if kind == "bool" else kind
        state = self.add_input(Input(f"{self.builder.prefix}/{part}", shape, stored))
        self.after[state.name] = state
        return state

    def write(self, state: Tensor, value: Any) -> None:
        self.after[state.name] = value.astype(state.dtype)

    def cell_state(self, op: Recurrent, x: Tensor) -> list[Any]:
        return [self.read(name, op.state_shape(x.dims)) for name in op.state_names]

    def with_state(self) -> Graph:
        return self.finish(list(self.after.values()))


def carried(graph: Graph) -> Graph:
    """The graph with the state of its stateful layers, which Keras carries from call to call."""
    # By op, since the calls of a shared layer share a state. A given initial state overrides it.
    stateful = {
        n.name for n in graph.nodes if getattr(n.op, "stateful", False) and not n.inputs[2:]
    }
    if not stateful:
        return graph
    memory, states = _Memory(graph), dict[str, list[Tensor]]()

    def rule(node: Node, *inputs: Any) -> Any:
        if not isinstance(node.op, Recurrent) or node.name not in stateful:
            return None
        x, mask, initial = recurrent_operands(inputs)
        if node.name not in states:
            states[node.name] = memory.cell_state(node.op, x)
        held = states[node.name]
        y, *final = instead(node.op, x, mask, *(initial or [memory.after[s.name] for s in held]))
        for state, value in zip(held, final, strict=True):
            memory.write(state, value)
        return y, *final

    memory.run(rule)
    return memory.with_state()


def streamed(graph: Graph) -> Graph:
    """The graph with all that it must remember for chunks to give the result of a single pass."""
    graph = rewritten(graph, masked_steps_show_state)
    try:
        streamer = Streamer(graph)
    except StreamError as error:
        raise ConversionError(
            f"Cannot expose the state: {error}.\nExport it without exposing the state."
        ) from None
    shapes = zip(graph.inputs, streamer.shapes, strict=True)
    memory = _Memory(replace(graph, inputs=tuple(i._replace(shape=shape) for i, shape in shapes)))

    def rule(node: Node, *inputs: Any) -> Any:
        if node.outputs[0] not in streamer.carriers:
            return None
        carrier = streamer.carriers[node.outputs[0]][1]
        return _CARRIERS[type(carrier)](memory, carrier, *inputs)

    memory.run(rule)
    return memory.with_state()


def _recurrent(
    memory: _Memory, carrier: carriers.RecurrentCarrier, x: Any, mask: Any = None, *initial: Any
) -> Any:
    op = carrier.op
    start = held = memory.cell_state(op, x)
    if initial:
        started = memory.read("started")
        memory.write(started, np.ones_like(started))
        start = [np.where(started > 0, *pair) for pair in zip(held, initial, strict=True)]
    if memory.uneven:  # a masked step keeps the chunk from being empty
        if mask is None:
            mask = np.ones_like(x[:, :, *[0] * (x.ndim - 2)], bool)
        x, mask = _extend(x, 1, 1), _extend(mask, 1, 1)
    y, *final = instead(op, x, mask, *start)
    for state, value in zip(held, final, strict=True):
        memory.write(state, value)
    return y[:, :-1] if memory.uneven and op.return_sequences else y, *final


def _window(memory: _Memory, carrier: Any, x: Any) -> Any:
    op, axis = carrier.op, carrier.axis
    span, stride = op.window.spans[axis - 1], op.strides[axis - 1]
    held = max(span - 1, carrier.lead)

    def slide(steps: Any) -> Any:
        if not memory.uneven:
            return instead(op, steps)[0]
        # ONNX needs room for one window at least; the positions that this adds are dropped.
        added = math.ceil(span / stride)
        return carrier.part(instead(op, _extend(steps, axis, added * stride))[0], None, -added)

    if stride == 1 and carrier.lead == span - 1:  # a causal convolution: one step out per step in
        return slide(_holding(memory, carrier, x, held))
    return _resumed(memory, carrier, x, slide, held, carrier.lead, stride)


def _crop(memory: _Memory, carrier: carriers.CropCarrier, x: Any) -> Any:
    op = carrier.op
    hold_back = partial(carrier.part, start=None, stop=op.stop)
    return _resumed(memory, carrier, x, hold_back, -(op.stop or 0), -(op.start or 0), 1)


def _holding(memory: _Memory, carrier: Any, x: Any, held: int) -> Any:
    """The chunk behind the latest `held` steps, which are zeros at first."""
    if not held:
        return x
    latest, steps = _preceded(memory, "steps", x, carrier.axis, held)
    memory.write(latest, carrier.part(steps, -held))
    return steps


def _resumed(
    memory: _Memory, carrier: Any, x: Any, slide: Any, held: int, lead: int, stride: int
) -> Any:
    """Apply `slide` to the held steps and the chunk, from where the last call stopped.

    Of the zeros that are held at first, the last `lead` count as padding.
    """
    steps, axis = _holding(memory, carrier, x, held), carrier.axis
    memory.uneven = True
    shift = memory.read("skip")
    y = slide(apply(Skip(axis), steps, shift.astype(int) + (held - lead)))
    memory.write(shift, shift.astype(int) + length(y, axis) * stride - length(x, axis))
    return y


def _pad(memory: _Memory, carrier: carriers.PadCarrier, x: Any) -> Any:
    skip = memory.read("skip")
    memory.write(skip, np.full_like(skip, carrier.op.widths[carrier.axis][0]))
    return apply(Skip(carrier.axis), instead(carrier.op, x)[0], skip.astype(int))


def _last_step(memory: _Memory, carrier: Any, x: Any) -> Any:
    last, steps = _preceded(memory, "last", x, carrier.axis, 1)
    memory.write(last, y := carrier.part(steps, -1))
    return y


def _cumsum(memory: _Memory, carrier: Any, x: Any) -> Any:
    total, steps = _preceded(memory, "total", x, carrier.axis, 1)
    (sums,) = instead(carrier.op, steps)
    memory.write(total, carrier.part(sums, -1))
    return carrier.part(sums, 1)


def _positions(memory: _Memory, carrier: Any, x: Any) -> Any:
    return positions(x, carrier.axis) + _counted(memory, x, carrier.axis)[0]


def _reduce(memory: _Memory, carrier: Any, x: Any) -> Any:
    function, axis = carrier.op.function, carrier.axis
    total, steps = _preceded(memory, "total", x, axis, 1)
    if function in ("sum", "mean", "any"):
        so_far = getattr(steps, "any" if function == "any" else "sum")(axis, keepdims=True)
        memory.write(total, so_far)
        if function == "mean":
            so_far = so_far / np.maximum(_counted(memory, x, axis)[1], 1)
    else:
        # Before the first step the total is a mere zero, so that step takes its place.
        before = _counted(memory, x, axis)[0]
        skip = np.minimum(length(x, axis), before == 0)
        so_far = getattr(apply(Skip(axis), steps, skip), function)(axis, keepdims=True)
        memory.write(total, so_far)
    return instead(carrier.op, so_far)


def _attention(memory: _Memory, carrier: Any, query: Any, key: Any, value: Any) -> Any:
    (keys, key), (values, value) = (
        _preceded(memory, part, x, 2, free(f"past_{len(memory.after)}"))
        for part, x in (("key", key), ("value", value))
    )
    memory.write(keys, key)
    memory.write(values, value)
    # Counted from the end, the last query and the last key are the same step.
    earlier = positions(query, 2)[::-1, None] <= positions(key, 2)[::-1]
    return instead(replace(carrier.op, causal=False), query, key, value, earlier[None, None])


def _preceded(memory: _Memory, part: str, x: Any, axis: int, steps: Any) -> tuple[Any, Any]:
    """A new state that holds steps like those of `x`, and the two end to end."""
    state = memory.read(part, with_dim(x.dims, axis, steps), x.kind)
    return state, np.concatenate([state.astype(x.dtype), x], axis)


def _counted(memory: _Memory, x: Any, axis: int) -> tuple[Any, Any]:
    """The number of steps before the chunk, and after it."""
    count = memory.read("count", kind="int")
    memory.write(count, after := count + length(x, axis))
    return count, after


def _extend(x: Any, axis: int, count: int) -> Any:
    return np.pad(x, [(0, count * (a == axis)) for a in range(x.ndim)])


_CARRIERS: dict[type[carriers.Carrier], Any] = {
    carriers.RecurrentCarrier: _recurrent,
    carriers.WindowCarrier: _window,
    carriers.CropCarrier: _crop,
    carriers.PadCarrier: _pad,
    carriers.LastStepCarrier: _last_step,
    carriers.CumsumCarrier: _cumsum,
    carriers.PositionsCarrier: _positions,
    carriers.ReduceCarrier: _reduce,
    carriers.AttentionCarrier: _attention,
}
