"""The cells as routines for training: forwards, and backwards by differentiating the same code."""

from collections.abc import Callable
from typing import Any, NamedTuple

from reference_engine.fast.emit import Word, cases, chunks, each
from reference_engine.fast.gates import StageFunction
from reference_engine.fast.native import Floats, Int, Ints
from reference_engine.fast.target import LANES
from reference_engine.functions.activations import Activation
from reference_engine.functions.cells import Unary, V
from reference_engine.functions.derivatives import FROM_OUTPUT, Differentiable

# Those whose slopes use no other NumPy functions than a `Vector` has.
DIFFERENTIABLE = frozenset({"linear", "relu", "tanh", "sigmoid", "hard_sigmoid"})


class StageData(NamedTuple):
    """One stage of one step, for some rows. A row of any state is `width` floats."""

    rows: Int
    real: Ints  # for each row, 0 or 1
    width: Int  # whole vectors
    h: Floats
    c: Floats
    kept: Floats  # the pre-activations, in strips; the way back leaves their gradients there
    strip_pitch: Int
    # Forwards: the input's and the state's share of each gate, then the cell's results.
    # Backwards: the gradients from the sequence and from the next product, then the states'.
    first: Floats
    second: Floats
    new_h: Floats
    new_c: Floats


class Form(NamedTuple):
    """What a stage's routines are compiled for, besides its cell."""

    gates: int
    apart: bool  # the last gate's two shares are not simply summed, so both are kept
    last: bool  # its results are the states
    gate: Activation
    act: Activation


class _Traced:
    """A vector that knows its slope with respect to each one that it was made from."""

    def __init__(self, value: Any, *sources: tuple["_Traced", Any]) -> None:
        self.value, self.sources = value, sources
        self.grad = value.filled(value.builder, -0.0)  # adding this zero compiles to nothing

    def __add__(self, other: "_Traced") -> "_Traced":
        return _Traced(self.value + other.value, (self, 1.0), (other, 1.0))

    def __mul__(self, other: "_Traced") -> "_Traced":
        return _Traced(self.value * other.value, (self, other.value), (other, self.value))

    def __rsub__(self, number: float) -> "_Traced":
        return _Traced(number - self.value, (self, -1.0))

    def pull(self, grad: Any) -> None:
        self.grad = self.grad + grad
        for source, slope in self.sources:
            source.pull(grad * slope)


def _traced(activation: Activation) -> Callable[[_Traced], _Traced]:
    slope, parameters = FROM_OUTPUT[activation.name], Differentiable(activation).parameters

    def function(x: _Traced) -> _Traced:
        y = activation.function(x.value)
        return _Traced(y, (x, slope(y, *parameters)))

    return function


def _places(s: StageData, form: Form, row: Word, unit: Word) -> list[Word]:
    strips = ((s.width * slot + unit) // LANES for slot in range(form.gates + form.apart))
    return [s.kept + strip * s.strip_pitch + row * LANES for strip in strips]


def _results(
    cell: StageFunction,
    form: Form,
    real: int,
    kept: list[V],
    zero: V,
    h: V,
    c: V,
    *functions: Unary,
) -> tuple[Any, ...]:
    """The stage's results. A padded row keeps its states."""
    b = [zero] * (form.gates - form.apart) + kept[form.gates :]
    return cell(kept[: form.gates], b, h, c, *functions) if real else (h, c)


def forwards(s: StageData, cell: StageFunction, form: Form) -> None:
    """The routine that runs one stage, and keeps its pre-activations."""
    with each(s.rows) as row:
        for real in cases(s.real[row], (0, 1)):
            with chunks(s.width, LANES) as (unit, _):
                starts = [(row * form.gates + gate) * s.width + unit for gate in range(form.gates)]
                a, b = ([(share + n).load() for n in starts] for share in (s.first, s.second))
                summed = form.gates - form.apart
                kept = [a[gate] + b[gate] for gate in range(summed)] + a[summed:] + b[summed:]
                for place, value in zip(_places(s, form, row, unit), kept, strict=True):
                    place.store(value)
                at = row * s.width + unit
                operands = row.constant(-0.0), (s.h + at).load(), (s.c + at).load()
                new = _results(
                    cell, form, real, kept, *operands, form.gate.function, form.act.function
                )
                for target, value in zip((s.new_h, s.new_c), new, strict=False):
                    (target + at).store(value)


def backwards(s: StageData, cell: StageFunction, form: Form) -> None:
    """The routine that replaces one stage's pre-activations by their gradients."""
    with each(s.rows) as row:
        for real in cases(s.real[row], (0, 1)):
            with chunks(s.width, LANES) as (unit, _):
                at, places = row * s.width + unit, _places(s, form, row, unit)
                *kept, h, c = (_Traced(place.load()) for place in (*places, s.h + at, s.c + at))
                dh, dc = (s.second + at).load(), (s.new_c + at).load()
                if form.last:
                    dh = dh + (s.new_h + at).load() + (s.first + at).load()
                else:
                    h.pull((s.new_h + at).load())
                operands = _Traced(row.constant(-0.0)), h, c, _traced(form.gate), _traced(form.act)
                new = _results(cell, form, real, kept, *operands)
                for result, grad in zip(new, (dh, dc), strict=False):
                    result.pull(grad)
                for place, value in zip(
                    (*places, s.new_h + at, s.new_c + at), (*kept, h, c), strict=True
                ):
                    place.store(value.grad)
