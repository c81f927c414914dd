"""Each cell's arithmetic, written once for NumPy arrays, SIMD vectors and training.

The arguments are pre-activations, state and the activation functions. Only arithmetic operators
appear here: matrix products, masks and direction belong to the time loop. A SimpleRNN's cell is
its activation alone.
"""

from collections.abc import Callable
from typing import Any, Protocol, Self, TypeVar

from reference_engine.utils.arrays import Array


class Arithmetic(Protocol):
    """An array, a SIMD vector or a traced value."""

    def __add__(self, other: Self, /) -> Any: ...
    def __mul__(self, other: Self, /) -> Any: ...
    def __rsub__(self, other: float, /) -> Any: ...


V = TypeVar("V", bound=Arithmetic)
Unary = Callable[[Any], Any]  # such as an activation


def activated(gate: V) -> V:
    """The function to pass for gates that are activated already."""
    return gate


def lstm(i: V, f: V, g: V, o: V, c: V, gate: Unary, act: Unary) -> tuple[V, V]:
    """The new `h` and `c`."""
    c = gate(f) * c + gate(i) * act(g)
    return gate(o) * act(c), c


def gru_reset(r: V, value: V, gate: Unary) -> V:
    """Apply the reset gate: to `h` before its product or, with `reset_after`, to the product."""
    return gate(r) * value


def gru_update(z: V, n: V, h: V, gate: Unary, act: Unary) -> V:
    """The new `h`."""
    z = gate(z)
    return z * h + (1.0 - z) * act(n)


# The derivatives. Each `d` arrives as the slope of that block's activation, and is scaled in place
# to the slope of a new state with respect to the block's pre-activation. Gates arrive activated.
# None of this depends on a gradient, so training does it for many steps at once.


def lstm_slopes(
    di: Array,
    df: Array,
    dg: Array,
    do: Array,
    dc: Array,
    i: Array,
    g: Array,
    o: Array,
    c: Array,
    act_c: Array,
) -> None:
    """Of the new `c` for `di`, `df` and `dg`; of the new `h` for `do` and the new `c`'s `dc`."""
    di *= g
    df *= c
    dg *= i
    do *= act_c
    dc *= o


def gru_slopes(dz: Array, dr: Array, dn: Array, z: Array, n: Array, h: Array, value: Array) -> None:
    """Of the new `h` for `dz` and `dn`; of `gru_reset(r, value)` for `dr`."""
    dz *= h - n
    dr *= value
    dn *= 1.0 - z
