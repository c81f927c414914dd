"""A recurrent cell with code of the user's in it, as a Scan of its traced step."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from kerasbridge.reader.lowering.layer import Blocker, CalledLayer
from reference_engine.functions.cells import Unary
from reference_engine.ir.graph import Graph, Input, needed_nodes
from reference_engine.ir.shapes import BATCH, STEPS, Shape, TensorType, fixed
from reference_engine.ops import Recurrence, Recurrent, Scan
from reference_engine.tracing import Tensor, apply
from reference_engine.utils.arrays import Array
from reference_engine.utils.trees import leaves

T = TypeVar("T")
_OUTPUT = "output"  # a Scan gives its first state, so another output has to be one too


def users_cell(layer: CalledLayer, step: Shape) -> Scan:
    def call(x: Tensor, *states: Tensor) -> Any:
        return layer.context.lower(layer.inner(layer.spec, x, list(states)))

    return _scan_of(layer, call, step, layer.get("state_shapes"))


def with_activations(
    layer: CalledLayer, cell: Recurrent, step: Shape, gate: Unary, act: Unary
) -> Scan:
    """One of Keras' cells, with activations that its op cannot hold."""

    def call(x: Tensor, *states: Tensor) -> Any:
        share = apply(cell.products()["from_input"], x, role="from_input")
        new = leaves(cell.traced_cell(gate, act)(share, *states))
        return new[0], new

    shapes = cell.state_shapes((BATCH, STEPS, *step))
    return _scan_of(layer, call, step, [shape[1:] for shape in shapes])


def _scan_of(
    layer: CalledLayer, call: Callable[..., Any], step: Shape, states: Sequence[Shape]
) -> Scan:
    """`call` gives an output and the next states. The shapes are without the batch axis."""
    named = {"x": step} | {f"state_{n}": shape for n, shape in enumerate(states)}
    shapes = {name: [fixed(n, "an axis of a cell") for n in shape] for name, shape in named.items()}
    inputs = [Input(name, (BATCH, *shape)) for name, shape in shapes.items()]
    with layer.context.inner_graph() as builder:
        given = (Tensor(builder, builder.define(i.name, TensorType(i.shape))) for i in inputs)
        results = leaves(call(*given))
        if len(results) != len(inputs):
            raise Blocker(f"its cell gives {len(results)} tensors, not one output and its states")
        y, *new = (layer.tensor(value).astype(float) for value in results)
    if y.name != new[0].name:
        inputs.insert(1, Input(_OUTPUT, (BATCH, *y.dims[1:])))
        new.insert(0, y)
    outputs, dtype = tuple(value.name for value in new), layer.context.dtype
    nodes = needed_nodes(builder.nodes_in(dtype), outputs)
    return Scan(Graph(tuple(inputs), nodes, outputs, dtype=dtype), dtype=dtype)


def has_own_output(cell: Recurrence) -> bool:
    return cell.state_names[0] == _OUTPUT


def keras_states(cell: Recurrence, states: Sequence[T]) -> list[T]:
    """Those of an op's states that Keras knows of."""
    return list(states[has_own_output(cell) :])


def engine_states(cell: Recurrence, states: Sequence[Array]) -> tuple[Array, ...]:
    """The reverse of `keras_states`."""
    if not (isinstance(cell, Scan) and has_own_output(cell)):
        return tuple(states)
    shape = len(states[0]), *map(int, cell.step.inputs[1].shape[1:])  # type: ignore[arg-type]
    return np.zeros(shape, cell.dtype), *states
