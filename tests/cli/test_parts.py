"""--outputs, --inputs and --input-shape, through the real commands."""

import json

import numpy as np
import pytest

import kerasbridge
from tests.corpus import FIXTURES, assert_close
from tests.keras_files import dense, layer, write_model


def test_two_parts_give_the_whole(run, tmp_path):
    run("predict", "forecaster.h5", FIXTURES / "windows.npy", "--outputs", "lstm", "-o", "h.npy")
    run("convert", "forecaster.h5", "--inputs", "lstm", "-o", "head.safetensors")
    run("predict", "head.safetensors", "h.npy", "-o", "y.npy")
    golden = np.load(FIXTURES / "forecaster.npz")["output_0"]
    assert_close(np.load(tmp_path / "y.npy"), [golden], 1e-5)


def test_a_fused_file_takes_a_shape_and_a_cut(run):
    run("convert", "forecaster.h5", "-o", "m.safetensors")
    options = "--input-shape", "60,1", "--outputs", "lstm", "--json"
    facts = json.loads(run("inspect", "m.safetensors", *options).stdout)
    assert facts["inputs"][0]["shape"] == ["batch", 60, 1] and facts["outputs"] == [["batch", 16]]


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--outputs=lsmt", "no layer 'lsmt'. The nearest names are ['lstm'"),
        ("--outputs=dense:1", "past the outputs of 'dense'"),
        ("--outputs=dense@1", "called only once"),
        ("--input-shape=24,2", "(24, 2) does not fit"),
        ("--input-shape=24x1", "no shape such as 60,5"),
    ],
)
def test_mistakes_are_named(run, option, cause):
    assert cause in run("convert", "forecaster.h5", option, status=2).stderr


@pytest.mark.parametrize(
    "part", [{"outputs": {"lstm", "dense"}}, {"inputs": [0]}, {"input_shapes": [None]}]
)
def test_python_arguments_of_the_wrong_type_are_named(part):
    """A set would give the outputs in any order."""
    with pytest.raises(TypeError, match=r"lists? of"):
        kerasbridge.load(FIXTURES / "forecaster.h5", **part)


def test_a_shape_that_the_file_lacks(tmp_path):
    layers = layer("Flatten", "flat"), dense("head", 6, 1)
    path = write_model(tmp_path / "m.h5", (None, 2), layer("Permute", "turn", dims=[2, 1]), *layers)
    x = np.arange(6, dtype="float32").reshape(1, 3, 2)
    kernel, bias = layers[1].weights
    model = kerasbridge.load(path, input_shapes=[(3, 2)])
    assert_close(model.predict(x), [x.swapaxes(1, 2).reshape(1, 6) @ kernel + bias], 1e-5)
    assert model.graph.inputs[0].declared == (None, 3, 2)
