"""TensorFlow checkpoints as weights, against the live tf_keras that wrote them."""

import numpy as np
import pytest

import kerasbridge
from kerasbridge import ConversionError
from kerasbridge.reader import containers
from reference_engine import LSTM, Dense, Sequential
from tests.cases import cases
from tests.parity.converted import assert_file_matches

pytestmark = [pytest.mark.tensorflow, pytest.mark.parametrize("generation", ["tf_keras"])]

QUICK = ("structure/deeply_nested", "structure/siamese", "attention/transformer_block")
X = np.random.default_rng(0).normal(size=(2, 4, 2)).astype("float32")


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, id=case.id, marks=() if case.id in QUICK else pytest.mark.slow)
        for case in cases("tf_keras")
    ],
)
def test_every_row(k, case, tmp_path):
    model, inputs = k.build(case), case.inputs()
    files = k.save(model, "json+ckpt", tmp_path / "model")
    assert_file_matches(k, case, files, inputs, k.run(case, model, inputs))


def forecaster(k, *more):
    return k.Sequential([k.Input((4, 2)), k.LSTM(3), *more, k.Dense(2)])


def architecture(model):
    return model.to_json().encode()


def assert_same(ours, model):
    np.testing.assert_allclose(ours.predict(X), model(X), atol=1e-6)


def test_any_of_its_names(k, tmp_path):
    model = forecaster(k)
    for prefix in ("ckpt_5", "checkpoint", "folder/", "saved/variables/variables"):
        model.save_weights(f"{tmp_path}/{prefix}")
    names = "ckpt_5 ckpt_5.index ckpt_5.data-00000-of-00001 checkpoint folder saved/variables"
    for name in names.split():
        assert_same(kerasbridge.load(architecture(model), tmp_path / name), model)
    assert tmp_path / "ckpt_5.data-00000-of-00001" in containers.files_of(tmp_path / "ckpt_5")


def test_a_training_loops_checkpoint(k, tmp_path):
    model, optimizer = forecaster(k), k.optimizers.Adam()
    optimizer.build(model.trainable_variables)
    prefix = k.tf.train.Checkpoint(net=model, adam=optimizer).save(tmp_path / "loop")
    assert_same(kerasbridge.load(architecture(model), prefix), model)
    prefix = k.tf.train.Checkpoint(a=model, b=forecaster(k)).save(tmp_path / "two")
    with pytest.raises(ConversionError, match="not of one Sequential or Functional model"):
        kerasbridge.load(architecture(model), prefix)


def test_layers_may_differ_as_far_as_tensorflow_allows(k, tmp_path):
    forecaster(k, k.Dropout(0.5), k.Dense(2)).save_weights(tmp_path / "ckpt")
    shorter = forecaster(k)
    shorter.load_weights(tmp_path / "ckpt").expect_partial()
    assert_same(kerasbridge.load(architecture(shorter), tmp_path / "ckpt"), shorter)
    longer = forecaster(k, k.Dense(2), k.Dense(2))
    with pytest.raises(ConversionError, match=r"the checkpoint holds no '(kernel|bias)'"):
        kerasbridge.load(architecture(longer), tmp_path / "ckpt")


def test_layers_that_are_code(k, tmp_path):
    class Gain(k.Layer):
        def build(self, shape):
            self.gain = self.add_weight("gain", shape[-1:], initializer="normal")

        def call(self, x):
            return x * self.gain

    class Double(k.Layer):
        def call(self, x):
            return x * 2

    model = forecaster(k, Double(), Gain())
    model.save_weights(tmp_path / "ckpt")
    code = {"Double": lambda x: x * 2, "Gain": lambda x, weights: x * weights[0]}
    assert_same(kerasbridge.load(architecture(model), tmp_path / "ckpt", code), model)


def test_an_engine_sequential(k, tmp_path):
    model, ours = forecaster(k), Sequential([LSTM(2, 3), Dense(3, 2)])
    model.save_weights(tmp_path / "ckpt")
    kerasbridge.load_weights(ours, tmp_path / "ckpt")
    assert_same(ours, model)


def test_a_checkpoint_without_objects(k, tmp_path):
    k.tf.compat.v1.train.Saver({"w": k.tf.Variable(1.0)}).save(None, str(tmp_path / "old"))
    with pytest.raises(ConversionError, match="TensorFlow 1's Saver"):
        containers.read(tmp_path / "old")
