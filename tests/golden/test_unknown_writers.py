"""Files from a Keras newer than any that is known, and files that leave the backend open."""

import numpy as np
import pytest

import kerasbridge
from kerasbridge import ConversionError
from kerasbridge.reader import containers
from kerasbridge.reader.raw import RawModel
from kerasbridge.reader.reading import read_keras
from reference_engine import Model
from tests.golden.recordings import AT_BOUNDARIES
from tests.keras_files import architecture, dense, layer, recurrent, write_model

MASKED_STACK = (
    layer("Masking", "masking", mask_value=0.0),
    recurrent("SimpleRNN", "first", 2, 2, return_sequences=True),
    recurrent("SimpleRNN", "second", 2, 2),
)
X = np.float32([[[1, 2], [3, -1], [0, 0]]])


def predicted(folder, layers, version, stated=None):
    path = write_model(folder / "model.h5", [3, 2], *layers, version=version)
    return kerasbridge.load(path, keras_version=stated).predict(X)


@pytest.mark.parametrize("version", ["3.17.0", "4.0.0"])
def test_newer_keras_is_refused_until_the_option_chooses_the_rules(version, tmp_path):
    with pytest.raises(ConversionError, match=r"(?s)'second'.*newer than.*--keras-version 3\.15"):
        predicted(tmp_path, MASKED_STACK, version)
    chosen = {v: predicted(tmp_path, MASKED_STACK, version, v) for v in ("3.15", "3.16")}
    assert not np.allclose(*chosen.values())
    for stated, y in chosen.items():
        np.testing.assert_array_equal(y, predicted(tmp_path, MASKED_STACK, f"{stated}.0"))


@pytest.mark.parametrize(("stated", "advice"), [("3.17", "newer than"), ("2.15", "of Keras 3")])
def test_the_option_must_name_known_rules_of_keras_3(stated, advice, tmp_path):
    with pytest.raises(ConversionError, match=advice):
        predicted(tmp_path, MASKED_STACK, "3.17.0", stated)


@pytest.mark.parametrize("version", ["3.17.0", "4.0.0"])
def test_newer_keras_converts_where_no_rule_has_changed(version, tmp_path):
    layers = (*MASKED_STACK[::2], dense("head", 2, 2, activation="hard_sigmoid"))
    np.testing.assert_array_equal(*(predicted(tmp_path, layers, v) for v in (version, "3.16.0")))


@pytest.mark.parametrize(("newer", "known"), [("3.16.7", "3.16.0"), ("2.23.0", "2.22.0")])
def test_maintenance_releases_keep_their_rules(newer, known, tmp_path):
    np.testing.assert_array_equal(*(predicted(tmp_path, MASKED_STACK, v) for v in (newer, known)))


def test_softmax_on_a_mask_asks_whether_tensorflow_2_3_wrote_it(tmp_path):
    layers = (MASKED_STACK[0], layer("Softmax", "softmax", axis=-1))
    with pytest.raises(ConversionError, match=r"--keras-version tf2\.3"):
        predicted(tmp_path, layers, "2.4.0")
    y = predicted(tmp_path, layers, "2.4.0", "tf2.3")
    np.testing.assert_allclose(y, np.exp(X) / np.exp(X).sum(-1, keepdims=True), rtol=1e-6)


def pooling(size, stride, kind="Average"):
    config = {"pool_size": size, "strides": stride, "padding": "same"}
    return layer(f"{kind}Pooling2D", "pooling", **config)


def resizing(interpolation):
    return layer("Resizing", "resizing", height=3, width=3, interpolation=interpolation)


def notes(stored, version, backend=None, optimizer=None):
    config = architecture([4, 4, 1], [stored]) | {"compile_config": {"optimizer": optimizer}}
    reading = read_keras(RawModel("JSON", config, None, version, backend), "model")
    return [note for call in reading.lowered.graph.layers for note in call.notes]


@pytest.mark.parametrize(
    ("stored", "version", "differing"),
    [
        (pooling(3, 2), "3.15.1", "torch"),
        (pooling(3, 2), "3.16.0", None),
        (pooling(3, 2), "2.15.0", None),
        (pooling(3, 1), "3.15.1", None),
        (pooling(2, 1), "3.15.1", None),
        (pooling(2, 1), "3.4.1", "torch"),
        (pooling(2, 2), "3.4.1", None),
        (pooling(3, 2, "Max"), "3.4.1", None),
        (pooling(1, 2, "Max"), "3.8.0", "torch"),
        (pooling(1, 2, "Max"), "3.9.0", None),
        (resizing("bicubic"), "3.16.0", "jax or torch"),
        (resizing("bilinear"), "3.16.0", None),
    ],
)
def test_backend_is_assumed_in_a_note_only_where_it_matters(stored, version, differing):
    expected = [f"assumes the TensorFlow backend; on {differing}"] if differing else []
    assert [note.partition(",")[0] for note in notes(stored, version)] == expected


def test_evidence_of_the_backend_leaves_nothing_to_assume():
    adam = {"module": "keras.optimizers", "class_name": "Adam"}
    assert notes(pooling(3, 2), "3.15.1", backend="tensorflow") == []
    assert notes(pooling(3, 2), "3.15.1", optimizer=adam) == []


def test_torch_is_known_by_its_optimizer_or_from_the_option(root):
    (recording,) = (r for r in AT_BOUNDARIES if "backends/compiled" in r.rows)
    folder = recording.unpack(root)
    raw = containers.read(folder / recording.model)

    def faults(stated=None):
        return recording.faults(Model(read_keras(raw, "model", None, stated).graph), folder)

    assert not faults()
    del raw.config["compile_config"]
    assert faults()
    assert not faults("3.14-torch")
