"""Finds the two halves of a Bidirectional layer again, for targets that run them as one."""

from typing import Any

from reference_engine.ir.graph import Graph, Node
from reference_engine.ops import Recurrent


def bidirectional_pairs(graph: Graph) -> dict[str, Node]:
    """Each backward node, under the first output of the forward node that it mirrors.

    The two differ only in direction, weights and initial state, and both can run at the place of
    the forward one.
    """
    pairs: dict[str, Node] = {}
    places: dict[str | None, int] = {}
    waiting: dict[Any, str] = {}
    for place, node in enumerate(graph.nodes):
        places.update(dict.fromkeys(node.outputs, place))
        if not isinstance(node.op, Recurrent):
            continue
        settings = node.op.settings() | {"reverse": None}
        key = node.layer, node.op.kind, node.inputs[:2], len(node.inputs), *settings.values()
        if not node.op.reverse:
            waiting[key] = node.outputs[0]
        elif (forward := waiting.pop(key, None)) and all(
            places.get(name, -1) < places[forward] for name in node.inputs
        ):
            pairs[forward] = node
    return pairs
