"""Recurrent ops: torch's own modules where they are exact, and explicit cells elsewhere."""

from collections import Counter
from typing import Any

import numpy as np

from kerasbridge.exporters.decompositions import masked_steps_show_state
from kerasbridge.exporters.pairs import bidirectional_pairs
from kerasbridge.exporters.torch import windows
from kerasbridge.exporters.torch.activations import as_function
from kerasbridge.exporters.torch.layers import has_bias
from kerasbridge.exporters.torch.program import Program, call, emits, unless
from kerasbridge.gates import reorder, split_gru_biases
from kerasbridge.tracing import Tensor
from reference_engine.activations import SIGMOID, TANH, Activation
from reference_engine.graph import Node
from reference_engine.ops import GRU, LSTM, ConvLSTM, Recurrent, SimpleRNN

_RELU = Activation("relu")


def _is_native(op: Any) -> bool:
    if isinstance(op, SimpleRNN):
        return op.activation in (TANH, _RELU)
    has_module = op.kind == "LSTM" or getattr(op, "reset_after", False)
    return has_module and (op.activation, op.gate_activation) == (TANH, SIGMOID)


def masked_output_unless_native(node: Node, *inputs: Tensor) -> Any:
    """The rule that leaves `masked_output="zero"` only where `run_masked` gives it."""
    op = node.op
    zeroes = isinstance(op, Recurrent) and op.masked_output == "zero" and op.return_sequences
    return None if zeroes and _is_native(op) else masked_steps_show_state(node, *inputs)


def pair_directions(program: Program) -> None:
    """Note the backward nodes that one `bidirectional=True` module runs with their forward ones."""
    graph = program.graph
    pairs = bidirectional_pairs(graph)
    calls = Counter(node.name for node in graph.nodes)
    paired = Counter(node.name for node in pairs.values())
    for forward, node in pairs.items():
        # A shared layer's weights have one home, so all of its calls must be alike.
        if _is_native(node.op) and calls[node.name] == paired[node.name]:
            program.twins[forward] = node


@emits(SimpleRNN, LSTM, GRU, ConvLSTM)
def recurrent(program: Program, node: Node, op: Recurrent) -> None:
    if node.outputs[0] in program.values:
        return  # it ran with its forward twin
    nodes = [node, *filter(None, [program.twins.get(node.outputs[0])])]
    module = _native(program, nodes) if _is_native(op) else _cell(program, node, op)
    flip = ".flip(1)" if op.reverse else ""
    x, key = program.read(node.inputs[0]), f'"{module.removeprefix("self.")}"'
    arguments = [x + flip]
    if node.inputs[2:]:
        arguments.append(_initial_state(program, nodes))
    elif op.stateful:
        arguments.append(program.assign(call("self.recall", key, x), "state"))
    mask = program.read(node.inputs[1]) + flip if any(node.inputs[1:2]) else None
    if mask and _is_native(op):
        zero = unless(op.masked_output == "zero", False)
        expression = call("run_masked", module, *arguments, mask=mask, zero_masked=zero)
    else:
        expression = call(module, *arguments, mask=mask)
    y, state = program.body.slot(), [program.body.slot(name) for name in op.state_names]
    program.body.add(f"{y}, {_grouped(state)}", expression, program.layer)
    if op.stateful:
        program.body.add("", call("self.remember", key, *state), program.layer)
    halves = [f"[..., :{op.units}]", f"[..., {op.units}:]"] if nodes[1:] else [flip]
    for direction, (part, half) in enumerate(zip(nodes, halves, strict=True)):
        finals = [f"{slot}[{direction}]" for slot in state]
        results = [y + half if op.return_sequences else finals[0], *finals]
        for name, result in zip(part.outputs, results, strict=True):
            program.define(name, result)
    if nodes[1:] and op.return_sequences:
        program.joined[node.outputs[0], nodes[1].outputs[0]] = y


