"""The user's own Keras code, which the real Keras runs in the child process."""

import json
import runpy
import subprocess
import sys

import numpy as np
import pytest

from kerasbridge import ConversionError, keras
from kerasbridge.testing import assert_parity
from kerasbridge.verify import verify
from kerasbridge.verify.inputs import generate
from tests.corpus import FIXTURES
from tests.keras_files import dense, layer, recurrent, write_model
from tests.verify.records import made_up, source

GAIN = """
from {package} import keras

class Gain(keras.layers.Layer):
    def __init__(self, offset=0.0, **options):
        super().__init__(**options)
        self.offset = offset

    def build(self, shape):
        self.gain = self.add_weight(name="gain", shape=(shape[-1],))

    def call(self, x):
        return x * self.gain + self.offset + {fault}
"""
# As if tracing got this class wrong.
FAULT = "0.1 * keras.Model.__module__.startswith('kerasbridge')"


@pytest.fixture
def model(tmp_path):
    layers = dense("first", 2, 3), layer("Gain", "gain", (3,), offset=0.5), dense("last", 3, 1)
    return write_model(tmp_path / "m.h5", (2,), *layers)


def code(folder, package="tensorflow", fault="0"):
    (path := folder / "gain_layers.py").write_text(GAIN.format(package=package, fault=fault))
    return path


def command(*arguments):
    words = [sys.executable, "-m", "kerasbridge", "verify", *arguments, "--json"]
    return json.loads(subprocess.run(words, capture_output=True, check=False).stdout)


@pytest.mark.tensorflow
def test_the_real_class_is_the_oracle(model, tmp_path):
    record = tmp_path / "record.npz"
    result = command(model, "--custom", code(tmp_path, fault=FAULT), "--record", record)
    assert (result["verdict"], result["first_difference"]) == ("differs", "gain")
    assert command(model, "--custom", code(tmp_path), "--replay", record)["verdict"] == "verified"
    # Such a record also confirms a NumPy function.
    custom = {"Gain": lambda x, weights: x * weights[0] + 0.5}
    assert_parity(model, custom_layers=custom, replay=record)


def test_a_record_that_does_not_say_what_ran_confirms_no_class(model, tmp_path):
    objects = {"Gain": runpy.run_path(code(tmp_path, "kerasbridge"))["Gain"]}
    own = source(model, custom_objects=objects)
    assert verify(own, replay=made_up(own, tmp_path / "r.npz")).verdict == "not verified"
    with pytest.raises(AssertionError, match="cannot import the custom object 'Gain'"):
        assert_parity(model, custom_objects=objects)


def test_a_model_of_the_keras_api_may_be_either_side(tmp_path):
    path = FIXTURES / "forecaster.h5"
    loaded, x = keras.models.load_model(path), np.load(FIXTURES / "windows.npy")[:8]
    record, y = made_up(source(path), tmp_path / "r.npz"), loaded.predict(x)
    assert_parity(path, loaded, replay=record)
    assert_parity(loaded, inputs=x, expect=y)
    loaded.set_weights([2 * array for array in loaded.get_weights()])
    for arguments in (
        {"model": path, "converted": loaded, "replay": record},
        {"model": loaded, "inputs": x, "expect": y},
    ):
        with pytest.raises(AssertionError, match=r"^differs"):
            assert_parity(**arguments)
    with pytest.raises(ConversionError, match="Name its file first"):
        assert_parity(loaded)


def test_generated_sequences_fit_an_embedding_of_positions(tmp_path):
    class Places(keras.layers.Layer):
        def __init__(self, **options):
            super().__init__(**options)
            self.table = keras.layers.Embedding(10, 2)

        def call(self, x):
            return x + self.table(keras.ops.arange(keras.ops.shape(x)[1]))

    path = write_model(tmp_path / "m.h5", (None, 2), layer("Places", "places", (10, 2)))
    probes = generate(source(path, custom_objects={"Places": Places}).graph())
    assert [probe.inputs[0].shape[1] for probe in probes] == [8, 8, 8, 1]


ARCHITECTURE = """
from keras import Sequential, layers

def build():
    lstm = layers.LSTM(3, input_shape=(5, 2), {gates})
    return Sequential([lstm, layers.Dense(2), layers.Dense(1)])
"""


@pytest.mark.slow
@pytest.mark.tensorflow
@pytest.mark.parametrize("gates", ["", "recurrent_activation='hard_sigmoid'"])
def test_a_model_in_code_needs_a_keras_with_its_writers_defaults(tmp_path, gates):
    layers = recurrent("LSTM", "lstm_1", 2, 3), dense("dense_1", 3, 2), dense("dense_2", 2, 1)
    weights = write_model(tmp_path / "w.h5", (5, 2), *layers, version="2.2.4")
    (tmp_path / "net.py").write_text(ARCHITECTURE.format(gates=gates))
    result = command(tmp_path / "net.py:build", "--weights", weights)
    if gates:
        assert result["verdict"] == "verified", result["message"]
        assert [row["status"] for row in result["layers"]] == ["ok"] * 3
    else:
        assert result["verdict"] == "not verified"
        assert "recurrent_activation" in result["message"] and "keras==2.2.4" in result["message"]


@pytest.mark.slow
@pytest.mark.tensorflow
def test_custom_objects_are_imported_again_from_their_module(model, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(code(tmp_path, "kerasbridge").parent)
    from gain_layers import Gain

    result = assert_parity(model, custom_objects={"Gain": Gain, "unused": lambda x: x})
    assert [row.status for row in result.layers] == ["ok"] * 3
