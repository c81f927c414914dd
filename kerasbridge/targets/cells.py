"""What the targets' own recurrent layers need: two directions as one, and two biases."""

from typing import Any

import numpy as np

from kerasbridge.gates import split_gru_biases
from reference_engine.ir.graph import Graph, Node
from reference_engine.ops import Recurrent
from reference_engine.utils.arrays import Array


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


def bias_rows(op: Recurrent) -> Array:
    """Two rows of biases, for the input and for the state."""
    bias = op.weights["bias"]
    if "recurrent_bias" in op.weights:
        return split_gru_biases(bias, op.weights["recurrent_bias"])
    return np.vstack([bias, np.zeros_like(bias)])
