"""Recurrent ops: torch's own modules, and the states that they and a Scan start from."""

from collections import Counter
from typing import Any

import numpy as np

from kerasbridge.gates import reorder
from kerasbridge.targets.cells import bias_rows, bidirectional_pairs
from kerasbridge.targets.torch.layers import has_bias
from kerasbridge.targets.torch.program import Program, call, unless
from reference_engine.functions.activations import SIGMOID, TANH, Activation
from reference_engine.ir.graph import Node
from reference_engine.ir.shapes import free
from reference_engine.ir.tensor import Outputs, Tensor
from reference_engine.ops import GRU, Op, Recurrence, Recurrent, SimpleRNN
from reference_engine.ops.recurrence import has_mask
from reference_engine.passes.decompose import masked_steps_show_state

_RELU = Activation("relu")


def is_native(op: Op) -> bool:
    """Whether `nn.RNN`, `nn.LSTM` or `nn.GRU` computes the op."""
    if isinstance(op, SimpleRNN):
        return op.activation in (TANH, _RELU)
    has_module = op.kind == "LSTM" or (isinstance(op, GRU) and op.reset_after)
    return has_module and isinstance(op, Recurrent) and op.activations == (SIGMOID, TANH)


def needs_masking_nodes(node: Node) -> bool:
    """Whether masked steps give something else than `run_masked` or `scan` would give."""
    op = node.op
    if not isinstance(op, Recurrence) or not has_mask(node):
        return False
    if op.masked_output == "previous":  # which is the state, if that starts at zero
        return len(node.inputs) > 2
    return op.masked_output == "zero" and not (op.return_sequences and is_native(op))


def masked_output_unless_native(node: Node, *inputs: Tensor) -> Outputs | None:
    """The rule that gives those nodes their masking as further nodes."""
    return masked_steps_show_state(node, *inputs) if needs_masking_nodes(node) else None


def pair_directions(program: Program) -> None:
    """Note the backward nodes that one `bidirectional=True` module runs with their forward ones."""
    graph = program.graph
    pairs = bidirectional_pairs(graph)
    calls = Counter(node.name for node in graph.nodes)
    paired = Counter(node.name for node in pairs.values())
    for forward, node in pairs.items():
        # A shared layer is one module, so either all of its calls are paired or none is.
        if is_native(node.op) and calls[node.name] == paired[node.name]:
            program.twins[forward] = node


def native(program: Program, node: Node, op: Recurrent) -> None:
    """Emit a call of `nn.RNN`, `nn.LSTM` or `nn.GRU`."""
    if node.outputs[0] in program.values:
        return  # it ran with its forward twin
    nodes = [node, *filter(None, [program.twins.get(node.outputs[0])])]
    module, paired = _module(program, nodes), len(nodes) == 2
    flip = ".flip(1)" if op.reverse else ""
    arguments = [program.read(node.inputs[0]) + flip]
    # torch puts an axis of directions in front of each state.
    if states := list(zip(*(starts(program, part) for part in nodes), strict=True)):
        stacked = [f"torch.stack([{', '.join(s)}])" if paired else f"{s[0]}[None]" for s in states]
        arguments.append(_grouped(stacked))
    if has_mask(node):
        mask, zero = program.read(node.inputs[1]) + flip, unless(op.masked_output == "zero", False)
        expression = call("run_masked", module, *arguments, mask=mask, zero_masked=zero)
    else:
        expression = call(module, *arguments)
    y, state = program.body.slot(), [program.body.slot(name) for name in op.state_names]
    program.body.add(f"{y}, {_grouped(state)}", expression, program.layer)
    halves = [f"[..., :{op.units}]", f"[..., {op.units}:]"] if paired else [flip]
    for direction, (part, half) in enumerate(zip(nodes, halves, strict=True)):
        finals = [f"{slot}[{direction}]" for slot in state]
        results = [y + half if op.return_sequences else finals[0], *finals]
        for name, result in zip(part.outputs, results, strict=True):
            program.define(name, result)
    if paired and op.return_sequences:
        program.joined[node.outputs[0], nodes[1].outputs[0]] = y


def starts(program: Program, node: Node) -> list[str]:
    """The node's initial states, if it has any. Those that the module keeps are recalled here."""
    for name, zero in zip(node.inputs[2:], zeros(program, node), strict=False):
        if name and name in program.states and name not in program.values:
            program.define(name, call("self.recall", program.states[name], zero))
    return [program.read(name) for name in node.inputs[2:]]


def zeros(program: Program, node: Node) -> list[str]:
    """An expression for each of the node's states, filled with zeros."""
    assert isinstance(node.op, Recurrence)
    x, shape = program.read(node.inputs[0]), program.graph.types[str(node.inputs[0])].shape
    # Each free size gets a name of its own, which says what axis of the input it is.
    named = tuple(
        n if isinstance(n, int) and a else free(f"{x}.shape[{a}]") for a, n in enumerate(shape)
    )
    return [call(f"{x}.new_zeros", *state) for state in node.op.state_shapes(named)]


def _grouped(parts: list[str]) -> str:
    return f"({', '.join(parts)})" if len(parts) > 1 else parts[0]


def _module(program: Program, nodes: list[Node]) -> str:
    ops: list[Any] = [node.op for node in nodes]
    op, biased = ops[0], any(map(has_bias, ops))

    def weights() -> dict[str, np.ndarray]:
        found = {}
        for op, suffix in zip(ops, ("l0", "l0_reverse"), strict=False):
            arrays = {
                "weight_ih": op.weights["kernel"],
                "weight_hh": op.weights["recurrent_kernel"],
            }
            arrays |= zip(("bias_ih", "bias_hh"), bias_rows(op) if biased else (), strict=False)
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
    name = nodes[0].name.removesuffix("/forward") if len(nodes) > 1 else nodes[0].name
    return program.module(name, constructor, weights)
