"""SimpleRNN, LSTM and GRU on fused weights, and the LSTM cell over images."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, Literal

import numpy as np
from numpy.typing import ArrayLike

from reference_engine import cells
from reference_engine.activations import LINEAR, SIGMOID, TANH, Activation
from reference_engine.errors import ConfigError, ShapeError, TrainingError, WeightError
from reference_engine.layout import packed_copy, per_channel
from reference_engine.ops import bptt
from reference_engine.ops.base import Grads, Layer, Pullback, glorot_uniform, orthogonal
from reference_engine.ops.timeloop import State, scan
from reference_engine.ops.windows import Padding, Window, convolve
from reference_engine.shapes import Array, Shape, TensorType, fixed, same

Step = Callable[[Array, State], State]
_FEW = 1 << 12  # elements, below which a NumPy call costs more than its arithmetic
_done = LINEAR.function  # the gate function for gates that one call has activated together


def by_gate(matrix: Array, gates: int) -> Array:
    """A view of the column blocks as a stack of matrices."""
    return matrix.reshape(len(matrix), gates, -1).swapaxes(0, 1)


def _times(h: Array, matrices: Array) -> Array:
    """`h @ matrices`. BLAS would repack them for two or three rows, but not for one at a time."""
    if 1 < len(h) < 4 and matrices.size > 4 * _FEW:
        return (h[:, None] @ matrices[..., None, :, :])[..., 0, :]
    return h @ matrices


@dataclass(frozen=True, eq=False)
class Recurrent(Layer):
    """Inputs `(x, mask, *initial_state)`, all but `x` optional; outputs `(y, *final_state)`.

    `x` is (batch, steps, features), and `mask` is (batch, steps), true at real steps.
    With `reverse`, steps are processed last to first, but a sequence is returned in input order.

    At a masked step the state is kept, and `masked_output` decides the output: `previous` repeats
    the last real output and is zero before the first; `state` is `h`, which differs from that only
    under a non-zero initial state; `zero` is zero.
    """

    input_dim: int
    units: int
    activation: Activation = TANH
    _: KW_ONLY
    return_sequences: bool = False
    reverse: bool = False
    masked_output: Literal["previous", "state", "zero"] = "previous"
    stateful: bool = False  # `Model.predict` carries the state from call to call
    use_bias: bool = True

    gates: ClassVar[tuple[str, ...]]  # the column blocks, in order
    state_names: ClassVar[tuple[str, ...]] = ("h",)

    def check(self) -> None:
        self._positive("input_dim", "units")

    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        width = len(self.gates) * self.units
        return {
            "kernel": (self.input_dim, width),
            "recurrent_kernel": (self.units, width),
            "bias": (1, width),
        }

    def initial_weights(self, rng: "np.random.Generator") -> dict[str, Array]:
        forget_bias = [float(self.use_bias and gate == "forget") for gate in self.gates]
        return {name: np.zeros(shape) for name, shape in self.weight_shapes().items()} | {
            "kernel": np.hstack(
                [glorot_uniform(rng, self.input_dim, self.units) for _ in self.gates]
            ),
            "recurrent_kernel": np.hstack([orthogonal(rng, self.units) for _ in self.gates]),
            "bias": np.repeat([forget_bias], self.units, axis=1),
        }

    @property
    def listed_gates(self) -> tuple[str, ...]:
        """The order in which `set_gate_weights` takes the gates."""
        return self.gates

    def set_gate_weights(self, *triples: Sequence[ArrayLike], **named: Sequence[ArrayLike]) -> None:
        """Set the weights from one `(kernel, recurrent_kernel, bias)` per gate.

        They come by name, or in the order input, forget, cell, output for LSTM, and reset, update,
        candidate for GRU. A GRU's `recurrent_bias` stays as it is.
        """
        given = dict(zip(self.listed_gates, triples, strict=False)) | named
        if len(triples) + len(named) != len(self.gates) or given.keys() != set(self.gates):
            gates = ", ".join(self.listed_gates)
            raise WeightError(f"{self.kind} takes a (kernel, recurrent_kernel, bias) for: {gates}")
        names = ("kernel", "recurrent_kernel", "bias")
        expected = [(*self.weights[name].shape[:-1], self.units) for name in names]
        for gate, triple in given.items():
            if (shapes := [np.shape(array) for array in triple]) != expected:
                raise WeightError(
                    f"{self.kind}'s {gate} gate needs shapes {expected}, not {shapes}"
                )
        blocks = zip(*(given[gate] for gate in self.gates), strict=True)
        fused = {name: np.concatenate(b, axis=-1) for name, b in zip(names, blocks, strict=True)}
        self.set_weights(**{**self.weights, **fused})

    def state_shape(self, shape: Shape) -> Shape:
        if len(shape) != 3:
            raise ShapeError(f"needs a 3-D input (batch, steps, features), but got shape {shape}")
        same(shape[2], self.input_dim, "the input's and the kernel's widths")
        return shape[0], self.units

    def infer(
        self, x: TensorType, mask: TensorType | None = None, *initial: TensorType
    ) -> list[TensorType]:
        state = self.state_shape(x.expect("float"))
        if mask is not None:
            for ours, theirs in zip(x.shape, mask.expect("bool", 2), strict=False):
                same(ours, theirs, "the input's and the mask's sizes")
        if initial and len(initial) != len(self.state_names):
            raise ShapeError(f"needs {len(self.state_names)} initial states, not {len(initial)}")
        for given in initial:
            for ours, theirs in zip(state, given.expect("float", len(state)), strict=True):
                same(ours, theirs, "the state's and the initial state's sizes")
        y = (*x.shape[:2], *state[1:]) if self.return_sequences else state
        return [TensorType(y), *[TensorType(state)] * len(self.state_names)]

    def mixes(self, x: TensorType, *others: TensorType | None) -> Shape:
        return x.shape[1:]

    def zero_state(self, shape: Shape) -> State:
        zeros = np.zeros([fixed(n, "a state") for n in self.state_shape(shape)], self.dtype)
        return (zeros,) * len(self.state_names)

    def run(self, x: Array, mask: Array | None = None, *initial: Array) -> tuple[Array, ...]:
        sequence, state = scan(self, x, mask, initial or self.zero_state(x.shape))
        y = state[0] if sequence is None else sequence
        return (y if mask is None else self.masked(y, mask, bool(initial)), *state)

    def masked(self, h: Array, mask: Array, has_initial_state: bool) -> Array:
        """The output, from the `h` that masked steps have kept."""
        blanks = self.masked_output == "zero" or has_initial_state
        return self.blank(h, self.shown(mask)) if blanks else h

    def record(
        self,
        x: Array,
        mask: Array | None = None,
        *initial: Array,
        tapes: Callable[..., bptt.Tape] | None = None,
    ) -> tuple[tuple[Array, ...], Pullback]:
        zeros = self.zero_state(x.shape)
        tape = (tapes or self.tape_type)(self, x, mask, initial or zeros)
        y = tape.sequence if self.return_sequences else tape.final_state[0]
        blanks = self.masked_output == "zero" or initial
        shown = self.shown(mask) if mask is not None and blanks else None

        def pullback(grads: Grads, to_input: bool) -> tuple[Grads, dict[str, Array]]:
            dy = grads[0] if grads[0] is None or shown is None else self.blank(grads[0], shown)
            final = [zeros[0] if grad is None else grad for grad in grads[1:]]
            if dy is not None and not self.return_sequences:
                dy, final[0] = None, final[0] + dy
            dx, d_initial, weights = tape.backward(dy, final, to_input)
            return [dx, None, *d_initial], weights

        return (y if shown is None else self.blank(y, shown), *tape.final_state), pullback

    @property
    def tape_type(self) -> type[bptt.Tape]:
        raise NotImplementedError

    def shown(self, mask: Array) -> Array:
        """Where the output is `h` rather than zero: (batch, steps), or (batch,) for a last step."""
        if self.masked_output == "state":
            return np.ones(mask.shape if self.return_sequences else len(mask), bool)
        order = slice(None, None, -1 if self.reverse else 1)
        shown = mask[:, order]
        if self.masked_output == "previous":
            shown = np.logical_or.accumulate(shown, axis=1)
        # A streamed chunk may arrive here with no steps.
        return shown[:, order] if self.return_sequences else np.logical_or.reduce(shown[:, -1:], 1)

    @staticmethod
    def blank(y: Array, shown: Array) -> Array:
        return np.where(np.expand_dims(shown, tuple(range(shown.ndim, y.ndim))), y, 0)

    def project(self, x: Array) -> Array:
        """The inputs' share of the pre-activations in one product, as (steps, gates, *state).

        NumPy is several times quicker on a gate that is contiguous than on a block of columns.
        """
        kernel, bias, gates = self.weights["kernel"], self.weights["bias"], len(self.gates)
        (steps, batch, width), rows = x.shape, x.shape[0] * x.shape[1]
        if rows > 2 * width:  # then a column of ones is the cheaper way to add the bias
            extended = np.ones((steps, batch, width + 1), x.dtype)
            extended[..., :-1] = x
            a = extended.reshape(rows, width + 1) @ by_gate(np.vstack([kernel, bias]), gates)
        else:
            a = x.reshape(rows, width) @ by_gate(kernel, gates)
            a += by_gate(bias, gates)
        return a.reshape(gates, steps, batch, self.units).swapaxes(0, 1)

    def stepper(self) -> Step:
        """The function from one step's projected input and a state to the next state."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class SimpleRNN(Recurrent):
    gates = ("hidden",)
    tape_type = bptt.SimpleTape

    def stepper(self) -> Step:
        recurrent, act = self.weights["recurrent_kernel"], self.activation.function
        return lambda a, state: (act(a[0] + _times(state[0], recurrent)),)


