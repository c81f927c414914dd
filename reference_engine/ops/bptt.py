"""Backpropagation through time: a recurrent layer's pass, recorded step by step.

A tape's arrays are (steps, features, batch), in processing order. With the batch last, every gate
of a step is one contiguous block, which NumPy runs several times faster than a slice of columns.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from reference_engine.functions import cells
from reference_engine.functions.derivatives import Differentiable
from reference_engine.ops.recurrence import State
from reference_engine.utils.arrays import Array

if TYPE_CHECKING:
    from reference_engine.ops.recurrent import Recurrent

_BLOCK_ELEMENTS = 1 << 14  # of one gate, in the steps that are linearised together


def _flat(steps: Array) -> Array:
    """From (steps, features, batch) to (features, steps * batch)."""
    return steps.swapaxes(0, 1).reshape(steps.shape[1], -1)


class Tape:
    """The loops over time, with masks and direction. A subclass adds one step each way.

    Each step reads `[x; 1; h]`, so that one product with `[kernel; bias; recurrent_kernel]` gives
    its pre-activations, and one product after the loop gives all the weights' gradients.
    """

    def __init__(
        self, layer: "Recurrent", x: Array, mask: Array | None, initial: Sequence[Array]
    ) -> None:
        (rows, self.steps, self.width), self.units = x.shape, layer.units
        self.order = slice(None, None, -1 if layer.reverse else 1)
        self.mask = None if mask is None else mask.T[self.order]
        self.reads = np.empty((self.steps + 1, self.width + 1 + self.units, rows), layer.dtype)
        x = x if mask is None else np.where(mask[..., None], x, 0)  # padding may hold NaN
        self.reads[:-1, : self.width] = x.transpose(1, 2, 0)[self.order]
        self.reads[:, self.width] = 1
        self.h = self.reads[:, self.width + 1 :]
        self.states = [self.h, *(np.empty_like(self.h) for _ in initial[1:])]
        for history, start in zip(self.states, initial, strict=True):
            history[0] = start.T

        self.gate, self.act = (Differentiable(a, axis=-2) for a in layer.activations)
        # The gates before and after their activations share memory where that loses nothing.
        self.before = np.empty((self.steps, len(layer.gates), self.units, rows), layer.dtype)
        apart = self.act.needs_input or self.gate.needs_input
        self.after = np.empty_like(self.before) if apart else self.before
        self.products = self.before.reshape(self.steps, -1, rows)
        self.matrix = np.vstack([layer.weights[n] for n in ("kernel", "bias", "recurrent_kernel")])
        self.prepare(layer)
        self._run()

    def prepare(self, layer: "Recurrent") -> None:
        self.transposed = np.ascontiguousarray(self.matrix.T)
        self.recurrent = self.matrix[self.width + 1 :]

    def step(self, t: int) -> None:
        """Write the states after step `t`."""
        raise NotImplementedError

    def linearise(self, span: slice, slopes: Array) -> None:
        """Write the part of some steps' derivatives that no gradient affects."""
        raise NotImplementedError

    def step_back(self, t: int, delta: Array, *grads: Array) -> State:
        """From the gradients of the states after step `t`, those of the states before it.

        `delta` holds the step's slopes, and is left with its pre-activations' gradients.
        """
        raise NotImplementedError

    def _coverage(self) -> list[tuple[bool, bool]]:
        """For each step, whether any row and whether every row is real."""
        if self.mask is None:
            return [(True, True)] * self.steps
        return [(n > 0, n == self.mask.shape[1]) for n in self.mask.sum(1).tolist()]

    def _run(self) -> None:
        for t, (anyone, everyone) in enumerate(self._coverage()):
            if anyone:
                self.step(t)
            if self.mask is not None and not everyone:
                for history in self.states:
                    history[t + 1] = np.where(self.mask[t], history[t + 1], history[t])

    @property
    def sequence(self) -> Array:
        """`h` after every step: (batch, steps, units), in input order."""
        return self.h[1:][self.order].transpose(2, 0, 1)

    @property
    def final_state(self) -> State:
        return tuple(history[-1].T for history in self.states)

    def backward(
        self, d_sequence: Array | None, d_final: Sequence[Array], to_input: bool
    ) -> tuple[Array | None, State, dict[str, Array]]:
        """The gradients of the input, of the initial state and of the weights."""
        deltas = self.new_deltas()
        grads = tuple(np.ascontiguousarray(grad.T) for grad in d_final)
        arriving = None if d_sequence is None else d_sequence.transpose(1, 2, 0)[self.order]
        real = None if self.mask is None else self.mask.astype(deltas.dtype)
        block, ready = max(1, _BLOCK_ELEMENTS // self.h[0].size), self.steps
        for t, (anyone, everyone) in reversed(list(enumerate(self._coverage()))):
            if anyone and t < ready:
                ready = max(0, t + 1 - block)
                self.linearise(slice(ready, t + 1), deltas[ready : t + 1])
            if arriving is not None:
                grads = (grads[0] + arriving[t], *grads[1:])
            if everyone:
                grads = self.step_back(t, deltas[t], *grads)
            elif anyone and real is not None:
                entering = [grad * real[t] for grad in grads]
                through = self.step_back(t, deltas[t], *entering)
                for total, grad, part in zip(through, grads, entering, strict=True):
                    total += np.subtract(grad, part, part)  # a padded row's passes unchanged
                grads = through
            else:
                deltas[t] = 0
        flat = _flat(deltas.reshape(self.steps, -1, deltas.shape[-1]))
        d_initial = tuple(grad.T for grad in grads)
        return self.input_gradient(flat) if to_input else None, d_initial, self.gradients(flat)

    def new_deltas(self) -> Array:
        return np.empty_like(self.before)

    def input_gradient(self, deltas: Array) -> Array:
        dx = np.dot(self.matrix[: self.width], deltas[: self.matrix.shape[1]])
        return dx.reshape(self.width, self.steps, -1).T[:, self.order]

    def gradients(self, deltas: Array) -> dict[str, Array]:
        return self.split(self.summed(self.reads[:-1], deltas))

    def summed(self, reads: Array, deltas: Array) -> Array:
        """The gradient of the weights between these reads and deltas, over all steps and rows."""
        return np.dot(deltas, reads.swapaxes(1, 2).reshape(-1, reads.shape[1])).T

    def split(self, matrix: Array) -> dict[str, Array]:
        kernel, rest = matrix[: self.width], matrix[self.width :]
        return {"kernel": kernel, "recurrent_kernel": rest[1:], "bias": rest[:1]}


class SimpleTape(Tape):
    """The tape of a SimpleRNN."""

    def step(self, t: int) -> None:
        self.act.apply(np.dot(self.transposed, self.reads[t], self.products[t]), self.h[t + 1])

    def linearise(self, span: slice, slopes: Array) -> None:
        # In a padded row `h` is not the activation's output, but there the gradient is zero.
        self.act.slope(self.products[span], self.h[1:][span], slopes[:, 0])

    def step_back(self, t: int, delta: Array, *grads: Array) -> State:
        delta *= grads[0]
        return (np.dot(self.recurrent, self.act.mix(self.h[t + 1], delta[0])),)


class LSTMTape(Tape):
    """Its blocks are output, input, forget, cell: the three gates lie together, and so do the
    three that make `c`."""

    def prepare(self, layer: "Recurrent") -> None:
        self.matrix = np.roll(self.matrix, self.units, axis=1)
        super().prepare(layer)
        self.c = self.states[1]
        self.act_c, self.c_to_h = np.empty((2, *self.c[1:].shape), self.c.dtype)

    def step(self, t: int) -> None:
        np.dot(self.transposed, self.reads[t], self.products[t])
        before, after = self.before[t], self.after[t]
        self.gate.apply(before[:3], after[:3])
        slots = [self.act_c[t], after[3]]  # the cell activates its candidate first, then `c`

        def act(value: Array) -> Array:
            return self.act.apply(value, slots.pop())

        self.h[t + 1], self.c[t + 1] = cells.lstm(
            after[1], after[2], before[3], after[0], self.c[t], cells.activated, act
        )

    def linearise(self, span: slice, slopes: Array) -> None:
        before, after, act_c = self.before[span], self.after[span], self.act_c[span]
        self.gate.slope(before[:, :3], after[:, :3], slopes[:, :3])
        self.act.slope(before[:, 3], after[:, 3], slopes[:, 3])
        dc = self.act.slope(self.c[1:][span], act_c, self.c_to_h[span])
        (do, di, df, dg), (o, i, _, g) = slopes.swapaxes(0, 1), after.swapaxes(0, 1)
        cells.lstm_slopes(di, df, dg, do, dc, i, g, o, self.c[span], act_c)

    def step_back(self, t: int, delta: Array, *grads: Array) -> State:
        dh, dc = grads
        dc = dc + self.act.mix(self.act_c[t], dh * self.c_to_h[t])
        by_h, by_c = delta[0], delta[1:]
        by_h *= dh
        by_c *= dc
        if self.gate.mixes or self.act.mixes:
            self.gate.mix(self.after[t, :3], delta[:3])
            self.act.mix(self.after[t, 3], delta[3])
        return np.dot(self.recurrent, delta.reshape(-1, dh.shape[1])), dc * self.after[t, 2]

    def gradients(self, deltas: Array) -> dict[str, Array]:
        return self.split(np.roll(self.summed(self.reads[:-1], deltas), -self.units, axis=1))


class GRUTape(Tape):
    """What both forms share. They differ in how the reset gate reaches the candidate."""

    scaled: Array  # what the reset gate multiplies

    def prepare(self, layer: "Recurrent") -> None:
        super().prepare(layer)
        self.both = 2 * self.units
        self.to_gates, self.to_candidate = (
            self.transposed[: self.both],
            self.transposed[self.both :],
        )
        self.from_gates = self.recurrent[:, : self.both].copy()
        self.from_candidate = self.recurrent[:, self.both :].copy()

    def candidate(self, t: int, r: Array, out: Array) -> None:
        """Write the candidate's pre-activation."""
        raise NotImplementedError

    def candidate_back(self, r: Array, delta: Array, dn: Array) -> Array:
        """Carry the candidate's gradient to the reset gate's in `delta`, and to the old `h`."""
        raise NotImplementedError

    def step(self, t: int) -> None:
        before, after = self.before[t], self.after[t]
        np.dot(self.to_gates, self.reads[t], self.products[t, : self.both])
        self.gate.apply(before[:2], after[:2])
        self.candidate(t, after[1], before[2])
        n = self.act.apply(before[2], after[2])
        self.h[t + 1] = cells.gru_update(after[0], n, self.h[t], cells.activated, cells.activated)

    def linearise(self, span: slice, slopes: Array) -> None:
        before, after = self.before[span], self.after[span]
        self.gate.slope(before[:, :2], after[:, :2], slopes[:, :2])
        self.act.slope(before[:, 2], after[:, 2], slopes[:, 2])
        (dz, dr, dn), (z, _, n) = slopes.swapaxes(0, 1)[:3], after.swapaxes(0, 1)
        cells.gru_slopes(dz, dr, dn, z, n, self.h[span], self.scaled[span])

    def step_back(self, t: int, delta: Array, *grads: Array) -> State:
        after, by_h = self.after[t], delta[:3:2]
        by_h *= grads[0]
        dh = self.candidate_back(after[1], delta, self.act.mix(after[2], delta[2]))
        dh += grads[0] * after[0]
        dh += np.dot(self.from_gates, self.gate.mix(after[:2], delta[:2]).reshape(self.both, -1))
        return (dh,)


class ResetBeforeTape(GRUTape):
    """The tape of a GRU that applies its reset gate to `h`, before the product."""

    def prepare(self, layer: "Recurrent") -> None:
        super().prepare(layer)
        self.scaled = self.h
        self.reset_reads = np.zeros_like(self.reads[:-1])  # [x; 1; r * h]
        self.reset_reads[:, : self.width + 1] = self.reads[:-1, : self.width + 1]

    def candidate(self, t: int, r: Array, out: Array) -> None:
        self.reset_reads[t, self.width + 1 :] = cells.gru_reset(r, self.h[t], cells.activated)
        np.dot(self.to_candidate, self.reset_reads[t], out)

    def candidate_back(self, r: Array, delta: Array, dn: Array) -> Array:
        grad = np.dot(self.from_candidate, dn)
        delta[1] *= grad
        return grad * r

    def gradients(self, deltas: Array) -> dict[str, Array]:
        gates = self.summed(self.reads[:-1], deltas[: self.both])
        return self.split(np.hstack([gates, self.summed(self.reset_reads, deltas[self.both :])]))


class ResetAfterTape(GRUTape):
    """Its deltas have a fourth block, for the recurrent product that the reset gate scales."""

    def prepare(self, layer: "Recurrent") -> None:
        super().prepare(layer)
        self.input_part = self.to_candidate[:, : self.width + 1].copy()
        self.state_part = np.hstack([layer.weights["recurrent_bias"].T, self.from_candidate.T])
        self.scaled = np.empty_like(self.h[1:])

    def new_deltas(self) -> Array:
        return np.empty((self.steps, 4, *self.h.shape[1:]), self.h.dtype)

    def candidate(self, t: int, r: Array, out: Array) -> None:
        scaled = np.dot(self.state_part, self.reads[t, self.width :], self.scaled[t])
        np.dot(self.input_part, self.reads[t, : self.width + 1], out)
        out += cells.gru_reset(r, scaled, cells.activated)

    def candidate_back(self, r: Array, delta: Array, dn: Array) -> Array:
        delta[1] *= dn
        return np.dot(self.from_candidate, np.multiply(dn, r, delta[3]))

    def gradients(self, deltas: Array) -> dict[str, Array]:
        reads = self.reads[:-1]
        gates, candidate, scaled = np.split(deltas, [self.both, 3 * self.units])
        state_part = self.summed(reads[:, self.width :], scaled)
        last_block = np.vstack([self.summed(reads[:, : self.width + 1], candidate), state_part[1:]])
        matrix = np.hstack([self.summed(reads, gates), last_block])
        return self.split(matrix) | {"recurrent_bias": state_part[:1]}
