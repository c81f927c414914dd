"""`K.rnn`: a loop over a step that the program has written."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kerasbridge.errors import NotSupportedError
from kerasbridge.keras import release
from kerasbridge.keras.functions.calling import as_tensor
from kerasbridge.keras.tensors import Function, symbolic_among, unwrap, wrap
from kerasbridge.reader.lowering.layer import unmasked
from reference_engine.ir.graph import Graph, Input, needed_nodes
from reference_engine.ir.shapes import BATCH, TensorType
from reference_engine.ops import Scan
from reference_engine.ops.recurrence import keep_masked
from reference_engine.tracing import Tensor, apply_all, lift

# From one step of the input and the states, to the output and the next states.
Step = Callable[[Any, Sequence[Any]], list[Any]]


def rnn(
    step_function: Function,
    inputs: Any,
    initial_states: Sequence[Any],
    go_backwards: bool = False,
    mask: Any = None,
    constants: Sequence[Any] | None = None,
    unroll: bool = False,
    input_length: int | None = None,
    time_major: bool = False,
    zero_output_for_mask: bool = False,
) -> tuple[Any, Any, list[Any]]:
    """The last output, all outputs in the order of the loop, and the last states."""
    if symbolic_among(inputs) is not None or not isinstance(input_length, int | None):
        raise NotSupportedError("K.rnn takes a mask and not lengths, and works inside a layer.")
    shows_state = mask is not None and not unroll and release.rules().masked_step_shows_state

    def step(x: Any, states: Sequence[Any]) -> list[Any]:
        y, new = step_function(wrap(x), [*wrap(states), *(constants or ())])
        results = [_value(part) for part in (y, *new[: len(states)])]
        if shows_state and not (new and y is new[0]):
            raise NotSupportedError(
                "At a masked step, this Keras' K.rnn gives the first state in place of the output. "
                "Return one tensor as both, or pass unroll=True."
            )
        return results

    def in_order(given: Any) -> Any:
        value = _value(given).swapaxes(0, 1) if time_major else _value(given)
        return value[:, ::-1] if go_backwards else value

    x, states = in_order(inputs), [_value(state) for state in initial_states]
    real = None if mask is None else in_order(mask).astype(bool)
    real = real[..., 0] if real is not None and real.ndim > 2 else real
    first = states[0] if shows_state and states else None
    y, *states = _scanned(step, x, real, first, states) or _unrolled(step, x, real, first, states)
    if zero_output_for_mask and real is not None:
        y = np.where(np.expand_dims(real, tuple(range(2, y.ndim))), y, y.dtype.type())
    return wrap((y[:, -1], y.swapaxes(0, 1) if time_major else y, states))


def _value(given: Any) -> Any:
    return unmasked(unwrap(as_tensor(given)))


def _unrolled(step: Step, x: Any, real: Any, y: Any, states: list[Any]) -> list[Any]:
    """`y` is what masked steps give before the first real one, if that is not zero."""
    outputs = []
    for t in range(int(x.shape[1])):
        new = step(x[:, t], states)
        before = np.zeros_like(new[0]) if y is None else y
        y, *states = new if real is None else keep_masked(real[:, t], new, [before, *states])
        outputs.append(y)
    return [np.stack(outputs, 1), *states]


def _is_rows(of: TensorType) -> bool:
    fixed = all(isinstance(size, int) for size in of.shape[1:])
    return of.kind == "float" and of.shape[:1] == (BATCH,) and fixed


def _scanned(step: Step, x: Any, real: Any, y: Any, states: list[Any]) -> list[Any] | None:
    """The same as one node, for any number of steps. None if a Scan cannot hold this step."""
    if not all(isinstance(value, Tensor) for value in (x, *states)):
        return None
    builder, types = x.builder, [x[:, 0].type, *(state.type for state in states)]
    if not all(map(_is_rows, types)):
        return None
    names, start = [builder.define("step", of) for of in types], len(builder.nodes)
    x_t, *before = (Tensor(builder, name) for name in names)
    results = [lift(builder, value, "float") for value in step(x_t, before)]
    # The step takes along what depends on weights alone. Other values that it reads, it is given
    # as states that never change.
    inner = set[str | None]([None])
    for node in builder.nodes[:start]:
        if inner.issuperset(node.inputs):
            inner.update(node.outputs)
    inner.update(names, *(node.outputs for node in builder.nodes[start:]))
    layer = release.traced_layer.get()
    dtype = layer.context.dtype if layer else "float32"
    outputs = [value.name for value in results]
    nodes = [node for node in builder.nodes_in(dtype) if inner.issuperset(node.outputs)]
    body = needed_nodes(nodes, outputs)
    read = dict.fromkeys([*(name for node in body for name in node.inputs), *outputs])
    kept = [name for name in read if name and name not in inner]
    if not all(_is_rows(builder.types[name]) for name in (*outputs, *kept)):
        return None
    carried = [builder.define("output", results[0].type), *names[1:], *kept]
    specs = tuple(Input(name, builder.types[name].shape) for name in (names[0], *carried))
    graph = Graph(specs, body, (*outputs, *kept), dtype=dtype)
    op = Scan(graph, return_sequences=True, masked_output="state", dtype=dtype)
    y = op.zeros(x)[0] if y is None else y
    sequence, _, *final = apply_all(op, x, real, y, *states, *(Tensor(builder, n) for n in kept))
    return [sequence, *final[: len(states)]]
