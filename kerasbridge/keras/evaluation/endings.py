"""The softmax or sigmoid that an output ends in, which TensorFlow's cross-entropies bypass."""

from dataclasses import replace
from typing import NamedTuple

from kerasbridge.keras.evaluation.calling import Logits
from kerasbridge.keras.evaluation.conventions import Conventions
from reference_engine import ops
from reference_engine.functions.activations import LINEAR
from reference_engine.ir.graph import Graph
from reference_engine.ir.op import Op
from reference_engine.utils.arrays import Array

# Layers that make a new tensor in TensorFlow, although they may need no op here.
_HIDING = {"TimeDistributed", "Flatten", "Reshape", "Permute"}
_TAGGING = ("Dense", "Conv", "SeparableConv", "DepthwiseConv", "EinsumDense", "Activation")


class Ending(NamedTuple):
    source: str  # the value that the last op reads
    linear: Op | None  # that op without its activation, if it does more
    activation: str
    kinds: frozenset[str]  # of the layers whose result the output is
    after_dropout: bool

    def logits(self, source: Array, conventions: Conventions) -> Logits | None:
        if self.after_dropout and not conventions.logits_survive_dropout:
            return None
        values = self.linear.run(source)[0] if self.linear else source
        by_keras = any(kind.startswith(_TAGGING) for kind in self.kinds)
        spelt_out = by_keras and self.activation == "softmax" and values.ndim > 2  # in other ops
        if spelt_out and conventions.logits == "op":
            return None
        tagged = by_keras or (conventions.keras3_shapes and "Softmax" in self.kinds)
        return Logits(values, self.activation, tagged)


def ending_of(graph: Graph, output: str) -> Ending | None:
    makers = {name: node for node in graph.nodes for name in node.outputs}
    passed = [output]
    while (node := makers.get(passed[-1])) and isinstance(node.op, ops.Dropout):
        passed.append(str(node.inputs[0]))
    if node is None or not isinstance(node.op, ops.Activate | ops.Dense | ops.Conv):
        return None
    kinds = frozenset(call.kind for call in graph.layers if set(call.outputs) & set(passed))
    if node.op.activation.name not in ("softmax", "sigmoid") or kinds & _HIDING:
        return None
    linear = None if isinstance(node.op, ops.Activate) else replace(node.op, activation=LINEAR)
    after_dropout = len(passed) > 1 or any("Dropout" in kind for kind in kinds)
    return Ending(str(node.inputs[0]), linear, node.op.activation.name, kinds, after_dropout)