@dataclass(frozen=True, eq=False, kw_only=True)
class LSTM(Recurrent):
    gate_activation: Activation = SIGMOID

    gates = ("input", "forget", "cell", "output")
    state_names = ("h", "c")

    @property
    def tape_type(self) -> type[bptt.Tape]:
        return bptt.LSTMTape

    def stepper(self) -> Step:
        gate, act = self.gate_activation.function, self.activation.function
        recurrent = by_gate(self.weights["recurrent_kernel"], 4)

        def step(projected: Array, state: State) -> State:
            a = _times(state[0], recurrent)
            a += projected
            if a.size < _FEW:
                gates = gate(a)
                return cells.lstm(gates[0], gates[1], a[2], gates[3], state[1], _done, act)
            return cells.lstm(a[0], a[1], a[2], a[3], state[1], gate, act)

        return step


@dataclass(frozen=True, eq=False, kw_only=True)
class GRU(Recurrent):
    """With `reset_after`, the reset gate scales the candidate's recurrent product and its own
    `recurrent_bias`. No weights of the same size give that function without it."""

    gate_activation: Activation = SIGMOID
    reset_after: bool = False

    gates = ("update", "reset", "candidate")
    listed_gates = ("reset", "update", "candidate")

    @property
    def tape_type(self) -> type[bptt.Tape]:
        return bptt.ResetAfterTape if self.reset_after else bptt.ResetBeforeTape

    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        extra = {"recurrent_bias": (1, self.units)} if self.reset_after else {}
        return super().weight_shapes() | extra

    def stepper(self) -> Step:
        gate, act = self.gate_activation.function, self.activation.function
        recurrent = by_gate(self.weights["recurrent_kernel"], 3)
        for_gates, for_candidate = recurrent[:2], recurrent[2]
        recurrent_bias = self.weights.get("recurrent_bias")

        def reset_before(a: Array, state: State) -> State:
            gates = gate(a[:2] + _times(state[0], for_gates))
            candidate = _times(cells.gru_reset(gates[1], state[0], _done), for_candidate)
            candidate += a[2]
            return (cells.gru_update(gates[0], candidate, state[0], _done, act),)

        def reset_after(a: Array, state: State) -> State:
            product = _times(state[0], recurrent)
            gates = gate(a[:2] + product[:2])
            candidate = cells.gru_reset(gates[1], product[2] + recurrent_bias, _done)
            candidate += a[2]
            return (cells.gru_update(gates[0], candidate, state[0], _done, act),)

        return reset_after if self.reset_after else reset_before


