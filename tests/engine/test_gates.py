"""One-unit cells against their equations, worked out in scalars.

Every weight differs from every other, so any swap of gates changes the result.
"""

from math import exp, tanh

import numpy as np
import pytest

from reference_engine import GRU, LSTM, Activation, SimpleRNN

X = [0.5, -1.0]


def sigmoid(x):
    return 1 / (1 + exp(-x))


def run(kind, *weights, **options):
    cell = kind(1, 1, return_sequences=True, dtype="float64", **options)
    cell.set_weights(*([row] for row in weights))
    return cell.predict(np.reshape(X, (1, 2, 1))).ravel().tolist()


def test_simple_rnn():
    h1 = tanh(0.5 * 0.3 + 0.1)
    h2 = tanh(-0.3 + 0.7 * h1 + 0.1)
    assert run(SimpleRNN, [0.3], [0.7], [0.1]) == pytest.approx([h1, h2], abs=1e-12)


@pytest.mark.parametrize(
    ("activation", "gate"),
    [
        ("sigmoid", sigmoid),
        (Activation("hard_sigmoid", 0.2), lambda a: min(max(0.2 * a + 0.5, 0), 1)),
        (Activation("hard_sigmoid", 1 / 6), lambda a: min(max(a / 6 + 0.5, 0), 1)),
    ],
)
def test_lstm_blocks_are_input_forget_cell_output(activation, gate):
    c1 = gate(0.05 + 0.01) * tanh(0.15 + 0.03)
    h1 = gate(0.2 + 2.7) * tanh(c1)
    c2 = gate(-0.2 + 0.6 * h1 + 0.02) * c1
    c2 += gate(-0.1 + 0.5 * h1 + 0.01) * tanh(-0.3 + 0.7 * h1 + 0.03)
    h2 = gate(-0.4 + 0.8 * h1 + 2.7) * tanh(c2)
    weights = [0.1, 0.2, 0.3, 0.4], [0.5, 0.6, 0.7, 0.8], [0.01, 0.02, 0.03, 2.7]
    assert run(LSTM, *weights, gate_activation=activation) == pytest.approx([h1, h2], abs=1e-12)


GRU_WEIGHTS = [0.1, 0.2, 0.3], [0.5, 0.6, 0.7], [0.01, 0.02, 0.03]


def test_gru_blocks_are_update_reset_candidate():
    h1 = (1 - sigmoid(0.05 + 0.01)) * tanh(0.15 + 0.03)
    z, r = sigmoid(-0.1 + 0.5 * h1 + 0.01), sigmoid(-0.2 + 0.6 * h1 + 0.02)
    h2 = z * h1 + (1 - z) * tanh(-0.3 + (r * h1) * 0.7 + 0.03)
    assert run(GRU, *GRU_WEIGHTS) == pytest.approx([h1, h2], abs=1e-12)


def test_reset_after_scales_the_recurrent_bias_too():
    h1 = (1 - sigmoid(0.05 + 0.01)) * tanh(0.15 + 0.03 + sigmoid(0.1 + 0.02) * 0.9)
    z, r = sigmoid(-0.1 + 0.5 * h1 + 0.01), sigmoid(-0.2 + 0.6 * h1 + 0.02)
    h2 = z * h1 + (1 - z) * tanh(-0.3 + 0.03 + r * (h1 * 0.7 + 0.9))
    assert run(GRU, *GRU_WEIGHTS, [0.9], reset_after=True) == pytest.approx([h1, h2], abs=1e-12)


def test_gru_resets_the_state_before_the_product():
    """That takes two units to show: each reset gate scales its own unit's row of the kernel."""
    cell = GRU(1, 2, dtype="float64")
    recurrent = np.zeros((2, 6))
    recurrent[0, 5] = 1  # the second candidate reads the first unit
    cell.set_weights(np.zeros((1, 6)), recurrent, [[-50, -50, 1, -2, 0, 0]])
    (h, _) = cell.run(np.zeros((1, 1, 1)), None, np.array([[0.8, 0.0]]))
    assert h[0].tolist() == pytest.approx([0, tanh(sigmoid(1) * 0.8)], abs=1e-12)
