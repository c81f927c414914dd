"""Right or refused: whatever might change the numbers, and is not understood, is an error."""

import base64
import json
import marshal

import h5py
import numpy as np
import pytest

import kerasbridge
from tests.keras_files import architecture, dense, layer, recurrent, write_model


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.h5"


def refusal(path, **options):
    with pytest.raises(kerasbridge.ConversionError) as caught:
        kerasbridge.load(path, **options)
    assert str(path) in str(caught.value)
    return str(caught.value)


def test_one_message_lists_every_blocker(path):
    layers = [
        recurrent("LSTM", "first", 2, 3, peepholes=True, return_sequences=True),
        layer("Mystery", "second"),
        dense("third", 3, 3, activation="wobble"),
        dense("fine", 3, 3),
        layer("Dense", "fourth", (3, 3), (3,), (3,), units=3, activation="linear"),
    ]
    message = refusal(write_model(path, [None, 2], *layers))
    assert all(word in message for word in "first peepholes Mystery third wobble fourth".split())
    assert "fine" not in message


def test_unknown_setting_that_is_null_is_harmless(path):
    stored = dense("d", 2, 3, next_years_option=None)
    y = kerasbridge.load(write_model(path, [2], stored)).predict(np.zeros((1, 2)))
    np.testing.assert_array_equal(y[0], stored.weights[1])


def test_weights_of_another_shape(path):
    stored = recurrent("GRU", "gru", 2, 3)
    stored.config["units"] = 4
    message = refusal(write_model(path, [None, 2], stored))
    assert "'gru'" in message and "(2, 9)" in message


def test_lambda_is_never_run(path):
    marker = path.with_name("ran")
    code = base64.b64encode(marshal.dumps(compile(f"open({str(marker)!r}, 'w')", "", "eval")))
    function = {"function": [code.decode(), None, None], "function_type": "lambda"}
    assert "--custom" in refusal(write_model(path, [2], layer("Lambda", "square", **function)))
    assert not marker.exists()


@pytest.mark.parametrize(("version", "slope"), [("2.2.4", 0.2), ("2.15.0", 0.2), ("3.1", 1 / 6)])
def test_hard_sigmoid_has_its_writers_slope(path, version, slope):
    write_model(path, [1], layer("Activation", "a", activation="hard_sigmoid"), version=version)
    assert kerasbridge.load(path).predict([[1.0]]) == pytest.approx(0.5 + slope)


def test_version_is_needed_only_where_the_answer_depends_on_it(path):
    def write(*first):
        inner = recurrent("GRU", "gru", 2, 3, return_sequences=True)
        wrapped = {"class_name": "GRU", "config": inner.config}
        both = layer("Bidirectional", "both", layer=wrapped, merge_mode="concat")
        write_model(path, [None, 2], *first, both._replace(weights=inner.weights * 2), version=None)

    x = np.array([[[1.0, 2.0], [0.0, 0.0]]])
    write()
    assert kerasbridge.load(path).predict(x).shape == (1, 2, 6)
    write(layer("Masking", "mask", mask_value=0.0))
    assert "--keras-version" in refusal(path)
    old, new = (kerasbridge.load(path, keras_version=v).predict(x)[0] for v in ("2.2.4", "2.15"))
    np.testing.assert_array_equal(old[1, :3], old[0, :3])
    np.testing.assert_array_equal(new[1], 0)


def biased_along_two_axes():
    window = {"kernel_size": [1], "padding": "valid", "data_format": "channels_first"}
    yield [3, 2], layer("Conv1D", "culprit", (1, 3, 2), (2,), filters=2, **window)
    heads = {"num_heads": 2, "key_dim": 1, "attention_axes": [1]}
    shapes = [(3, 2, 1), (2, 1)] * 3 + [(2, 1, 3), (3,)]
    yield [2, 3], layer("MultiHeadAttention", "culprit", *shapes, **heads)


@pytest.mark.parametrize(("shape", "stored"), list(biased_along_two_axes()))
def test_bias_whose_axis_depended_on_the_backend(path, shape, stored):
    def write(version):
        write_model(path, shape, stored, version=version)
        config = architecture(shape, [stored])
        source, culprit = config["config"]["layers"]
        operands = [["x", 0, 0, {}]] * (1 + (stored.kind != "Conv1D"))
        layers = [source, culprit | {"module": "keras.layers", "inbound_nodes": [operands]}]
        ends = {"input_layers": [["x", 0, 0]], "output_layers": [["culprit", 0, 0]]}
        with h5py.File(path, "r+") as file:
            functional = {"class_name": "Functional", "config": {"layers": layers, **ends}}
            file.attrs["model_config"] = json.dumps(functional)
        return path

    assert "other backends" in refusal(write("3.10.0"))
    assert kerasbridge.load(write("3.16.0")).predict(np.ones((1, *shape))).shape[:2] == (1, 2)


def test_vector_that_keras_adds_along_another_axis(path):
    def write(version, shape):
        x = {"class_name": "__keras_tensor__", "config": {"keras_history": ["x", 0, 0]}}
        column = {"class_name": "__numpy__", "config": {"value": [[1.0], [2.0]]}}
        add = {"module": "keras.src.ops.numpy", "class_name": "Add", "name": "plus", "config": {}}
        add["inbound_nodes"] = [{"args": [x, column], "kwargs": {}}]
        layers = [*architecture(shape, [])["config"]["layers"], add]
        config = {"layers": layers, "input_layers": ["x", 0, 0], "output_layers": ["plus", 0, 0]}
        with h5py.File(write_model(path, shape, version=version), "r+") as file:
            file.attrs["model_config"] = json.dumps({"class_name": "Functional", "config": config})
        return path

    assert "def plus" in refusal(write("3.8.0", [2, 2]))
    model = kerasbridge.load(path, custom_layers={"plus": lambda x, column: x + column.T})
    np.testing.assert_array_equal(model.predict(np.zeros((1, 2, 2))), [[[1, 2], [1, 2]]])
    for version, shape in ("3.6.0", [2, 2]), ("3.8.0", [2, 3]):
        y = kerasbridge.load(write(version, shape)).predict(np.zeros((1, *shape)))
        np.testing.assert_array_equal(y[0, :, 0], [1, 2])
