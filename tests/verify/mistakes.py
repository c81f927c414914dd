"""The classic conversion mistakes, planted in one recurrent op of a graph."""

from dataclasses import replace

import numpy as np

from reference_engine.functions.activations import Activation
from reference_engine.ops.recurrence import has_mask


def with_weights(op, **weights):
    return replace(op, weights={**op.weights, **weights})


def gate_order(op):
    """LSTM in Keras 1's order, or GRU in PyTorch's."""
    if order := {"LSTM": [0, 2, 1, 3], "GRU": [1, 0, 2]}.get(op.kind):
        names = ("kernel", "recurrent_kernel", "bias")
        blocks = {name: np.hsplit(op.weights[name], len(order)) for name in names}
        return with_weights(op, **{k: np.hstack([b[n] for n in order]) for k, b in blocks.items()})


def gru_variant(op):
    if op.kind != "GRU":
        return None
    weights = dict(op.weights)
    if op.reset_after:
        weights["bias"] = weights["bias"] + np.pad(
            weights.pop("recurrent_bias"), ((0, 0), (2 * op.units, 0))
        )
    else:
        weights["recurrent_bias"] = np.zeros((1, op.units), op.dtype)
    return replace(op, reset_after=not op.reset_after, weights=weights)


def slope(op):
    gate = getattr(op, "gate_activation", None)
    if gate and gate.name == "hard_sigmoid":
        other = 1 / 6 if gate.parameter == 0.2 else 0.2
        return replace(op, gate_activation=Activation("hard_sigmoid", other))


def lost_bias(op):
    return with_weights(op, bias=np.zeros_like(op.weights["bias"]))


def transposed(op):
    blocks = np.hsplit(op.weights["recurrent_kernel"], len(op.gates))
    return with_weights(op, recurrent_kernel=np.hstack([block.T for block in blocks]))


def scaled(op, factor=1.01):
    return with_weights(op, recurrent_kernel=op.weights["recurrent_kernel"] * factor)


def nan(op):
    kernel = op.weights["kernel"].copy()
    kernel[0, 0] = np.nan
    return with_weights(op, kernel=kernel)


def in_op(edit):
    def plant(graph, name):
        op = edit(graph.ops[name])
        return op and graph.with_ops({name: op})

    return plant


def lost_mask(graph, name):
    nodes = tuple(
        node._replace(inputs=(node.inputs[0], None, *node.inputs[2:]))
        if node.name == name and has_mask(node)
        else node
        for node in graph.nodes
    )
    return None if nodes == graph.nodes else replace(graph, nodes=nodes)


# By what the diagnosis must say. Each gives the faulty graph, or None where it cannot be made.
MISTAKES = {
    "gate order": in_op(gate_order),
    "GRU variant": in_op(gru_variant),
    "hard_sigmoid slope": in_op(slope),
    "lost bias": in_op(lost_bias),
    "transposed kernel": in_op(transposed),
    "lost mask": lost_mask,
    "recurrent_kernel is scaled by 1.01": in_op(scaled),
    "kernel holds NaN": in_op(nan),
}


def edited_weight(graph, name, role, edit):
    """A copy of the graph after `edit` has changed one weight in place."""
    weight = graph.ops[name].weights[role].copy()
    edit(weight)
    return graph.with_ops({name: with_weights(graph.ops[name], **{role: weight})})
