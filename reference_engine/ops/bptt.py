"""Backpropagation through time: a recurrent layer's pass, recorded step by step.

A tape's arrays are (steps, features, batch), in processing order. With the batch last, every gate
of a step is one contiguous block, which NumPy runs several times faster than a slice of columns.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from reference_engine import cells
from reference_engine.derivatives import Differentiable
from reference_engine.shapes import Array

State = tuple[Array, ...]


def _activated(value: Array) -> Array:
    """The cells' activation for a gate that the tape has already activated."""
    return value


def _flat(steps: Array) -> Array:
    """From (steps, features, batch) to (features, steps * batch)."""
    return steps.swapaxes(0, 1).reshape(steps.shape[1], -1)


class Tape:
    """The loops over time, with masks and direction. A subclass adds one step each way.

    Each step reads `[x; 1; h]`, so that one product with `[kernel; bias; recurrent_kernel]` gives
    its pre-activations, and one product after the loop gives all the weights' gradients.
    """

    def __init__(self, layer: Any, x: Array, mask: Array | None, initial: Sequence[Array]) -> None:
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

        self.act = Differentiable(layer.activation, axis=-2)
        self.gate = Differentiable(getattr(layer, "gate_activation", layer.activation), axis=-2)
        # The gates before and after their activations share memory where that loses nothing.
        self.before = np.empty((self.steps, len(layer.gates), self.units, rows), layer.dtype)
        apart = self.act.needs_input or self.gate.needs_input
        self.after = np.empty_like(self.before) if apart else self.before
        self.products = self.before.reshape(self.steps, -1, rows)
        self.matrix = np.vstack([layer.weights[n] for n in ("kernel", "bias", "recurrent_kernel")])
        self.prepare(layer)
        self._run()

    def prepare(self, layer: Any) -> None:
        self.transposed = np.ascontiguousarray(self.matrix.T)
        self.recurrent = self.matrix[self.width + 1 :]

    def step(self, t: int) -> None:
        """Write the states after step `t`."""
        raise NotImplementedError

    def step_back(self, t: int, delta: Array, *grads: Array) -> State:
        """From the gradients of the states after step `t`, those of the states before it.

        The gradients of the step's pre-activations go into `delta`.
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
        for t, (anyone, everyone) in reversed(list(enumerate(self._coverage()))):
            if arriving is not None:
                grads = (grads[0] + arriving[t], *grads[1:])
            if everyone:
                grads = self.step_back(t, deltas[t], *grads)
            elif anyone and self.mask is not None:
                real = self.mask[t].astype(deltas.dtype)
                through = self.step_back(t, deltas[t], *(grad * real for grad in grads))
                grads = tuple(a + b * (1 - real) for a, b in zip(through, grads, strict=True))
            else:
                deltas[t] = 0
        flat = _flat(deltas.reshape(self.steps, -1, deltas.shape[-1]))
        d_initial = tuple(grad.T for grad in grads)
        return self.input_gradient(flat) if to_input else None, d_initial, self.gradients(flat)

    def new_deltas(self) -> Array:
        return np.empty_like(self.before)

    def input_gradient(self, deltas: Array) -> Array:
        dx = self.matrix[: self.width] @ deltas[: self.matrix.shape[1]]
        return dx.reshape(self.width, self.steps, -1).T[:, self.order]

    def gradients(self, deltas: Array) -> dict[str, Array]:
        return self.split(_flat(self.reads[:-1]) @ deltas.T)

    def split(self, matrix: Array) -> dict[str, Array]:
        kernel, bias, recurrent_kernel = np.split(matrix, [self.width, self.width + 1])
        return {"kernel": kernel, "recurrent_kernel": recurrent_kernel, "bias": bias}


class SimpleTape(Tape):
    def step(self, t: int) -> None:
        self.act.apply(np.matmul(self.transposed, self.reads[t], self.products[t]), self.h[t + 1])

    def step_back(self, t: int, delta: Array, *grads: Array) -> State:
        # In a padded row `h` is not the activation's output, but there the gradient is zero.
        return (
            self.recurrent @ self.act.pull(self.products[t], self.h[t + 1], grads[0], delta[0]),
        )


class LSTMTape(Tape):
    """Its blocks are input, forget, output, cell, so that one call activates the three gates."""

    def prepare(self, layer: Any) -> None:
        self.matrix = self._swap_last_blocks(self.matrix)
        super().prepare(layer)
        self.c = self.states[1]
        self.act_c = np.empty_like(self.c[1:])

    @staticmethod
    def _swap_last_blocks(matrix: Array) -> Array:
        return matrix.reshape(len(matrix), 4, -1).take((0, 1, 3, 2), axis=1).reshape(matrix.shape)

    def step(self, t: int) -> None:
        np.matmul(self.transposed, self.reads[t], self.products[t])
        before, after = self.before[t], self.after[t]
        self.gate.apply(before[:3], after[:3])
        slots = [self.act_c[t], after[3]]  # the cell activates its candidate first, then `c`

        def act(value: Array) -> Array:
            return self.act.apply(value, slots.pop())

        self.h[t + 1], self.c[t + 1] = cells.lstm(
            after[0], after[1], before[3], after[2], self.c[t], _activated, act
        )

    def step_back(self, t: int, delta: Array, *grads: Array) -> State:
        before, after, act_c = self.before[t], self.after[t], self.act_c[t]
        through_act = partial(self.act.pull, self.c[t + 1], act_c)
        delta[0], delta[1], dg, delta[2], dc = cells.lstm_backward(
            grads[0],
            grads[1],
            after[0],
            after[1],
            after[3],
            after[2],
            self.c[t],
            act_c,
            through_act,
        )
        self.gate.pull(before[:3], after[:3], delta[:3], delta[:3])
        self.act.pull(before[3], after[3], dg, delta[3])
        return self.recurrent @ delta.reshape(-1, delta.shape[-1]), dc

    def gradients(self, deltas: Array) -> dict[str, Array]:
        return self.split(self._swap_last_blocks(_flat(self.reads[:-1]) @ deltas.T))


class GRUTape(Tape):
    """What both forms share. They differ in how the reset gate reaches the candidate."""

    def prepare(self, layer: Any) -> None:
        super().prepare(layer)
        self.both = 2 * self.units
        self.to_gates, self.to_candidate = np.split(self.transposed, [self.both])
        self.from_gates, self.from_candidate = np.split(self.recurrent, [self.both], axis=1)

    def candidate(self, t: int, r: Array, out: Array) -> None:
        """Write the candidate's pre-activation."""
        raise NotImplementedError

    def candidate_back(self, t: int, r: Array, delta: Array) -> tuple[Array, Array]:
        """The gradients of `r` and of the old `h`, from the candidate's in `delta`."""
        raise NotImplementedError

    def step(self, t: int) -> None:
        before, after = self.before[t], self.after[t]
        np.matmul(self.to_gates, self.reads[t], self.products[t, : self.both])
        self.gate.apply(before[:2], after[:2])
        self.candidate(t, after[1], before[2])
        n = self.act.apply(before[2], after[2])
        self.h[t + 1] = cells.gru_update(after[0], n, self.h[t], _activated, _activated)

    def step_back(self, t: int, delta: Array, *grads: Array) -> State:
        before, after, gates = self.before[t], self.after[t], delta[:2]
        delta[0], dn, dh = cells.gru_update_backward(grads[0], after[0], after[2], self.h[t])
        self.act.pull(before[2], after[2], dn, delta[2])
        delta[1], by_candidate = self.candidate_back(t, after[1], delta)
        self.gate.pull(before[:2], after[:2], gates, gates)
        dh += by_candidate
        dh += self.from_gates @ gates.reshape(self.both, -1)
        return (dh,)


