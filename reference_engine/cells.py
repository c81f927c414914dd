"""Each cell's arithmetic, written once for NumPy arrays, SIMD vectors and training.

The arguments are pre-activations, state and the activation functions. Only arithmetic operators
appear here: matrix products, masks and direction belong to the time loop. A SimpleRNN's cell is
its activation alone.
"""

from collections.abc import Callable
from typing import Any

Function = Callable[[Any], Any]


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


# The derivatives take the gates after their activations, and give gradients with respect to those.


def lstm_backward(
    dh: Any, dc: Any, i: Any, f: Any, g: Any, o: Any, c: Any, act_c: Any, through_act: Function
) -> tuple[Any, Any, Any, Any, Any]:
    """The gradients of `i`, `f`, `g`, `o` and the old `c`, from those of the new `h` and `c`.

    `act_c` is the new `c` after its activation, back through which `through_act` leads.
    """
    dc = dc + through_act(dh * o)
    return dc * g, dc * c, dc * i, dh * act_c, dc * f


def gru_reset_backward(grad: Any, r: Any, value: Any) -> tuple[Any, Any]:
    """The gradients of `r` and `value`."""
    return grad * value, grad * r


def gru_update_backward(dh: Any, z: Any, n: Any, h: Any) -> tuple[Any, Any, Any]:
    """The gradients of `z`, `n` and the old `h`."""
    kept = dh * z
    return dh * (h - n), dh - kept, kept
