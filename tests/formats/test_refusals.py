"""Right or refused: whatever might change the numbers, and is not understood, is an error."""

import base64
import marshal

import numpy as np
import pytest

import kerasbridge
from tests.keras_files import dense, layer, recurrent, write_model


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
