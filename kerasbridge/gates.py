"""Every foreign gate order, and the one way to move between orders."""

from typing import Literal

import numpy as np

from reference_engine import GRU, LSTM, SimpleRNN

Source = Literal["fused", "keras1", "torch", "onnx"]
Orders = dict[str, tuple[str, ...]]  # by cell

_FUSED: Orders = {cell.__name__: cell.gates for cell in (SimpleRNN, LSTM, GRU)}
# Keras 2, Keras 3, CuDNN layers and RustyML all use the fused order.
ORDERS: dict[str, Orders] = {
    "fused": _FUSED,
    "keras1": _FUSED | {"LSTM": ("input", "cell", "forget", "output")},
    "torch": _FUSED | {"GRU": ("reset", "update", "candidate")},
    "onnx": _FUSED | {"LSTM": ("input", "output", "forget", "cell")},
}
LETTERS = {"SimpleRNN": "[h]", "LSTM": "[i|f|g|o]", "GRU": "[z|r|h]"}


def reorder(array: np.ndarray, cell: str, source: Source, target: Source) -> np.ndarray:
    """Rearrange the gate blocks along the last axis."""
    order = ORDERS[source][cell]
    if order == ORDERS[target][cell]:
        return array
    blocks = dict(zip(order, np.split(array, len(order), axis=-1), strict=True))
    return np.concatenate([blocks[gate] for gate in ORDERS[target][cell]], axis=-1)


def fuse_gru_biases(for_input: np.ndarray, for_state: np.ndarray) -> dict[str, np.ndarray]:
    """A `reset_after` GRU's two `[z|r|h]` bias rows as `bias` and `recurrent_bias`.

    Only the gates' biases may be added: the reset gate scales the candidate's recurrent one.
    """
    gates = 2 * len(for_input) // 3
    bias = np.concatenate([for_input[:gates] + for_state[:gates], for_input[gates:]])
    return {"bias": bias[None], "recurrent_bias": for_state[None, gates:]}


def split_gru_biases(bias: np.ndarray, recurrent_bias: np.ndarray) -> np.ndarray:
    """The reverse: two `[z|r|h]` rows, for the input and for the state."""
    return np.vstack([bias, np.pad(recurrent_bias, ((0, 0), (2 * recurrent_bias.size, 0)))])
