"""Any recurrent layer as an ONNX Scan, whose body is traced from the engine's cell arithmetic."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from kerasbridge.exporters.onnx.scope import Scope, Value, describe
from kerasbridge.exporters.onnx.simplify import simplified
from kerasbridge.exporters.rewrites import traced
from kerasbridge.tracing import Tensor, apply
from reference_engine import cells
from reference_engine.graph import Input
from reference_engine.ops.elementwise import Activate
from reference_engine.ops.recurrent import GRU, ConvLSTM, Recurrent, SimpleRNN
from reference_engine.ops.windows import Conv, Window
from reference_engine.shapes import Array, TensorType


def scanned(
    scope: Scope, op: Recurrent, x: Value, mask: Value | None, initial: Sequence[str]
) -> list[str]:
    """The op's outputs."""
    projected, zeros = _inline(scope, _project, op, [x])
    state_type = TensorType(zeros.dims)
    state = list(initial) or [zeros] * len(op.state_names)
    sequences = [projected, *filter(None, [mask])]

    body = scope.inner()
    types = [state_type] * len(state)
    types += [TensorType((s.dims[0], *s.dims[2:]), s.kind) for s in sequences]
    inputs = [Value.of(scope.names.claim(f"{body.prefix}/input"), t) for t in types]
    body.proto.input.extend(describe(v, scope.dtype(v.kind), v.dims) for v in inputs)
    results = _inline(body, _step, op, inputs)
    for y in results + results[: op.return_sequences]:
        body.expose(y, scope.names.claim(f"{body.prefix}/output"))

    outputs = scope.add_all(
        "Scan",
        len(state) + op.return_sequences,
        *state,
        *(_swap(scope, sequence, len(sequence.dims)) for sequence in sequences),
        body=body.close(),
        num_scan_inputs=len(sequences),
        scan_input_directions=[int(op.reverse)] * len(sequences),
        scan_output_directions=[int(op.reverse)] if op.return_sequences else None,
    )
    first = _swap(scope, outputs[-1], state_type.rank + 1) if op.return_sequences else outputs[0]
    return [first, *outputs[: len(state)]]


def _swap(scope: Scope, x: str, rank: int) -> str:
    """Between batch first and time first."""
    return scope.transpose(x, [1, 0, *range(2, rank)])


def _inline(
    scope: Scope, function: Callable[..., Any], op: Recurrent, inputs: Sequence[Value]
) -> list[Value]:
    """Emit `function(op, *inputs)`. The calls of a shared layer share a trace, and so weights."""
    specs = tuple(Input(f"input_{index}", x.dims, x.kind) for index, x in enumerate(inputs))
    graph = scope.shared.once(
        (function, op, specs),
        lambda: simplified(traced(partial(function, op), specs, scope.precision)),
    )
    return scope.include(graph, inputs)


def _project(op: Recurrent, x: Any) -> tuple[Any, Any]:
    """The inputs' share of every step's pre-activations, and a zero state."""
    kernel, bias = op.weights["kernel"], op.weights["bias"]
    if isinstance(op, ConvLSTM):
        frames = _convolve(x.reshape(-1, *x.shape[2:]), kernel, bias[0], op.window)
        y = frames.reshape(*x.shape[:2], *frames.shape[1:])
    else:
        y = x @ kernel + bias[0]
    return y, np.zeros_like(y[:, 0, ..., : op.units])


def _step(op: Recurrent, *inputs: Any) -> list[Any]:
    """From the state, a step's projected input and perhaps its mask to the next state."""
    count = len(op.state_names)
    state, (a, *mask) = inputs[:count], inputs[count:]
    new = _cell(op, a, *state)
    if not mask:
        return list(new)
    real = np.expand_dims(mask[0], tuple(range(1, a.ndim)))
    return [np.where(real, *pair) for pair in zip(new, state, strict=True)]


def _cell(op: Any, a: Any, h: Any, c: Any = None) -> Sequence[Any]:
    kernel, act = op.weights["recurrent_kernel"], partial(apply, Activate(op.activation))
    if isinstance(op, SimpleRNN):
        return [act(a + h @ kernel)]
    gate = partial(apply, Activate(op.gate_activation))
    if isinstance(op, GRU):
        for_gates, for_candidate = np.split(kernel, [2 * op.units], -1)
        z, r = np.split(a[:, : 2 * op.units] + h @ for_gates, 2, -1)
        if op.reset_after:
            n = cells.gru_reset(r, h @ for_candidate + op.weights["recurrent_bias"], gate)
        else:
            n = cells.gru_reset(r, h, gate) @ for_candidate
        return [cells.gru_update(z, a[:, 2 * op.units :] + n, h, gate, act)]
    if isinstance(op, ConvLSTM):
        a = a + _convolve(h, kernel, np.zeros(4 * op.units), op.state_window)
    else:
        a = a + h @ kernel
    i, f, g, o = np.split(a, 4, -1)
    return cells.lstm(i, f, g, o, c, gate, act)


def _convolve(x: Tensor, kernel: Array, bias: Array, window: Window) -> Tensor:
    channels, filters = kernel.shape[-2:]
    weights = {"kernel": kernel, "bias": bias}
    return apply(Conv(**window._asdict(), channels=channels, filters=filters, weights=weights), x)
