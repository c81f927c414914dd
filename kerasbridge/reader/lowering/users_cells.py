"""A recurrent cell of the user's own, as a Scan of its traced step."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from kerasbridge.reader.lowering.layer import Blocker, Layer
from reference_engine.ir.graph import Graph, Input, needed_nodes
from reference_engine.ir.shapes import BATCH, Shape, TensorType, fixed
from reference_engine.ops import Recurrence, Scan
from reference_engine.tracing import Tensor
from reference_engine.utils.arrays import Array
from reference_engine.utils.trees import leaves

T = TypeVar("T")
_OUTPUT = "output"  # a Scan gives its first state, so another output has to be one too


def users_cell(layer: Layer, step: Shape) -> Scan:
    """`state_shapes` in the cell's settings are without the batch axis, as `step` is."""
    shapes = {"x": tuple(fixed(size, "an axis of a cell's input") for size in step)}
    shapes |= {f"state_{n}": tuple(shape) for n, shape in enumerate(layer.get("state_shapes"))}
    inputs = [Input(name, (BATCH, *shape)) for name, shape in shapes.items()]
    with layer.context.inner_graph() as builder:
        x, *states = (Tensor(builder, builder.define(i.name, TensorType(i.shape))) for i in inputs)
        results = leaves(layer.context.lower(layer.inner(layer.spec, x, states)))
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
