"""Dense, embedding, normalising and activation layers."""

import math

import numpy as np

from kerasbridge.targets.torch.activations import applied, literal
from kerasbridge.targets.torch.program import Program, call, channels_first, emits, unless
from reference_engine import ops
from reference_engine.ir.graph import Node

Biased = ops.Dense | ops.Conv | ops.ConvTranspose | ops.Recurrent

_SMALLEST_EPSILON = 1e-37  # torch refuses zero


def has_bias(op: Biased) -> bool:
    """Whether the op's module needs a bias."""
    return op.use_bias or any(op.weights[name].any() for name in op.weights if "bias" in name)


def weight_and_bias(op: Biased, weight: np.ndarray) -> dict[str, np.ndarray]:
    """The state dictionary of the op's module, whose `weight` is given."""
    return {"weight": weight, **({"bias": op.weights["bias"].ravel()} if has_bias(op) else {})}


def linear(program: Program, name: str, op: ops.Dense) -> str:
    """Declare an `nn.Linear` with the op's weights, and return its attribute."""
    constructor = call("nn.Linear", op.input_dim, op.units, bias=unless(has_bias(op), True))
    return program.module(name, constructor, lambda: weight_and_bias(op, op.weights["kernel"].T))


@emits(ops.Dense)
def _dense(program: Program, node: Node, op: ops.Dense) -> None:
    module = linear(program, node.name, op)
    program.define(
        node.outputs[0], applied(op.activation, call(module, program.read(node.inputs[0])))
    )


@emits(ops.Embedding)
def _embedding(program: Program, node: Node, op: ops.Embedding) -> None:
    constructor = call("nn.Embedding", op.input_dim, op.output_dim)
    module = program.module(node.name, constructor, lambda: {"weight": op.weights["embeddings"]})
    cast = "" if program.graph.types[str(node.inputs[0])].kind == "int" else ".long()"
    program.define(node.outputs[0], call(module, program.read(node.inputs[0]) + cast))


@emits(ops.BatchNorm)
def _batch_norm(program: Program, node: Node, op: ops.BatchNorm) -> None:
    keys = ("weight", "bias", "running_mean", "running_var")

    def weights() -> dict[str, np.ndarray]:
        flat = {key: array.ravel() for key, array in zip(keys, op.weights.values(), strict=True)}
        return flat | {"num_batches_tracked": np.zeros((), np.int64)}

    (name,), size = node.inputs, math.prod(op.shape)
    rank, others = program.rank(name), [a for a in program.plain(name) if a not in op.axes]
    direct = len(op.axes) == 1 and 2 <= rank <= 5
    kind = f"nn.BatchNorm{max(rank - 2, 1) if direct else 1}d"
    epsilon = literal(op.epsilon or _SMALLEST_EPSILON)
    # The momentum is Keras' default, counted from the other end.
    module = program.module(node.name, call(kind, size, eps=epsilon, momentum=0.01), weights)
    order = (others[0], *op.axes, *others[1:]) if direct else (*others, *op.axes)
    x = program.read(name, order)
    expression = call(module, x) if direct else f"{module}({x}.reshape(-1, {size})).reshape_as({x})"
    program.define(node.outputs[0], expression, order)


@emits(ops.LayerNorm)
def _layer_norm(program: Program, node: Node, op: ops.LayerNorm) -> None:
    shape = op.shape if len(op.shape) > 1 else op.shape[0]
    constructor = call("nn.LayerNorm", shape, eps=literal(op.epsilon))
    weights = {"weight": op.weights["gamma"], "bias": op.weights["beta"]}
    module = program.module(node.name, constructor, lambda: weights)
    order = (*(a for a in program.plain(node.inputs[0]) if a not in op.axes), *op.axes)
    program.define(node.outputs[0], call(module, program.read(node.inputs[0], order)), order)


@emits(ops.Activate)
def _activate(program: Program, node: Node, op: ops.Activate) -> None:
    order = program.value(node.inputs[0]).order if op.activation.elementwise else None
    program.define(
        node.outputs[0], applied(op.activation, program.read(node.inputs[0], order)), order
    )


@emits(ops.Dropout)
def _dropout(program: Program, node: Node, op: ops.Dropout) -> None:
    (x,), kind = node.inputs, "nn.AlphaDropout" if op.style == "alpha" else "nn.Dropout"
    order = program.value(x).order
    if op.style == "spatial":
        kind, order = f"nn.Dropout{program.rank(x) - 2}d", channels_first(program.rank(x))
    module = program.module(node.name, call(kind, op.rate), dict)
    program.define(node.outputs[0], call(module, program.read(x, order)), order)


@emits(ops.PReLU)
def _prelu(program: Program, node: Node, op: ops.PReLU) -> None:
    alpha = program.tensor(f"{node.name}/alpha", op.weights["alpha"], trainable=True)
    x = program.read(node.inputs[0])
    program.define(node.outputs[0], f"torch.where({x} < 0, {alpha} * {x}, {x})")


@emits(ops.Attention)
def _attention(program: Program, node: Node, op: ops.Attention) -> None:
    operands = [program.read(name) for name in node.inputs if name]
    slots = [program.body.slot(), program.body.slot("weights")]
    expression = call("attend", *operands, causal=unless(op.causal, False))
    program.body.add(", ".join(slots), expression, program.layer)
    for name, slot in zip(node.outputs, slots, strict=True):
        program.define(name, slot)
