"""ConvLSTM: NumPy's time loop around compiled convolutions and gates."""

from collections.abc import Callable
from typing import Any

from numpy import ascontiguousarray, empty

from reference_engine.fast import compiler
from reference_engine.fast.emit import chunks, each
from reference_engine.fast.feedforward import feedforward_kernel
from reference_engine.fast.native import FLOAT
from reference_engine.fast.rowwise import RowBlock, sweep
from reference_engine.fast.target import LANES
from reference_engine.functions import cells
from reference_engine.functions.activations import Activation
from reference_engine.ops import ConvLSTM
from reference_engine.ops.recurrence import State, Step
from reference_engine.utils.arrays import Array
from reference_engine.utils.forks import cached_property
from reference_engine.utils.quiet import quietly


def conv_lstm_kernel(op: ConvLSTM) -> Callable[..., tuple[Array, ...]]:
    """A compiled stand-in for `op.run`."""

    @quietly
    def run(*inputs: Any) -> tuple[Array, ...]:
        compiled = op.derived(_Compiled, lambda: _Compiled(**op.settings(), weights=op.weights))
        y, h, c = compiled.run(*inputs)
        return y.copy() if y is h else y, h.copy(), c.copy()

    return run


class _Compiled(ConvLSTM):
    @cached_property
    def _convolutions(self) -> list[Callable[[Array], tuple[Array, ...]]]:
        products: list[Any] = list(self.products().values())
        return list(map(feedforward_kernel, products))

    def project(self, x: Array) -> Array:
        (frames,) = self._convolutions[0](x.reshape(-1, *x.shape[2:]))
        return frames.reshape(x.shape[:2] + frames.shape[1:])

    def stepper(self, rows: int) -> Step:
        kernel, units = compiler.kernel(sweep), self.units
        routine = compiler.routine(_gates, *self.activations)

        def step(projected: Array, state: State) -> State:
            (a,) = self._convolutions[1](state[0])
            new = empty((2, *a.shape[:-1], units), FLOAT)
            new[1], projected = state[1], ascontiguousarray(projected.reshape(a.shape), FLOAT)
            kernel(routine, a.size // (4 * units), units, a, new, projected)
            return new[0], new[1]

        return step


def _gates(r: RowBlock, gate: Activation, act: Activation) -> None:
    """`x` and `other` are the two shares of the gates; `y` holds all of `h`, then all of `c`."""
    with each(r.height) as row, chunks(r.width, LANES) as (unit, count):
        starts = ((row * 4 + block) * r.width + unit for block in range(4))
        i, f, g, o = ((r.x + s).load_first(count) + (r.other + s).load_first(count) for s in starts)
        h = r.y + row * r.width + unit
        c = h + r.height * r.width
        new = cells.lstm(i, f, g, o, c.load_first(count), gate.function, act.function)
        h.store_first(count, new[0])
        c.store_first(count, new[1])
