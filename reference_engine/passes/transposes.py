"""Cancelling transposes, as between two channels-first layers."""

from collections.abc import Collection

from reference_engine.ir.graph import Graph, Node
from reference_engine.ir.tensor import Outputs, Tensor
from reference_engine.ops import Transpose
from reference_engine.passes.rewriting import rewritten


def without_needless_transposes(graph: Graph, keep: Collection[str | None] = ()) -> Graph:
    """A transpose that undoes the one before it goes, unless the value between is in `keep`."""
    sources: dict[str | None, tuple[Tensor, tuple[int, ...]]] = {}

    def rule(node: Node, *inputs: Tensor) -> Outputs | None:
        if not isinstance(node.op, Transpose):
            return None
        if node.outputs[0] not in keep:
            sources[node.outputs[0]] = inputs[0], node.op.axes
        if node.inputs[0] not in sources:
            return None
        source, earlier = sources[node.inputs[0]]
        undone = all(earlier[axis] == place for place, axis in enumerate(node.op.axes))
        return source if undone else None

    transposes = sum(isinstance(node.op, Transpose) for node in graph.nodes)
    return rewritten(graph, rule) if transposes > 1 else graph
