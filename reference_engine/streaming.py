"""What a causal graph must remember, so that chunks of steps give the result of a single pass."""

from collections.abc import Mapping, Sequence

import numpy as np

from reference_engine.carriers import Carrier, carrier_for
from reference_engine.errors import ShapeError, StreamError
from reference_engine.graph import Graph, Node, keeps_apart, operands
from reference_engine.ops.linear import Attention
from reference_engine.ops.shape import Reshape
from reference_engine.shapes import (
    BATCH,
    STEPS,
    Array,
    Dim,
    Free,
    Shape,
    TensorType,
    varies_with,
    with_dim,
)

State = dict[str, Array]


class Streamer:
    """Finds the nodes that need memory, or the first that reads future steps."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.shapes = _streamed_shapes(graph)
        self.carriers: dict[str, tuple[Node, Carrier]] = {}
        try:
            self.types = graph.infer(self.shapes)
            self._place_carriers()
            self.parts = {key: list(memory) for key, memory in self._memories(1).items()}
        except ShapeError as error:
            raise StreamError(f"cannot stream: {error}; it needs the whole sequence") from error
        for spec, shape in zip(graph.inputs, self.shapes, strict=True):
            if STEPS in shape and isinstance(spec.shape[shape.index(STEPS)], int):
                first = next((n.layer for n in graph.nodes if spec.name in n.inputs), spec.name)
                raise StreamError(
                    f"cannot stream: layer {first!r} takes the fixed shape {spec.shape}"
                )

    def _clocks(self, names: Sequence[str | None]) -> set[Dim]:
        shapes = [self.types[name].shape for name in names if name is not None]
        return {dim for shape in shapes for dim in shape if varies_with(dim, STEPS)}

    def _place_carriers(self) -> None:
        so_far: set[str | None] = set()  # values that sum up the steps seen until now
        for node in self.graph.nodes:
            clocks = self._clocks(node.inputs)
            # A step may neither meet such a summary nor a step of another pace or delay.
            in_step = len(clocks) == 1 or isinstance(node.op, Reshape)
            if clocks and (not in_step or so_far.intersection(node.inputs)):
                raise _reads_ahead(node)
            if not keeps_apart(node, self.types, STEPS):
                self.carriers[node.outputs[0]] = node, self._carrier(node)
            if clocks or so_far.intersection(node.inputs):
                so_far.update(name for name in node.outputs if not self._clocks([name]))
        for node in self.graph.nodes:
            for name in node.outputs:
                if name in self.graph.outputs and not _joins_up(self.types[name]):
                    raise _reads_ahead(node)

    def _carrier(self, node: Node) -> Carrier:
        x = operands(node, self.types)[0]
        axes = [axis for axis, dim in enumerate(x.shape) if varies_with(dim, STEPS)]
        carrier = carrier_for(node, axes[0], x) if axes and _joins_up(x) else None
        if isinstance(node.op, Attention) and not all(self._clocks([n]) for n in node.inputs[:3]):
            carrier = None
        if carrier is None:
            raise _reads_ahead(node)
        return carrier

    def _memories(self, rows: int) -> dict[str, State]:
        shapes = [tuple(rows if dim == BATCH else dim for dim in shape) for shape in self.shapes]
        types = self.graph.infer(shapes)
        return {
            key: carrier.start(*operands(node, types))
            for key, (node, carrier) in self.carriers.items()
        }

    def initial_state(self, rows: int, stored: Mapping[str, tuple[Array, ...]] = {}) -> State:
        if not isinstance(rows, int | np.integer) or rows < 1:
            raise StreamError(f"batch_size must be a whole number of at least 1, not {rows!r}")
        try:
            memories = self._memories(int(rows))
        except ShapeError as error:
            raise StreamError(f"cannot stream {rows} rows: {error}") from error
        for key, (node, _) in self.carriers.items():
            for part, array in zip(memories[key], stored.get(node.name, ()), strict=False):
                if len(array) != rows:
                    raise StreamError(
                        f"layer {node.layer!r} starts from a stored state of {len(array)} rows, "
                        f"not {rows}; pass that batch_size, or call reset_states() first"
                    )
                memories[key][part] = array.copy()
        state = {f"{key}/{part}": memories[key][part] for key in memories for part in memories[key]}
        return state | {"rows": np.array(rows)}


def _streamed_shapes(graph: Graph) -> list[Shape]:
    """The input shapes with one common time axis."""
    shapes = [
        tuple(STEPS if str(dim).startswith(STEPS.name) else dim for dim in spec.shape)
        for spec in graph.inputs
    ]
    if any(STEPS in shape for shape in shapes):
        return shapes
    # The length is fixed. Freeing it shows which layer depends on that.
    sequences = [i for i, shape in enumerate(shapes) if len(shape) > 2] or range(len(shapes))
    for index in sequences:
        shapes[index] = with_dim(shapes[index], 1, STEPS)
    return shapes


def _joins_up(value: TensorType) -> bool:
    """Whether the value's chunks, laid end to end along one axis, give the whole."""
    clocks = [dim for dim in value.shape if isinstance(dim, Free) and varies_with(dim, STEPS)]
    return len(clocks) <= 1 and all(
        dim.sources == STEPS.sources and all(isinstance(f, int) for f in dim.factors[1:])
        for dim in clocks
    )


def _reads_ahead(node: Node) -> StreamError:
    return StreamError(
        f"cannot stream: layer {node.layer!r} ({node.op.kind}) depends on later steps; "
        "call predict on the whole sequence"
    )
