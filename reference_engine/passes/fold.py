"""Constant folding: computing now what does not depend on the data."""

import math

import numpy as np

from reference_engine.ir.graph import Graph, Node
from reference_engine.ir.tensor import Outputs, Tensor
from reference_engine.ops import Constant, Positions
from reference_engine.ops.memory import Length
from reference_engine.passes.rewriting import rewritten
from reference_engine.tracing.tables import MAX_TABLE_ELEMENTS
from reference_engine.utils.arrays import Array


def folded(graph: Graph) -> Graph:
    """The graph with constants in place of the nodes that do not depend on the data.

    Weights that may be trained stay as they are, and so does a result too large to store.
    """
    known: dict[str | None, Array] = {}

    def rule(node: Node, *inputs: Tensor) -> Outputs | None:
        op, shapes = node.op, [graph.types[name].shape for name in node.outputs]
        if isinstance(op, Constant):
            if not op.trainable:
                known[node.outputs[0]] = op.weights["value"]
            return None
        sizes = [n if isinstance(n, int) else math.inf for shape in shapes for n in shape]
        if op.param_count or math.prod(sizes) > MAX_TABLE_ELEMENTS:
            return None
        if isinstance(op, Positions | Length) and isinstance(n := inputs[0].dims[op.axis], int):
            results: tuple[Array, ...] = op.run(np.broadcast_to(0, (1,) * op.axis + (n,)))
        elif all(name is None or name in known for name in node.inputs):
            with np.errstate(all="ignore"):
                results = op.run(*map(known.get, node.inputs))
        else:
            return None
        known.update(zip(node.outputs, map(np.asarray, results), strict=True))
        return results

    return rewritten(graph, rule)
