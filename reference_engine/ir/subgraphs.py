"""From a NumPy function to a graph of its own, and from a graph back into a trace."""

from collections.abc import Callable, Sequence

from reference_engine.ir.builder import Builder
from reference_engine.ir.graph import Graph, Input, needed_nodes, operands
from reference_engine.ir.op import Precision
from reference_engine.ir.shapes import TensorType
from reference_engine.ir.tensor import Operand, Outputs, Tensor, builder_of, lift
from reference_engine.utils.trees import leaves


def traced(function: Callable[..., Outputs], inputs: Sequence[Input], dtype: Precision) -> Graph:
    """The graph that `function` computes from tensors of these types."""
    builder = Builder()
    names = [builder.define(spec.name, TensorType(spec.shape, spec.kind)) for spec in inputs]
    results = leaves(function(*(Tensor(builder, name) for name in names)))
    outputs = tuple(lift(builder, y).name for y in results)
    return Graph(
        tuple(inputs), needed_nodes(builder.nodes_in(dtype), outputs), outputs, dtype=dtype
    )


def inline(graph: Graph, *inputs: Operand) -> list[Tensor]:
    """Add the graph's nodes to a trace. If that is done several times, they share their ops."""
    builder = builder_of(inputs)
    values = {
        spec.name: lift(builder, x).name for spec, x in zip(graph.inputs, inputs, strict=True)
    }
    for node in graph.nodes:
        outputs = builder.add(node.op, operands(node, values), role=node.name)
        values.update(zip(node.outputs, outputs, strict=True))
    return [Tensor(builder, values[name]) for name in graph.outputs]
