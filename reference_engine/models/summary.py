"""A graph described layer by layer."""

from collections import defaultdict
from typing import NamedTuple

from reference_engine.ir.graph import Graph, LayerCall
from reference_engine.ops import Op
from reference_engine.utils.text import table


class LayerView(NamedTuple):
    """What a summary shows of one call of a layer."""

    call: LayerCall
    output_shapes: list[str]
    ops: dict[str, Op]  # those with weights; a shared op is listed at its first call

    @property
    def param_count(self) -> int:
        return sum(op.param_count for op in self.ops.values())


def layer_views(graph: Graph) -> list[LayerView]:
    """A view of each call of a layer, in order."""
    owned: dict[str, dict[str, Op]] = defaultdict(dict)
    for name, node in {node.name: node for node in reversed(graph.nodes)}.items():
        if node.op.param_count:
            owned[node.layer][name] = node.op
    return [
        LayerView(
            call,
            [str(graph.types[name].shape) for name in call.outputs if name is not None],
            dict(reversed(owned.pop(call.name, {}).items())),
        )
        for call in graph.layers
    ]


def summarise(graph: Graph) -> str:
    """A table of the layers, with their output shapes and numbers of parameters."""
    rows: list[tuple[object, ...]] = [("Layer", "Type", "Output shape", "Parameters")]
    rows += [(spec.name, "Input", spec.shape, 0) for spec in graph.inputs]
    for view in layer_views(graph):
        shapes = ", ".join(view.output_shapes)
        rows.append((view.call.name, view.call.kind, shapes, f"{view.param_count:,}"))
    total = sum(op.param_count for op in graph.ops.values())
    return f"{table(rows)}\nTotal parameters: {total:,}"
