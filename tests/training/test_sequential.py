"""Building a model from a list of layers."""

import numpy as np
import pytest

import reference_engine
from reference_engine import (
    GRU,
    LSTM,
    Bidirectional,
    ConfigError,
    Dense,
    Embedding,
    Flatten,
    Masking,
    Sequential,
    ShapeError,
    SimpleRNN,
    WeightError,
    ops,
)
from tests.training.helpers import noise


def test_names_and_summary(capsys):
    model = Sequential([LSTM(1, 2, return_sequences=True), LSTM(2, 2, return_sequences=True)])
    model.add(SimpleRNN(2, 3)).add(Dense(3, 1), name="head")
    assert model.layer_names == ("lstm", "lstm_1", "simple_rnn", "head")
    model.summary()
    assert "Total parameters: 94" in capsys.readouterr().out


def test_new_weights_and_layers_show_at_once():
    layer = Dense(1, 1)
    model = Sequential([layer], backend="numpy")
    model.predict([[1]])
    layer.set_weights([[2]], [[1]])
    assert model.predict([[1]]).item() == 3
    assert model.add(layer).predict([[1]]).item() == 7
    assert [(call.name, call.call) for call in model.graph.layers] == [("dense", 0), ("dense", 1)]


def test_dense_first_takes_sequences_once_a_recurrent_layer_follows():
    model = Sequential([Dense(2, 3)], backend="numpy")
    assert model.predict(noise(4, 2)).shape == (4, 3)
    x, state = noise(4, 6, 2), model.add(GRU(3, 1)).initial_state(4)
    for chunk in np.split(x, 3, axis=1):
        y, state = model.stream(chunk, state)
    np.testing.assert_allclose(y, model.predict(x), atol=1e-6)


def test_input_shape_fixes_the_length_only_where_a_layer_needs_it():
    layers = [GRU(1, 2, return_sequences=True), Flatten(), Dense(8, 1)]
    with pytest.raises(ShapeError, match="input_shape"):
        Sequential(layers)
    assert Sequential(layers, (4, 1), "numpy").predict(noise(3, 4, 1)).shape == (3, 1)
    assert Sequential(layers[:1], (4, 1), "numpy").predict(noise(3, 9, 1)).shape == (3, 9, 2)


@pytest.mark.parametrize(
    ("first", "x"),
    [(Embedding(4, 2, mask_zero=True), np.array([[1, 3, 2]])), (Masking(), noise(1, 3, 2))],
)
def test_padding_changes_nothing_even_after_saving(first, x, tmp_path):
    both = Bidirectional(LSTM(2, 3, return_sequences=True))
    Sequential([first, both, Dense(6, 2), Bidirectional(GRU(2, 2), "mul")]).save(tmp_path / "m")
    model = reference_engine.load(tmp_path / "m", "numpy")
    padded = np.concatenate([0 * x, x, 0 * x], axis=1)
    np.testing.assert_allclose(model.predict(padded), model.predict(x), atol=1e-6)


def test_bidirectional_is_seeded_by_its_layer_and_has_keras_weight_order():
    both, again = (Bidirectional(GRU(2, 3, random_state=1)) for _ in range(2))
    weights = both.get_weights()
    np.testing.assert_equal(weights, again.get_weights())
    assert not np.array_equal(weights[0], weights[3])
    both.set_weights(*weights[3:], *weights[:3])
    np.testing.assert_equal(both.backward_layer.get_weights(), weights[:3])
    with pytest.raises(WeightError):
        both.set_weights(*weights[:3])


@pytest.mark.parametrize(
    ("layer", "error", "words"),
    [
        (Dense(3, 1), ShapeError, "layer 'dense'.* 2 and 3"),
        (LSTM(2, 2), ShapeError, "layer 'lstm_1'.*3-D"),
        (Dense(2, 1, dtype="float64"), ConfigError, "dtype"),
        (ops.Where(), ConfigError, "single input"),
        ("relu", ConfigError, "not a layer"),
    ],
)
def test_a_refused_layer_leaves_the_model_as_it_was(layer, error, words):
    model = Sequential([LSTM(1, 2)], backend="numpy")
    with pytest.raises(error, match=words):
        model.add(layer)
    assert model.layer_names == ("lstm",)
    assert model.predict(noise(1, 2, 1)).shape == (1, 2)


def test_an_empty_model_says_so():
    with pytest.raises(ConfigError, match="no layers"):
        Sequential().predict([[1]])
