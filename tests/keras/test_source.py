"""Keras source as `--custom` and as MODEL."""

import json
import zipfile

import numpy as np
import pytest

import kerasbridge
import reference_engine
from tests.keras.processes import python
from tests.keras.twins import X, assert_same, randomised, real

BLOCKS = """
from os import system

import keras
from keras import ops


def bent(x):
    return ops.tanh(x) + x / 4


class Leaky(keras.layers.Layer):
    state_size = 3

    def build(self, shape):
        self.kernel = self.add_weight(name="kernel", shape=(shape[-1] + 3, 3))

    def call(self, x, states):
        h = 0.5 * states[0] + bent(ops.concatenate([x, *states], -1) @ self.kernel)
        return h, [h]


def build():
    cell = keras.layers.RNN(Leaky(), name="loop")
    return keras.Sequential(
        [keras.Input((5, 4)), keras.layers.Masking(), cell, keras.layers.Dense(2, bent)]
    )
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A folder with the source and the files, and the real model's outputs."""
    real("keras")
    folder, names = tmp_path_factory.mktemp("project"), {"__name__": "blocks"}
    (folder / "blocks.py").write_text(BLOCKS)
    exec(BLOCKS, names)
    model = randomised(names["build"]())
    model.save(folder / "model.keras")
    model.save_weights(folder / "model.weights.h5")
    return folder, model(X).numpy()


def convert(folder, *arguments, status=0):
    done = python(folder, "-m", "kerasbridge", "convert", *arguments)
    assert done.returncode == status, done.stderr
    return done.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        "model.keras --custom blocks.py",
        "model.keras --custom blocks",
        "model.keras --custom importer.py --custom functions.py",
        "blocks.py:build --weights model.weights.h5",
        "script.py --weights model.keras",
    ],
)
def test_the_fused_file_runs_without_the_source(arguments, project, tmp_path):
    folder, expected = project
    (folder / "importer.py").write_text("from blocks import Leaky")
    (folder / "functions.py").write_text("import blocks\ndef bent(x): return blocks.bent(x)")
    (folder / "script.py").write_text("import blocks\nmodel = blocks.build()")
    convert(folder, *arguments.split(), "-o", fused := tmp_path / "out.safetensors")
    assert_same(reference_engine.load(fused).predict(X), expected)


def test_a_users_cell_reaches_the_exports(project, tmp_path):
    onnxruntime, (keras, _) = pytest.importorskip("onnxruntime"), real("keras")
    folder, expected = project
    convert(
        folder, "model.keras", "--custom", "blocks.py", "-o", fused := tmp_path / "a.safetensors"
    )
    session = onnxruntime.InferenceSession(kerasbridge.convert(fused, to="onnx"))
    assert_same(session.run(None, {session.get_inputs()[0].name: X}), expected)
    assert_same(keras.models.load_model(kerasbridge.convert(fused, to="keras"))(X), expected)


@pytest.mark.parametrize("name", ["system", "os.system", "keras", "__import__"])
def test_a_name_in_the_file_finds_no_import(name, project, tmp_path):
    folder, _ = project
    with zipfile.ZipFile(folder / "model.keras") as source:
        members = {member: source.read(member) for member in source.namelist()}
    config = json.loads(members["config.json"])
    function = {"module": "os", "class_name": "function", "config": name}
    config["config"]["layers"][-1]["config"]["activation"] = function
    with zipfile.ZipFile(tmp_path / "changed.keras", "w") as changed:
        for member, data in (members | {"config.json": json.dumps(config)}).items():
            changed.writestr(member, data)
    said = convert(folder, tmp_path / "changed.keras", "--custom", "blocks.py", status=2)
    assert f"{name!r} is a user's function" in said


def test_a_model_in_code_needs_its_weights(project):
    assert "never loaded" in convert(project[0], "blocks.py:build", status=2)


def test_a_subclass_is_built_for_the_given_shape(tmp_path):
    (tmp_path / "net.py").write_text(
        "import keras\n"
        "class Net(keras.Model):\n"
        "    def call(self, x): return x[:, -1] * x.shape[1]\n"
    )
    assert "--input-shape" in convert(tmp_path, "net.py:Net", status=2)
    convert(tmp_path, "net.py:Net", "--input-shape", "5,4")
    found = reference_engine.load(tmp_path / "net.fused.safetensors").predict(X)
    np.testing.assert_allclose(found, X[:, -1] * 5)
