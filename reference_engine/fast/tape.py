"""Backpropagation through time in compiled routines, with the rows shared among threads.

Arrays are (steps, batch, width) in processing order, and every gate is padded to whole vectors.
The pre-activations lie in strips like packed weights, so that their gradients, which overwrite
them, enter the products where they are. No sum's order depends on the number of threads.
"""

import math
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from reference_engine.fast import compiler
from reference_engine.fast.adjoint import DIFFERENTIABLE, Form, StageData, backwards, forwards
from reference_engine.fast.gates import Stage, stages_of
from reference_engine.fast.native import aligned_zeros
from reference_engine.fast.product import TILE_ROWS, Product, multiply, strip_size
from reference_engine.fast.replay import RoutineCall, replayer
from reference_engine.fast.target import LANES, vectors
from reference_engine.fast.thread_pool import useful_threads
from reference_engine.ops import Recurrent
from reference_engine.ops.recurrence import State
from reference_engine.utils import threads
from reference_engine.utils.arrays import Array


def tapes_for(op: Recurrent) -> Callable[..., Any] | None:
    """A stand-in for `op.tape_type`, for one thread, or None. It reuses the tapes' memory."""
    if not {activation.name for activation in op.activations} <= DIFFERENTIABLE:
        return None
    idle: dict[Any, deque[CompiledTape]] = defaultdict(deque)

    def record(layer: Recurrent, x: Array, *rest: Any) -> CompiledTape:
        pool = idle[x.shape]
        # A cycle would keep the memory until Python's next full collection.
        tape = pool.pop() if pool else CompiledTape(layer, x.shape, weakref.proxy(pool))
        tape.run(x, *rest)
        return tape

    return record


def _zeros(*shape: int) -> Array:
    return aligned_zeros(math.prod(shape)).reshape(shape)


