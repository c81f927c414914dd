"""Keras' own recurrent layers with activations that the user wrote."""

import pytest

import reference_engine
from tests.keras.twins import OURS, REAL, X, assert_same, randomised, real


def model(k, tf):
    def bent(x):
        return tf.tanh(x) + 0.1 * x

    def shared(x):  # over the units of one gate
        return tf.nn.softmax(2 * x)

    layers, own = k.layers, {"activation": bent, "recurrent_activation": shared}
    x = k.Input((5, 4))
    masked = layers.Masking()(x)
    with k.utils.custom_object_scope({"bent": bent, "shared": shared}):
        both_ways = layers.Bidirectional(layers.GRU(3, return_sequences=True, **own))
    outputs = [
        *layers.LSTM(3, return_state=True, **own)(masked),
        both_ways(masked),
        layers.GRU(3, activation=bent, reset_after=False, go_backwards=True)(masked),
        layers.RNN([layers.SimpleRNNCell(3, bent), layers.LSTMCell(2, bent)])(x),
        layers.ConvLSTM1D(2, 2, padding="same", activation=bent)(layers.Reshape((5, 2, 2))(x)),
    ]
    return k.Model(x, outputs)


@pytest.mark.tensorflow
@pytest.mark.parametrize("package", REAL)
def test_they_give_the_real_numbers_also_from_a_fused_file(package, tmp_path):
    theirs, ours = randomised(model(*real(package))), model(*OURS)
    theirs.save_weights(path := tmp_path / ("m.weights.h5" if package == "keras" else "m.h5"))
    ours.load_weights(path)
    assert_same(ours.predict(X), theirs(X))
    ours.engine.save(tmp_path / "m.safetensors")
    assert_same(reference_engine.load(tmp_path / "m.safetensors", "numpy").predict(X), theirs(X))
