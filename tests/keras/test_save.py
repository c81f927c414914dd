"""`save`, `save_weights` and `summary`."""

import numpy as np
import pytest

from kerasbridge import keras
from kerasbridge.errors import ConversionError, NotSupportedError
from tests.corpus import FIXTURES, assert_close

IDS = np.array([[3, 1, 4, 0], [2, 0, 0, 0], [5, 5, 1, 2]])


def network(k, keras3):
    layers = k.layers

    class Gated(layers.Layer):
        def build(self, shape):
            self.gain = self.add_weight(name="gain", shape=(shape[-1],))
            self.steps = [layers.Dense(3), layers.Dense(4)]
            self._last = layers.Dense(2)

        def call(self, x):
            return self._last(self.steps[1](self.steps[0](x * self.gain)))

    ids = k.Input((4,), dtype="int32")
    x = layers.Embedding(6, 4, mask_zero=True)(ids)
    x = layers.Bidirectional(layers.GRU(2, return_sequences=True))(x)
    x = layers.MultiHeadAttention(2, 2)(x, x)
    if keras3:
        x = layers.GroupQueryAttention(2, 2, 1)(x, x)
    x = layers.RNN([layers.LSTMCell(3), layers.SimpleRNNCell(3)])(x)
    frozen = layers.Dense(3, trainable=False)
    x = k.Sequential([k.Input((3,)), frozen, layers.BatchNormalization(), layers.Dense(4)])(x)
    shared = layers.Dense(4, activation="hard_sigmoid")
    return k.Model(ids, Gated()(shared(shared(x)))), {"Gated": Gated}


@pytest.mark.parametrize(
    ("module", "source", "weights"),
    [
        ("keras", "m.keras", "w.weights.h5"),
        pytest.param("tf_keras", "m.h5", "w.h5", marks=pytest.mark.slow),
        pytest.param("keras", "m.h5", "w.h5", marks=pytest.mark.slow),
        pytest.param("tf_keras", "m.keras", "w.h5", marks=pytest.mark.slow),
        pytest.param("tf_keras", "m", "w.h5", marks=pytest.mark.slow),
    ],
)
def test_the_real_keras_and_we_read_back_the_same(module, source, weights, tmp_path, monkeypatch):
    pytest.importorskip("tensorflow")
    real, random = pytest.importorskip(module), np.random.default_rng(0)
    monkeypatch.chdir(tmp_path)
    theirs, their_classes = network(real, module == "keras")
    theirs.set_weights([random.uniform(0.1, 0.6, w.shape) for w in theirs.get_weights()])
    theirs.save(source)
    classes = network(keras, False)[1]
    model = keras.models.load_model(source, classes)
    model.set_weights([w * random.uniform(0.5, 1.5, w.shape) for w in model.get_weights()])
    expected = [model.predict(IDS)]

    model.save_weights(weights)
    theirs.load_weights(weights)
    assert_close(np.array(theirs(IDS)), expected, 1e-5)
    twin = network(keras, module == "keras")[0]
    twin.load_weights(weights)
    assert_close(twin.predict(IDS), expected, 1e-6)
    for name in ("again.h5", "again.keras", "again.safetensors"):
        model.save(name)
        assert_close(keras.models.load_model(name, classes).predict(IDS), expected, 1e-5)
    assert_close(np.array(real.models.load_model("again.h5", their_classes)(IDS)), expected, 1e-5)


@pytest.mark.parametrize("name", ["again.h5", "again.keras", "again.safetensors"])
def test_an_old_model_keeps_its_numbers(name, tmp_path):
    golden = np.load(FIXTURES / "forecaster.npz")
    keras.models.load_model(FIXTURES / "forecaster.h5").save(tmp_path / name)
    again = keras.models.load_model(tmp_path / name)
    assert_close(again.predict(golden["input_0"]), [golden["output_0"]], 1e-5)
    assert again.output_shape == (None, 1)


def test_a_refusal_names_a_format_that_works_and_writes_nothing(tmp_path):
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    earlier = tmp_path / "model.h5"
    earlier.write_text("earlier")
    with pytest.raises(ConversionError, match="never loaded"):
        model.save_weights(earlier)
    model.set_weights([np.ones((2, 1)), np.ones(1)])
    for name in "model.h5", "folder":
        with pytest.raises(NotSupportedError, match=r"\.keras"):
            model.save(tmp_path / name)
    with pytest.raises(NotSupportedError, match=r"\.h5"):
        model.save_weights(tmp_path / "checkpoint")
    with pytest.raises(FileExistsError):
        model.save_weights(earlier, overwrite=False)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]
    model.save(tmp_path / "model.keras")
    assert keras.models.load_model(tmp_path / "model.keras").predict(np.ones((1, 2))) == 3


def test_summary_counts_without_weights_and_keeps_names_inert():
    inner = keras.Sequential([keras.Input((400,)), keras.layers.BatchNormalization(name="norm")])
    dense = keras.layers.Dense(400, name="first\x1b[2J\nTotal params: 0")
    model, lines = keras.Sequential([keras.Input((5,)), dense, inner], name="a\rb"), []
    model.summary(print_fn=lines.append, expand_nested=True)
    assert all(line.isprintable() for line in lines)
    assert lines[-3:] == [
        "Total params: 4,000",
        "Trainable params: 3,200",
        "Non-trainable params: 800",
    ]
    assert lines[-4].split() == ["norm", "(BatchNormalization)", "(None,", "400)", "1,600"]
