"""Each cell's arithmetic, written once for NumPy arrays, SIMD vectors and training.

The arguments are pre-activations, state and the activation functions. Only arithmetic operators
appear here: matrix products, masks and direction belong to the time loop. A SimpleRNN's cell is
its activation alone.
"""

from collections.abc import Callable
from typing import Any

Function = Callable[[Any], Any]


def activated(gate: Any) -> Any:
    """The function to pass for gates that are activated already."""
    return gate


def lstm(i: Any, f: Any, g: Any, o: Any, c: Any, gate: Function, act: Function) -> tuple[Any, Any]:
    """The new `h` and `c`."""
    c = gate(f) * c + gate(i) * act(g)
    return gate(o) * act(c), c


def gru_reset(r: Any, value: Any, gate: Function) -> Any:
    """Apply the reset gate: to `h` before its product or, with `reset_after`, to the product."""
    return gate(r) * value


def gru_update(z: Any, n: Any, h: Any, gate: Function, act: Function) -> Any:
    """The new `h`."""
    z = gate(z)
    return z * h + (1.0 - z) * act(n)


# The derivatives. Each `d` arrives as the slope of that block's activation, and is scaled in place
# to the slope of a new state with respect to the block's pre-activation. Gates arrive activated.
# None of this depends on a gradient, so training does it for many steps at once.


def lstm_slopes(
    di: Any, df: Any, dg: Any, do: Any, dc: Any, i: Any, g: Any, o: Any, c: Any, act_c: Any
) -> None:
    """Of the new `c` for `di`, `df` and `dg`; of the new `h` for `do` and the new `c`'s `dc`."""
    di *= g
    df *= c
    dg *= i
    do *= act_c
    dc *= o


def gru_slopes(dz: Any, dr: Any, dn: Any, z: Any, n: Any, h: Any, value: Any) -> None:
    """Of the new `h` for `dz` and `dn`; of `gru_reset(r, value)` for `dr`."""
    dz *= h - n
    dr *= value
    dn *= 1.0 - z