class _Packed:
    """The right side of products: (strips, 1 + depth, lanes), each strip headed by its bias."""

    def __init__(self, depth: int, blocks: int, units: int) -> None:
        self.depth, self.width = depth, blocks * vectors(units) * LANES
        self.pitch = strip_size(depth)
        self.strips = _zeros(blocks, vectors(units), self.pitch // LANES, LANES)

    def fill(self, matrix: Array, start: int = 1) -> None:
        """From (rows, blocks, units)."""
        target = self.strips[:, :, start : start + len(matrix)].transpose(2, 0, 1, 3)
        whole, rest = divmod(matrix.shape[2], LANES)
        target[:, :, :whole] = matrix[..., : whole * LANES].reshape(target[:, :, :whole].shape)
        target[:, :, -1, :rest] = matrix[..., whole * LANES :]


class CompiledTape:
    """As `bptt.Tape`, for inputs of one shape and a single way back.

    Its results are views, which hold until `backward` has returned it to `pool` and it runs again.
    """

    def __init__(self, layer: Recurrent, shape: tuple[int, ...], pool: deque[Any]) -> None:
        self.layer, self.pool, self.stages = layer, pool, stages_of(layer)
        (self.rows, self.steps, self.features), self.units = shape, layer.units
        rows, steps, units, gates = self.rows, self.steps, self.units, len(layer.gates)
        self.order = slice(None, None, -1 if layer.reverse else 1)
        self.width = width = vectors(units) * LANES
        self.apart = "recurrent_bias" in layer.weights

        self.x = np.ones((steps, rows, self.features + 1), layer.dtype)  # the 1 multiplies the bias
        self.real = np.ones((steps, rows), np.int64)
        self.h, self.c, self.reset_h = (_zeros(steps + 1, rows, width) for _ in range(3))
        self.reads = [self.h, self.reset_h]  # by each stage's product
        self.shares = _zeros(2, rows, gates * width)
        self.kept = _Packed(steps * rows, gates + self.apart, units)
        self.arriving = _zeros(steps if layer.return_sequences else 1, rows, width)
        # The gradient of `h` has two parts: through the next product, and past it.
        self.through, self.dh, self.dc = _zeros(3, rows, width)
        self.dx = _zeros(steps, rows, vectors(self.features) * LANES)
        # The gradients of the kernel, the bias, the recurrent kernel and the recurrent bias.
        self.d_matrix = _zeros(self.features + units + 2, gates, width)

        sizes = [len(stage.blocks) for stage in self.stages]
        self.kernels = [_Packed(self.features, size, units) for size in sizes]
        self.recurrent = [_Packed(units, size, units) for size in sizes]
        self.to_state = [_Packed(size * units, 1, units) for size in sizes]
        self.to_input = _Packed(gates * units, 1, self.features)

        # Offsets in `kept` of each gate's units: for the input's share, and for the state's.
        self.state_slots = [*range(gates - 1), gates if self.apart else gates - 1]
        strip, lane = np.divmod(np.add.outer(np.arange(gates + 1) * width, np.arange(units)), LANES)
        self.input_columns = strip * self.kept.pitch + lane
        self.state_columns = [
            self.input_columns[[self.state_slots[b] for b in stage.blocks]] for stage in self.stages
        ]
        self.counting = np.arange(max(rows, width, self.features + 1), dtype=np.int64)
        self.x_starts, self.h_starts = (
            np.arange(steps * rows, dtype=np.int64) * a.shape[2] for a in (self.x, self.h)
        )

        self.multiply = compiler.routine(multiply)
        count = useful_threads(steps * rows * layer.param_count / 4, threads.limit)
        self.tasks = min(count, math.ceil(rows / TILE_ROWS))
        self.forwards = replayer(self._step, self.tasks, steps)
        self.backwards = [
            replayer(partial(self._step_back, to_input), self.tasks, steps)
            for to_input in (False, True)
        ]
        self.sum_up = replayer(self._weight_products, self.tasks, 1)

    def run(self, x: Array, mask: Array | None, initial: Sequence[Array]) -> None:
        self.x[self.order, :, :-1] = x.swapaxes(0, 1)
        self.real[self.order] = 1 if mask is None else mask.T
        if mask is not None:
            self.x[self.real == 0, :-1] = 0  # padding may hold NaN
        for history, start in zip((self.h, self.c), initial, strict=False):
            history[0, :, : self.units] = start
        for index, (kernel, state) in enumerate(zip(self.kernels, self.recurrent, strict=True)):
            kernel.fill(self._blocks("bias", index), start=0)
            kernel.fill(self._blocks("kernel", index))
            state.fill(self._blocks("recurrent_kernel", index))
        if self.apart:
            extra = np.pad(self.layer.weights["recurrent_bias"][:, None], ((0, 0), (2, 0), (0, 0)))
            self.recurrent[0].fill(extra, start=0)
        self.forwards()
        self.sequence = self.h[1:, :, : self.units][self.order].swapaxes(0, 1)
        self.final_state = tuple(a[-1, :, : self.units] for a in (self.h, self.c)[: len(initial)])

    def backward(
        self, d_sequence: Array | None, d_final: Sequence[Array], to_input: bool
    ) -> tuple[Array | None, State, dict[str, Array]]:
        units, features = self.units, self.features
        arriving = 0 if d_sequence is None else d_sequence.swapaxes(0, 1)
        self.arriving[self.order, :, :units] = arriving
        self.through[:] = self.dc[:] = 0
        for total, grad in zip((self.dh, self.dc), d_final, strict=False):
            total[:, :units] = grad
        for index, packed in enumerate(self.to_state):
            packed.fill(self._blocks("recurrent_kernel", index).reshape(units, -1).T[:, None])
        if to_input:
            self.to_input.fill(self.layer.weights["kernel"].T[:, None])
        self.backwards[to_input]()
        self.sum_up()
        self.pool.append(self)
        matrix = self.d_matrix[..., :units].reshape(len(self.d_matrix), -1)
        weights = {
            "kernel": matrix[:features],
            "bias": matrix[features : features + 1],
            "recurrent_kernel": matrix[features + 1 : -1],
            "recurrent_bias": matrix[-1:, -units:],
        }
        d_initial = tuple(d[:, :units] for d in (self.dh + self.through, self.dc)[: len(d_final)])
        dx = self.dx[self.order, :, :features].swapaxes(0, 1) if to_input else None
        return dx, d_initial, weights

    def _blocks(self, name: str, stage: int) -> Array:
        """A stage's part of a weight, as (rows, blocks, units)."""
        weight, blocks = self.layer.weights[name], self.stages[stage].blocks
        return weight.reshape(len(weight), -1, self.units)[:, blocks[0] : blocks[-1] + 1]

    def _step(self, task: int, t: int) -> list[RoutineCall]:
        rows, calls = _share(self.rows, task, self.tasks), []
        a, b = self.shares[:, rows]
        for index, stage in enumerate(self.stages):
            last = stage is self.stages[-1]
            new = (self.h[t + 1], self.c[t + 1]) if last else (self.reset_h[t], self.c[t])
            calls += [
                self._product(self.x[t, rows], self.counting, self.kernels[index], a),
                self._product(self.reads[index][t, rows], self.counting, self.recurrent[index], b),
                self._cell(forwards, stage, t, rows, a, b, *(state[rows] for state in new)),
            ]
        return calls

    def _step_back(self, to_input: bool, task: int, done: int) -> list[RoutineCall]:
        rows, t, calls = _share(self.rows, task, self.tasks), self.steps - 1 - done, []
        deltas, through = self._kept(t, rows)[0], self.through[rows]
        grads = self.arriving[t % len(self.arriving), rows], through, self.dh[rows], self.dc[rows]
        for index, stage in reversed(list(enumerate(self.stages))):
            calls += [
                self._cell(backwards, stage, t, rows, *grads),
                self._product(deltas, self.state_columns[index], self.to_state[index], through),
            ]
        if to_input:
            calls.append(self._product(deltas, self.input_columns, self.to_input, self.dx[t, rows]))
        return calls

    def _weight_products(self, task: int, _: int) -> list[RoutineCall]:
        """Some rows of the weights' gradients, each a product over all steps and rows."""
        out, x, edge = self.d_matrix, (self.x, self.x_starts), self.features + 1
        terms = [(*x, block, out[:edge, block]) for block in range(out.shape[1])]
        terms += [
            (reads, self.h_starts, self.state_slots[block], out[edge:-1, block])
            for reads, stage in zip(self.reads, self.stages, strict=False)
            for block in stage.blocks
        ]
        if self.apart:
            terms.append((self.x[..., -1], self.x_starts, -1, out[-1:, -1]))
        calls: list[RoutineCall] = []
        for left, starts, slot, target in terms:
            rows = _share(len(target), task, self.tasks)
            product = Product(
                *(
                    rows.stop - rows.start,
                    left,
                    self.counting[rows.start :],
                    1,
                    starts,
                    len(starts),
                ),
                *(self.kept.strips[slot], self.kept.pitch, self.width),
                *(target, self.counting[rows.start :], out[0].size, 0),
            )
            calls.append((self.multiply, product))
        return calls

    def _kept(self, t: int, rows: slice) -> Array:
        """For each slot, these rows of its first strip."""
        return self.kept.strips[:, 0, 1 + t * self.rows :][:, rows]

    def _product(self, left: Array, columns: Array, right: _Packed, out: Array) -> RoutineCall:
        return self.multiply, Product(
            *(len(left), left, self.counting, left.shape[1], columns, right.depth),
            *(right.strips, right.pitch, right.width, out, self.counting, right.width, 0),
        )

    def _cell(
        self, write: Callable[..., None], stage: Stage, t: int, rows: slice, *others: Array
    ) -> RoutineCall:
        form = Form(
            len(stage.blocks), self.apart, stage is self.stages[-1], *self.layer.activations
        )
        return compiler.routine(write, stage.cell, form), StageData(
            *(rows.stop - rows.start, self.real[t, rows], self.width),
            *(self.h[t, rows], self.c[t, rows]),
            *(self._kept(t, rows)[stage.blocks[0]], self.kept.pitch, *others),
        )


def _share(total: int, task: int, tasks: int) -> slice:
    return slice(total * task // tasks, total * (task + 1) // tasks)