class ResetBeforeTape(GRUTape):
    def prepare(self, layer: Any) -> None:
        super().prepare(layer)
        self.reset_reads = np.zeros_like(self.reads[:-1])  # [x; 1; r * h]
        self.reset_reads[:, : self.width + 1] = self.reads[:-1, : self.width + 1]

    def candidate(self, t: int, r: Array, out: Array) -> None:
        self.reset_reads[t, self.width + 1 :] = cells.gru_reset(r, self.h[t], _activated)
        np.matmul(self.to_candidate, self.reset_reads[t], out)

    def candidate_back(self, t: int, r: Array, delta: Array) -> tuple[Array, Array]:
        return cells.gru_reset_backward(self.from_candidate @ delta[2], r, self.h[t])

    def gradients(self, deltas: Array) -> dict[str, Array]:
        gates = _flat(self.reads[:-1]) @ deltas[: self.both].T
        return self.split(np.hstack([gates, _flat(self.reset_reads) @ deltas[self.both :].T]))


class ResetAfterTape(GRUTape):
    """Its deltas have a fourth block, for the recurrent product that the reset gate scales."""

    def prepare(self, layer: Any) -> None:
        super().prepare(layer)
        self.input_part, recurrent = np.split(self.to_candidate, [self.width + 1], axis=1)
        self.state_part = np.hstack([layer.weights["recurrent_bias"].T, recurrent])  # reads [1; h]
        self.scaled = np.empty_like(self.h[1:])

    def new_deltas(self) -> Array:
        return np.empty((self.steps, 4, *self.h.shape[1:]), self.h.dtype)

    def candidate(self, t: int, r: Array, out: Array) -> None:
        product = np.matmul(self.state_part, self.reads[t, self.width :], self.scaled[t])
        np.matmul(self.input_part, self.reads[t, : self.width + 1], out)
        out += cells.gru_reset(r, product, _activated)

    def candidate_back(self, t: int, r: Array, delta: Array) -> tuple[Array, Array]:
        dr, delta[3] = cells.gru_reset_backward(delta[2], r, self.scaled[t])
        return dr, self.from_candidate @ delta[3]

    def gradients(self, deltas: Array) -> dict[str, Array]:
        reads = _flat(self.reads[:-1])
        gates, candidate, product = np.split(deltas.T, [self.both, 3 * self.units], axis=1)
        state_part = reads[self.width :] @ product
        last_block = np.vstack([reads[: self.width + 1] @ candidate, state_part[1:]])
        matrix = np.hstack([reads @ gates, last_block])
        return self.split(matrix) | {"recurrent_bias": state_part[:1]}