@dataclass(frozen=True, eq=False, kw_only=True)
class ConvLSTM(LSTM):
    """The LSTM cell with convolutions for products; `x` is (batch, steps, *space, channels).

    The window settings apply to the input. The state's convolution keeps the size.
    """

    size: tuple[int, ...]
    strides: tuple[int, ...]
    dilation: tuple[int, ...]
    padding: Padding

    def check(self) -> None:
        super().check()
        self.window.check()

    @property
    def window(self) -> Window:
        return Window(self.size, self.strides, self.dilation, self.padding)

    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        shapes = super().weight_shapes()
        return shapes | {name: self.size + shapes[name] for name in ("kernel", "recurrent_kernel")}

    def initial_weights(self, rng: "np.random.Generator") -> dict[str, Array]:
        raise ConfigError("ConvLSTM needs weights")

    @property
    def tape_type(self) -> type[bptt.Tape]:
        raise TrainingError("ConvLSTM has no backward pass")

    def state_shape(self, shape: Shape) -> Shape:
        same(shape[-1] if shape else 0, self.input_dim, "the input's and the kernel's channels")
        return (shape[0], *self.window.output_space(shape[2:-1]), self.units)

    @property
    def state_window(self) -> Window:
        ones = (1,) * len(self.size)
        return Window(self.size, ones, ones, "same")

    def project(self, x: Array) -> Array:
        """As (steps, batch, *space, gates * units): a step separates the gates after its sum."""
        frames = convolve(x.reshape(-1, *x.shape[2:]), self.weights["kernel"], self.window)
        frames = per_channel(np.add, frames, self.weights["bias"], out=frames)
        return frames.reshape(x.shape[:2] + frames.shape[1:])

    def stepper(self) -> Step:
        gate, act = self.gate_activation.function, self.activation.function
        recurrent, window = self.weights["recurrent_kernel"], self.state_window

        def step(projected: Array, state: State) -> State:
            a = convolve(state[0], recurrent, window)
            a += projected
            i, f, g, o = packed_copy(np.moveaxis(a.reshape(*a.shape[:-1], 4, self.units), -2, 0))
            return cells.lstm(i, f, g, o, state[1], gate, act)

        return step
