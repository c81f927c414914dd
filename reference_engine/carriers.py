"""How each op that looks back in time continues from one chunk to the next."""

from dataclasses import dataclass, replace

import numpy as np

from reference_engine.backends import Kernel
from reference_engine.graph import Node
from reference_engine.ops import Op
from reference_engine.ops.linear import Attention
from reference_engine.ops.recurrent import Recurrent
from reference_engine.ops.reduce import Cumsum, Reduce
from reference_engine.ops.shape import Pad, Positions, Slice
from reference_engine.ops.windows import Conv, Pool, Sliding
from reference_engine.shapes import Array, Dim, TensorType, dtype_of, fixed, with_dim

Memory = dict[str, Array]
Result = tuple[tuple[Array, ...], Memory]


@dataclass(frozen=True)
class Carrier:
    """An op's memory between chunks. `axis` is the time axis of its first input."""

    op: Op
    axis: int

    def start(self, x: TensorType, *others: TensorType | None) -> Memory:
        raise NotImplementedError

    def step(self, kernel: Kernel, memory: Memory, *inputs: Array) -> Result:
        """The outputs for a chunk, which may be empty, and the next memory."""
        raise NotImplementedError

    def growing_axis(self, part: str) -> int | None:
        """The axis along which this part of the memory may change its size."""
        return self.axis if part in ("steps", "key", "value") else None

    def filled(self, x: TensorType, steps: Dim, value: float = 0) -> Array:
        shape = [fixed(dim, "a streamed value") for dim in with_dim(x.shape, self.axis, steps)]
        return np.full(shape, value, dtype_of(x.kind, self.op.dtype))

    def part(self, x: Array, start: int | None, stop: int | None = None) -> Array:
        return x[(slice(None),) * self.axis + (slice(start, stop),)]


_ZERO = np.zeros((), np.int64)
_ZERO.flags.writeable = False


@dataclass(frozen=True)
class RecurrentCarrier(Carrier):
    """The cell's state. Masks and initial states add what it takes to place the zero outputs."""

    op: Recurrent

    def start(self, x: TensorType, *others: TensorType | None) -> Memory:
        shape = self.filled(x, 0).shape
        memory = dict(zip(self.op.state_names, self.op.zero_state(shape), strict=True))
        if others and others[0] is not None:
            memory["shown"] = np.full(shape[0], self.op.masked_output == "state")
        return memory | ({"started": _ZERO} if others[1:] else {})

    def step(self, kernel: Kernel, memory: Memory, *inputs: Array) -> Result:
        op, (x, mask, *initial) = self.op, (*inputs, None) if len(inputs) == 1 else inputs
        if not initial or memory["started"]:
            initial = [memory[name] for name in op.state_names]
        y, *state = kernel(x, mask, *initial)
        after = dict(zip(op.state_names, state, strict=True))
        if "started" in memory:
            after["started"] = _ZERO + 1
        if mask is not None:
            # The output repeats across the chunks' edge, so start from the step before it.
            since = np.concatenate([memory["shown"][:, None], mask], axis=1)
            shown = op.shown(since)
            after["shown"] = shown[:, -1] if op.return_sequences else shown
            if not op.return_sequences:
                y = op.blank(state[0], shown)
            elif op.masked_output == "previous":
                leading = shown[:, 1:] & ~op.shown(mask)
                y = y + op.blank(np.expand_dims(initial[0], 1), leading)
        return (y, *state), after


@dataclass(frozen=True)
class WindowCarrier(Carrier):
    """The steps that later windows still need, and how many a long stride has yet to skip."""

    op: Sliding  # without padding in time
    lead: int  # zeros before the first step

    def start(self, x: TensorType, *others: TensorType | None) -> Memory:
        return {"steps": self.filled(x, self.lead), "skip": _ZERO}

    def step(self, kernel: Kernel, memory: Memory, *inputs: Array) -> Result:
        x, skip = np.concatenate([memory["steps"], inputs[0]], self.axis), int(memory["skip"])
        (y,) = self.op.run(self.part(x, skip))
        used = skip + y.shape[self.axis] * self.op.strides[self.axis - 1]
        skip = max(used - x.shape[self.axis], 0)
        return (y,), {"steps": self.part(x, used).copy(), "skip": _ZERO + skip}


@dataclass(frozen=True)
class PadCarrier(Carrier):
    op: Pad

    def start(self, x: TensorType, *others: TensorType | None) -> Memory:
        return {"skip": _ZERO}

    def step(self, kernel: Kernel, memory: Memory, *inputs: Array) -> Result:
        y = self.part(kernel(*inputs)[0], int(memory["skip"]))
        return (y,), {"skip": _ZERO + self.op.widths[self.axis][0]}


