"""Recurrent layers, alone and as the halves of a Bidirectional."""

from dataclasses import replace
from typing import Any

import numpy as np

from kerasbridge.gates import split_gru_biases
from kerasbridge.targets.keras3 import activations, windows
from kerasbridge.targets.keras3.network import SavedLayer
from kerasbridge.targets.keras3.operations import flip
from kerasbridge.targets.keras3.translation import Emitters, SavedOperand, Translation
from kerasbridge.targets.refusal import Unsupported
from reference_engine.ir.graph import Node, operands
from reference_engine.ops import (
    GRU,
    LSTM,
    ConvLSTM,
    Math,
    Op,
    Recurrent,
    SimpleRNN,
)
from reference_engine.tracing.sequences import MERGES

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


def _described(t: Translation, op: Any, masked: bool, return_state: bool) -> SavedLayer:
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
        "dtype": op.dtype,
    }
    if t.node.name.endswith(f"/{DELAY}"):
        config["trainable"] = False
    else:
        config |= {key: _rate(t.setting(key)) for key in ("dropout", "recurrent_dropout")}
        config["trainable"] = not t.frozen
    if not isinstance(op, SimpleRNN):
        config["recurrent_activation"] = activations.setting(op.gate_activation, op.dtype)
    if isinstance(op, GRU):
        config["reset_after"] = op.reset_after
    if isinstance(op, ConvLSTM):
        if max(op.strides) > 1 and max(op.dilation) > 1:
            raise Unsupported("Keras' ConvLSTM cannot have both strides and dilation")
        config |= windows.window_config(op)
        config.update(filters=op.units, padding=windows.padding_name(op))
        return SavedLayer(f"ConvLSTM{windows.rank_of(op)}D", config)
    if masked and not isinstance(op, SimpleRNN):
        config["use_cudnn"] = False  # it takes padding at the end only, and gives zeros there
    return SavedLayer(op.kind, config | {"units": op.units})


def _rate(setting: object) -> float:
    return setting if isinstance(setting, float) and 0 < setting < 1 else 0.0


def _recurrent(
    t: Translation,
    op: Recurrent,
    x: SavedOperand,
    mask: SavedOperand = None,
    *initial: SavedOperand,
) -> Any:
    if op.stateful and not isinstance(t.given.shape[0], int):
        raise Unsupported("it is stateful, for which Keras needs a fixed number of rows")
    nodes, mode, merging = _wrapped(t, op, mask is not None) or ([t.node], None, [])
    states = [name for node in nodes for name in node.outputs[1:]]
    states = states if any(map(t.is_used, states)) else []
    halves = [_described(t, node.op, mask is not None, bool(states)) for node in nodes]
    if len(nodes) > 1:
        initial += tuple(operands(nodes[1], t.values)[2:])
        layer = _bidirectional(t, nodes, halves, mode)
    else:
        layer = t.weighted(halves[0].kind, {"cell/": _cell_weights(op)}, **halves[0].config)
    outputs = [node.outputs[0] for node in merging[-1:] or nodes]
    for node in nodes[1:] + merging:
        t.absorb(node)
    layer.built_for = (*(layer.built_for or ())[:-1], op.input_dim)
    kwargs: dict[str, Any] = {"initial_state": list(initial)} if initial else {}
    y = t.call(layer, x, **kwargs, **({} if mask is None else {"mask": mask}))
    passes_mask = mask is not None and op.return_sequences
    for index, name in enumerate(outputs + states):
        t.bind(name, replace(y, index=index, masked=passes_mask and name in outputs))
    if op.reverse and op.return_sequences:  # Keras gives it in the order of processing
        t.bind(outputs[0], flip(t, t.values[outputs[0]], 1))
    return []


def _wrapped(
    t: Translation, op: Recurrent, masked: bool
) -> tuple[list[Node], str | None, list[Node]] | None:
    """If a Bidirectional can do the node's work: its halves, merge mode and merging nodes."""
    if not (backward := t.pairs.get(t.node.outputs[0])):
        return None
    if op.stateful and any(map(t.is_used, t.node.outputs[1:] + backward.outputs[1:])):
        return None  # Keras fails to work out the masks of those states
    mode, merging = _merge(t, t.node, backward)
    # Keras 3 zeroes the masked steps of sequences, and only of sequences.
    fits = not masked or (op.masked_output == "zero") == op.return_sequences
    return ([t.node, backward], mode, merging) if fits else None


def _bidirectional(
    t: Translation, nodes: list[Node], halves: list[SavedLayer], mode: str | None
) -> SavedLayer:
    weights = {}
    for role, node, half in zip(("forward", "backward"), nodes, halves, strict=True):
        half.config["name"] = f"{role}_{half.kind.lower()}"
        weights[f"{role}_layer/cell/"] = _cell_weights(node.op)
    config = {"layer": halves[0].entry(), "backward_layer": halves[1].entry(), "merge_mode": mode}
    layer = t.weighted("Bidirectional", weights, **config)
    t.assign_name(layer)
    return layer


def _merge(t: Translation, forward: Node, backward: Node) -> tuple[str | None, list[Node]]:
    """The source layer's merge mode and its nodes, if they read the halves' own outputs."""
    mode, node = t.setting("merge_mode"), t.follower(Op, forward)
    if mode not in MERGES or mode is None or not node or node is not t.follower(Op, backward):
        return None, []
    return str(mode), [node, t.follower(Math, node)] if mode == "ave" else [node]


EMITTERS: Emitters = dict.fromkeys((SimpleRNN, LSTM, GRU, ConvLSTM), _recurrent)
