"""The layers on their own: initialisation, weights, forward and backward."""

import pickle

import numpy as np
import pytest

from reference_engine import (
    GRU,
    LSTM,
    Activation,
    BackwardError,
    ConfigError,
    Dense,
    Embedding,
    ShapeError,
    SimpleRNN,
    WeightError,
)
from reference_engine.functions.activations import FUNCTIONS
from tests.training.helpers import (
    CELLS,
    MASK,
    cell,
    noise,
    numeric_gradient,
    numeric_weight_gradient,
    randomised,
)


def assert_backward(layer, x, mask=None):
    y = layer.forward(x, mask)
    np.testing.assert_allclose(y, layer.predict(x, mask), rtol=1e-12, atol=1e-14)
    grad = noise(*y.shape, seed=1)
    dx = layer.backward(grad)
    expected = numeric_gradient(lambda x: np.sum(layer.predict(x, mask) * grad), x)
    np.testing.assert_allclose(dx, expected, 1e-6, 1e-8)
    for name in layer.parameter_names:
        expected = numeric_weight_gradient(
            layer, name, lambda: np.sum(layer.predict(x, mask) * grad)
        )
        np.testing.assert_allclose(layer.gradients[name], expected, 1e-6, 1e-8, err_msg=name)


@pytest.mark.parametrize("name", CELLS)
@pytest.mark.parametrize("sequences", [False, True])
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("masked_output", [None, "previous", "state", "zero"])
def test_backward_matches_finite_differences(name, sequences, reverse, masked_output):
    options = {"masked_output": masked_output} if masked_output else {}
    layer = cell(name, 1, 2, return_sequences=sequences, reverse=reverse, **options)
    assert_backward(layer, noise(5, 5, 1), MASK if masked_output else None)


@pytest.mark.parametrize("activation", FUNCTIONS)
def test_every_activation_is_differentiable(activation):
    spread = 1 if activation == "exponential" else 6  # far enough to reach every piece
    assert_backward(randomised(Dense(2, 6, activation, dtype="float64")), spread * noise(2, 4, 2))


@pytest.mark.parametrize("name", CELLS)
@pytest.mark.parametrize(
    ("activation", "gate"),
    [("relu", Activation("hard_sigmoid", 0.2)), ("gelu", "softmax"), ("softmax", "silu")],
)
def test_other_activations_in_cells(name, activation, gate):
    gates = {} if name == "simple" else {"gate_activation": gate}
    layer = cell(name, 1, 3, activation=activation, return_sequences=True, **gates)
    assert_backward(layer, 3 * noise(2, 5, 1), MASK[2:4])


def test_embedding_sums_the_gradients_of_repeated_ids():
    layer = Embedding(4, 2)
    layer.forward([[1, 3, 1]])
    assert layer.backward([[[1, 2], [3, 4], [5, 6]]]) is None
    assert layer.gradients["embeddings"].tolist() == [[0, 0], [6, 8], [0, 0], [3, 4]]


@pytest.mark.parametrize("name", CELLS)
def test_gradients_replace_and_predict_records_nothing(name):
    layer, x, grad = cell(name, dtype="float32"), noise(2, 4, 2).astype("float32"), noise(2, 3)
    layer.forward(x)
    dx, first = layer.backward(grad), layer.gradients
    x[:] = 0
    layer.predict(noise(7, 3, 2))
    np.testing.assert_array_equal(layer.backward(grad), dx)
    np.testing.assert_equal(layer.gradients, first)
    assert {array.dtype.name for array in [dx, *first.values()]} == {"float32"}
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(layer)).predict(x), layer.predict(x))


@pytest.mark.parametrize("name", CELLS)
def test_padding_may_hold_anything(name):
    layer, x = cell(name), noise(5, 5, 2)
    layer.backward(layer.forward(x, MASK))
    clean = layer.gradients
    layer.backward(layer.forward(np.where(MASK[..., None], x, np.nan), MASK))
    np.testing.assert_equal(layer.gradients, clean)


@pytest.mark.parametrize(("kind", "gates"), [(SimpleRNN, 1), (LSTM, 4), (GRU, 3)])
def test_initialisation(kind, gates):
    layer = kind(20, 30, random_state=1)
    kernel, recurrent, bias = layer.get_weights()
    assert layer.param_count == gates * (20 * 30 + 30 * 30 + 30)
    assert 0.98 < np.abs(kernel).max() / np.sqrt(6 / 50) <= 1
    for block in np.split(recurrent, gates, axis=1):
        np.testing.assert_allclose(block.T @ block, np.eye(30), atol=1e-6)
    assert bias.tolist() == [np.repeat([0, 1, 0, 0] if kind is LSTM else [0] * gates, 30).tolist()]
    np.testing.assert_equal(kind(20, 30, random_state=1).get_weights(), layer.get_weights())
    assert not np.array_equal(kind(20, 30, random_state=2).get_weights()[0], kernel)


def triple(value):
    return np.full((2, 1), value), np.full((1, 1), 10 * value), np.full((1, 1), 100 * value)


@pytest.mark.parametrize(("kind", "stored"), [(LSTM, [1, 2, 3, 4]), (GRU, [2, 1, 3])])
def test_set_gate_weights(kind, stored):
    layer = kind(2, 1)
    layer.set_gate_weights(*map(triple, sorted(stored)))
    row = np.array([stored])
    np.testing.assert_equal(layer.get_weights(), [np.vstack([row, row]), 10 * row, 100 * row])


def test_set_gate_weights_by_name_keeps_the_recurrent_bias():
    layer = cell("gru_reset_after", 2, 1)
    kept = layer.weights["recurrent_bias"]
    layer.set_gate_weights(candidate=triple(3), update=triple(1), reset=triple(2))
    np.testing.assert_equal(layer.get_weights()[2:], [[[100, 200, 300]], kept])


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda: LSTM(0, 3), ConfigError, "input_dim greater than zero"),
        (lambda: Dense(2, 0), ConfigError, "units greater than zero"),
        (lambda: GRU(2, 3).forward(np.ones((4, 2))), ShapeError, "3-D"),
        (lambda: GRU(2, 3).predict(np.ones((4, 2, 5))), ShapeError, "5 and 2"),
        (lambda: GRU(2, 3).forward(np.ones((4, 0, 2))), ShapeError, "empty"),
        (lambda: SimpleRNN(2, 1).set_weights(*triple(1)[::-1]), WeightError, "kernel of shape"),
        (lambda: GRU(2, 1).set_gate_weights(triple(1)), WeightError, "reset, update, candidate"),
        (lambda: GRU(3, 1).set_gate_weights(*[triple(1)] * 3), WeightError, "reset gate needs"),
        (lambda: LSTM(2, 3).backward(np.ones((1, 3))), BackwardError, "forward"),
        (lambda: Dense(2, 3).gradients, BackwardError, "no gradients"),
    ],
)
def test_mistakes_have_distinct_errors(mistake, error, words):
    with pytest.raises(error, match=words):
        mistake()


def test_backward_checks_the_gradients_shape():
    layer = LSTM(2, 3)
    layer.forward(noise(4, 5, 2))
    with pytest.raises(ShapeError, match=r"\(4, 3\), its gradient \(1, 3\)"):
        layer.backward(np.ones((1, 3)))