def _grouped(parts: list[str]) -> str:
    return f"({', '.join(parts)})" if parts[1:] else parts[0]


def _initial_state(program: Program, nodes: list[Node]) -> str:
    """torch puts an axis of directions in front of each state."""
    states = zip(*([program.read(name) for name in node.inputs[2:]] for node in nodes), strict=True)
    return _grouped(
        [f"torch.stack([{', '.join(s)}])" if s[1:] else f"{s[0]}[None]" for s in states]
    )


def _biases(op: Recurrent) -> np.ndarray:
    """Two rows, for the input and for the state."""
    bias = op.weights["bias"]
    if "recurrent_bias" in op.weights:
        return split_gru_biases(bias, op.weights["recurrent_bias"])
    return np.vstack([bias, np.zeros_like(bias)])


def _native(program: Program, nodes: list[Node]) -> str:
    ops: list[Any] = [node.op for node in nodes]
    op, biased = ops[0], any(map(has_bias, ops))

    def weights() -> dict[str, np.ndarray]:
        found = {}
        for op, suffix in zip(ops, ("l0", "l0_reverse"), strict=False):
            arrays = {
                "weight_ih": op.weights["kernel"],
                "weight_hh": op.weights["recurrent_kernel"],
            }
            arrays |= zip(("bias_ih", "bias_hh"), _biases(op) if biased else (), strict=False)
            for key, array in arrays.items():
                found[f"{key}_{suffix}"] = reorder(array, op.kind, "fused", "torch").T
        return found

    constructor = call(
        f"nn.{op.kind.removeprefix('Simple')}",
        op.input_dim,
        op.units,
        nonlinearity='"relu"' if op.activation == _RELU else None,
        bias=unless(biased, True),
        batch_first=True,
        bidirectional=unless(len(ops) == 2, False),
    )
    name = nodes[0].name.removesuffix("/forward") if nodes[1:] else nodes[0].name
    return program.module(name, constructor, weights)


def _cell(program: Program, node: Node, op: Any) -> str:
    gate = getattr(op, "gate_activation", SIGMOID)
    options = {
        "activation": None if op.activation == TANH else as_function(op.activation),
        "gate": None if gate == SIGMOID else as_function(gate),
    }
    if isinstance(op, ConvLSTM):
        return _convolutional_cell(program, node, op, options)
    reset_after = getattr(op, "reset_after", False)

    def weights() -> dict[str, np.ndarray]:
        rows = _biases(op)[: 2 if reset_after else 1] if has_bias(op) else ()
        return {
            "from_input.weight": op.weights["kernel"].T,
            "from_state.weight": op.weights["recurrent_kernel"].T,
            **dict(zip(("from_input.bias", "from_state.bias"), rows, strict=False)),
        }

    cell = "KerasResetAfterGRU" if reset_after else f"Keras{op.kind.removeprefix('Simple')}"
    constructor = call(cell, op.input_dim, op.units, **options, bias=unless(has_bias(op), True))
    return program.module(node.name, constructor, weights)


def _convolutional_cell(program: Program, node: Node, op: ConvLSTM, options: dict[str, Any]) -> str:
    ones, width = (1,) * len(op.size), 4 * op.units
    recurrent_window = op.window._replace(strides=ones, dilation=ones, padding="same")
    convolutions = [
        windows.framewise(op.window, op.input_dim, width, has_bias(op)),
        windows.framewise(recurrent_window, op.units, width, bias=False),
    ]

    def weights() -> dict[str, np.ndarray]:
        return {
            "from_input.conv.weight": windows.torch_kernel(op.weights["kernel"]),
            "from_state.conv.weight": windows.torch_kernel(op.weights["recurrent_kernel"]),
            **({"from_input.conv.bias": op.weights["bias"][0]} if has_bias(op) else {}),
        }

    return program.module(node.name, call("KerasConvLSTM", *convolutions, **options), weights)
