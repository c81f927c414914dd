"""Attention on inputs without a time axis, which takes the rows of a batch for the steps."""

import json

import h5py
import numpy as np
import pytest

import kerasbridge
from tests.cases import assert_matches
from tests.keras_files import architecture, layer, write_model

X = np.random.default_rng(0).normal(size=(40, 3)).astype("float32")
LAYERS = [
    layer("Attention", "a", (), use_scale=True),
    layer("AdditiveAttention", "a", (3,), use_scale=True),
]
each_layer = pytest.mark.parametrize("stored", LAYERS, ids=lambda stored: stored.kind)


def converted(stored, folder):
    source, attention = architecture([3], [stored])["config"]["layers"]
    layers = [source, attention | {"inbound_nodes": [[["x", 0, 0, {}]] * 2]}]
    config = {"layers": layers, "input_layers": [["x", 0, 0]], "output_layers": [["a", 0, 0]]}
    with h5py.File(write_model(folder / "model.h5", [3], stored), "a") as file:
        file.attrs["model_config"] = json.dumps({"class_name": "Functional", "config": config})
    return kerasbridge.load(folder / "model.h5")


def attend(stored, x):
    (scale,) = stored.weights
    scores = x @ x.T * scale if stored.kind == "Attention" else np.tanh(x[:, None] + x) @ scale
    return np.exp(scores) / np.exp(scores).sum(-1, keepdims=True) @ x


@each_layer
def test_rows_interact_in_batches_of_32(stored, tmp_path):
    model = converted(stored, tmp_path)
    batches = [attend(stored, X[:32]), attend(stored, X[32:])]
    assert_matches(model.predict(X), [np.concatenate(batches)])
    assert_matches(model.predict(X, batch_size=40), [attend(stored, X)])


@each_layer
def test_onnx_export_attends_across_its_batch(stored, tmp_path):
    from tests.exporters.onnx_runs import Exported

    exported = Exported(converted(stored, tmp_path))
    for x in X[:1], X[:7]:
        assert_matches(exported(x), [attend(stored, x)])


@each_layer
def test_torch_export_attends_across_its_batch(stored, tmp_path):
    from tests.exporters.torch_runs import exported, run

    module = exported(converted(stored, tmp_path), tmp_path)
    for x in X[:1], X[:7]:
        assert_matches(run(module, [x]), [attend(stored, x)])


@each_layer
@pytest.mark.tensorflow
def test_keras_export_attends_across_its_batch(stored, tmp_path):
    from tests.exporters.keras_runs import Exported

    for outputs in Exported(converted(stored, tmp_path), tmp_path).both([X[:7]]):
        assert_matches(outputs, [attend(stored, X[:7])])
