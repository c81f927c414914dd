"""Recurrent layers, alone and as the halves of a Bidirectional."""

from dataclasses import replace
from typing import Any

import numpy as np

from kerasbridge.exporters.keras import activations, windows
from kerasbridge.exporters.keras.network import Layer, Tensor
from kerasbridge.exporters.keras.operations import flip
from kerasbridge.exporters.keras.translation import Emitters, Translation, Value
from kerasbridge.exporters.refusal import Unsupported
from kerasbridge.gates import split_gru_biases
from reference_engine.graph import Node, operands
from reference_engine.ops import GRU, LSTM, Concat, ConvLSTM, Math, Recurrent, SimpleRNN

DELAY = "previous_state"  # the role of a layer that only remembers, and must not be trained


def _cell_weights(op: Any) -> list[np.ndarray]:
    """Keras' arrays. Each gate's columns take over the gain of its activation."""
    own = 1 if isinstance(op, LSTM) else activations.gain(op.activation)
    gains = [
        own if gate in ("hidden", "cell", "candidate") else activations.gain(op.gate_activation)
        for gate in op.gates
    ]
    arrays, bias = [op.weights["kernel"], op.weights["recurrent_kernel"]], op.weights["bias"]
    if op.use_bias:
        after = op.weights.get("recurrent_bias")
        arrays.append(bias[0] if after is None else split_gru_biases(bias, after))
    if set(gains) == {1}:
        return arrays
    return [(array * np.repeat(gains, op.units)).astype(op.dtype) for array in arrays]


def _described(t: Translation, op: Any, masked: bool, return_state: bool) -> Layer:
    # An LSTM also applies its activation to the cell state, which no weights scale.
    setting = activations.setting_with_gain if isinstance(op, LSTM) else activations.setting
    config = {
        "activation": setting(op.activation, op.dtype),
        "use_bias": op.use_bias,
        "return_sequences": op.return_sequences,
        "return_state": return_state,
        "go_backwards": op.reverse,
        "stateful": op.stateful,
        "zero_output_for_mask": op.masked_output == "zero",
        "trainable": not (t.frozen or t.node.name.endswith(f"/{DELAY}")),
        "dtype": op.dtype,
    }
    config |= {key: t.training_rate(key) for key in ("dropout", "recurrent_dropout")}
    if not isinstance(op, SimpleRNN):
        config["recurrent_activation"] = activations.setting(op.gate_activation, op.dtype)
    if isinstance(op, GRU):
        config["reset_after"] = op.reset_after
    if isinstance(op, ConvLSTM):
        if max(op.strides) > 1 and max(op.dilation) > 1:
            raise Unsupported("Keras' ConvLSTM cannot have both strides and dilation")
        config |= windows.window_config(op)
        config.update(filters=op.units, padding=windows.padding_name(op))
        return Layer(f"ConvLSTM{windows.rank_of(op)}D", config)
    if masked and not isinstance(op, SimpleRNN):
        config["use_cudnn"] = False  # it takes padding at the end only, and gives zeros there
    return Layer(op.kind, config | {"units": op.units})


def _recurrent(t: Translation, op: Recurrent, x: Value, mask: Value = None, *initial: Value) -> Any:
    if op.stateful and not isinstance(t.given.shape[0], int):
        raise Unsupported("it is stateful, for which Keras needs a fixed number of rows")
    backward = t.pairs.get(t.node.outputs[0])
    nodes = [t.node, backward] if backward and _fits_wrapper(t, op, mask, backward) else [t.node]
    states = [name for node in nodes for name in node.outputs[1:]]
    states = states if any(map(t.is_used, states)) else []
    halves = [_described(t, node.op, mask is not None, bool(states)) for node in nodes]
    if nodes[1:]:
        initial += tuple(operands(nodes[1], t.values)[2:])
        layer, outputs = _bidirectional(t, nodes, halves)
    else:
        layer = t.weighted(halves[0].kind, {"cell/": _cell_weights(op)}, **halves[0].config)
        outputs = [t.node.outputs[0]]
    layer.built_for = (*(layer.built_for or ())[:-1], op.input_dim)
    kwargs: dict[str, Any] = {"initial_state": list(initial)} if initial else {}
    y = t.call(layer, x, **kwargs, **({} if mask is None else {"mask": mask}))
    passes_mask = mask is not None and op.return_sequences
    for index, name in enumerate(outputs + states):
        t.bind(name, replace(y, index=index, masked=passes_mask and name in outputs))
    if op.reverse and op.return_sequences:  # Keras gives it in the order of processing
        t.bind(outputs[0], flip(t, t.values[outputs[0]], 1))
    return []


def _fits_wrapper(t: Translation, op: Recurrent, mask: Value, backward: Node) -> bool:
    """Keras 3's Bidirectional zeroes the masked steps of sequences, and only of sequences."""
    if op.stateful and any(map(t.is_used, t.node.outputs[1:] + backward.outputs[1:])):
        return False  # Keras fails to work out the masks of those states
    return mask is None or (op.masked_output == "zero") == op.return_sequences


def _bidirectional(
    t: Translation, nodes: list[Node], halves: list[Layer]
) -> tuple[Layer, list[str]]:
    """The wrapper, and the values that it gives ahead of any states."""
    weights = {}
    for role, node, half in zip(("forward", "backward"), nodes, halves, strict=True):
        half.config["name"] = f"{role}_{half.kind.lower()}"
        weights[f"{role}_layer/cell/"] = _cell_weights(node.op)
    mode, merging = _merge(t, *nodes)
    config = {"layer": halves[0].entry(), "backward_layer": halves[1].entry(), "merge_mode": mode}
    layer = t.weighted("Bidirectional", weights, **config)
    t.christen(layer)
    for node in (nodes[1], *merging):
        t.absorb(node)
    return layer, [node.outputs[0] for node in merging[-1:] or nodes]


def _merge(t: Translation, forward: Node, backward: Node) -> tuple[str | None, list[Node]]:
    """The merge mode, and the nodes that it stands for."""
    node = t.follower(Concat, forward) or t.follower(Math, forward)
    if not node or node.inputs != (forward.outputs[0], backward.outputs[0]):
        return None, []
    if not t.follower(type(node.op), backward):
        return None, []
    if isinstance(node.op, Concat):
        return ("concat", [node]) if node.op.axis == t.result.rank - 1 else (None, [])
    mode = {"add": "sum", "multiply": "mul"}.get(node.op.function)
    if mode == "sum" and (halving := t.scaled(node, "multiply", 0.5)):
        return "ave", [node, halving]
    return mode, [node] if mode else []


EMITTERS: Emitters = dict.fromkeys((SimpleRNN, LSTM, GRU, ConvLSTM), _recurrent)