@dataclass(frozen=True)
class CropCarrier(Carrier):
    """`[start:-held]`: skips the first steps, and holds back the latest."""

    op: Slice

    def start(self, x: TensorType, *others: TensorType | None) -> Memory:
        return {"steps": self.filled(x, 0), "skip": _ZERO + (self.op.start or 0)}

    def step(self, kernel: Kernel, memory: Memory, *inputs: Array) -> Result:
        x, skip = np.concatenate([memory["steps"], inputs[0]], self.axis), int(memory["skip"])
        length = x.shape[self.axis]
        ready = max(length + (self.op.stop or 0), 0)
        after = {"steps": self.part(x, ready).copy(), "skip": _ZERO + max(skip - ready, 0)}
        return (self.part(x, skip, ready),), after


class LastStepCarrier(Carrier):
    def start(self, x: TensorType, *others: TensorType | None) -> Memory:
        return {"last": self.filled(x, 1)}

    def step(self, kernel: Kernel, memory: Memory, *inputs: Array) -> Result:
        last = self.part(inputs[0], -1).copy() if inputs[0].shape[self.axis] else memory["last"]
        return (last,), {"last": last}


class PositionsCarrier(Carrier):
    def start(self, x: TensorType, *others: TensorType | None) -> Memory:
        return {"count": _ZERO}

    def step(self, kernel: Kernel, memory: Memory, *inputs: Array) -> Result:
        (positions,) = kernel(*inputs)
        return (positions + memory["count"],), {"count": memory["count"] + len(positions)}


class CumsumCarrier(Carrier):
    def start(self, x: TensorType, *others: TensorType | None) -> Memory:
        return {"total": self.filled(x, 1)}

    def step(self, kernel: Kernel, memory: Memory, *inputs: Array) -> Result:
        (sums,) = kernel(np.concatenate([memory["total"], inputs[0]], self.axis))
        return (self.part(sums, 1),), {"total": self.part(sums, -1).copy()}


@dataclass(frozen=True)
class ReduceCarrier(Carrier):
    """The result so far along time, which the op's own kernel then finishes."""

    op: Reduce

    def start(self, x: TensorType, *others: TensorType | None) -> Memory:
        return {"total": self.filled(x, 1), "count": _ZERO}

    def step(self, kernel: Kernel, memory: Memory, *inputs: Array) -> Result:
        (x,), total, mean = inputs, memory["total"], self.op.function == "mean"
        count = int(memory["count"]) + x.shape[self.axis]
        if x.shape[self.axis]:
            x = np.concatenate([total, x], self.axis) if memory["count"] else x
            total = getattr(x, "sum" if mean else self.op.function)(self.axis, keepdims=True)
        y = kernel(total / max(count, 1) if mean else total)
        return y, {"total": total, "count": _ZERO + count}


@dataclass(frozen=True)
class AttentionCarrier(Carrier):
    """Every key and value so far."""

    op: Attention

    def start(self, x: TensorType, *others: TensorType | None) -> Memory:
        key, value = (self.filled(other, 0) for other in others if other)
        return {"key": key, "value": value}

    def step(self, kernel: Kernel, memory: Memory, *inputs: Array) -> Result:
        key = np.concatenate([memory["key"], inputs[1]], self.axis)
        value = np.concatenate([memory["value"], inputs[2]], self.axis)
        outputs = self.op.run(inputs[0], key, value, past=memory["key"].shape[self.axis])
        return outputs, {"key": key, "value": value}


def carrier_for(node: Node, axis: int, x: TensorType) -> Carrier | None:
    """The carrier of a node whose first input has time along `axis`; None if it reads ahead."""
    match op := node.op:
        case Recurrent(reverse=False) if axis == 1:
            return RecurrentCarrier(op, axis)
        case Conv() | Pool() if 0 < axis < x.rank - 1:
            return _window_carrier(op, axis, x)
        case Pad(mode="constant") if op.widths[axis][1] == 0:
            return PadCarrier(op, axis)
        case Slice(start=-1, stop=None, step=1):
            return LastStepCarrier(op, axis)
        case Slice(step=1) if (op.start or 0) >= 0 and (op.stop is None or op.stop < 0):
            return CropCarrier(op, axis)
        case Positions():
            return PositionsCarrier(op, axis)
        case Cumsum():
            return CumsumCarrier(op, axis)
        case Reduce() if not op.function.startswith("arg"):
            return ReduceCarrier(op, axis)
        case Attention(causal=True) if axis == 2 and not any(node.inputs[3:]):
            return AttentionCarrier(op, axis)
    return None


def _window_carrier(op: Sliding, axis: int, x: TensorType) -> Carrier | None:
    if op.padding == "same" and op.size[axis - 1] > 1:
        return None
    pads = list(op.window.pads(x.shape[1:-1]))
    (lead, tail), pads[axis - 1] = pads[axis - 1], (0, 0)
    if tail or (lead and isinstance(op, Pool)):
        return None
    return WindowCarrier(replace(op, padding=tuple(pads)), axis, lead)
