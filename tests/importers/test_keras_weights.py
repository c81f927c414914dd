"""`load_weights` from Keras' files, with and without their architecture."""

import shutil

import h5py
import numpy as np
import pytest

import kerasbridge
from kerasbridge.reader.raw import StoredWeights
from kerasbridge.sources import Source
from kerasbridge.targets.stored import places_of
from kerasbridge.weights import keras_weights
from reference_engine import (
    GRU,
    LSTM,
    Activation,
    Bidirectional,
    Dense,
    Embedding,
    Sequential,
    SimpleRNN,
    ops,
)
from tests.cases import CONTAINERS, assert_matches, live
from tests.corpus import FIXTURES
from tests.golden.recordings import RECORDINGS
from tests.importers.helpers import assert_refused

OLD_GATES = Activation("hard_sigmoid", 0.2)


def assert_gives_golden(model, name):
    with np.load(FIXTURES / f"{name}.npz") as golden:
        assert_matches(model.predict(golden["input_0"]), [golden["output_0"]])


def forecaster(**options):
    return Sequential([LSTM(1, 16, **options), Dense(16, 1)], backend="numpy")


@pytest.fixture
def old_weights(tmp_path):
    with h5py.File(shutil.copy(FIXTURES / "forecaster.h5", tmp_path / "weights"), "r+") as file:
        del file.attrs["model_config"]
    return tmp_path / "weights"


def test_whole_model_shows_its_settings(tmp_path):
    kerasbridge.convert(FIXTURES / "forecaster.h5", tmp_path / "fused.safetensors")
    for path in (FIXTURES / "forecaster.h5", tmp_path / "fused.safetensors"):
        assert_refused(forecaster(), path, r'gate_activation=Activation\("hard_sigmoid", 0.2\)')
        kerasbridge.load_weights(model := forecaster(gate_activation=OLD_GATES), path)
        assert_gives_golden(model, "forecaster")


def test_gru_variant_and_head_activation_must_agree():
    path = FIXTURES / "gru_forecaster.keras"
    assert_refused(Sequential([GRU(1, 24), Dense(24, 1)]), path, "reset_after=True")
    layers = [GRU(1, 24, reset_after=True), Dense(24, 1)]
    assert_refused(Sequential([*layers, ops.Activate("relu")]), path, 'activation="linear"')
    kerasbridge.load_weights(model := Sequential(layers, backend="numpy"), path)
    assert_gives_golden(model, "gru_forecaster")


def test_version_of_bare_weights_tells_of_the_gates(old_weights):
    assert_refused(forecaster(gate_activation="hard_sigmoid"), old_weights, "another slope")
    assert_refused(forecaster(), old_weights, "hard sigmoid by default")
    kerasbridge.load_weights(forecaster(gate_activation="sigmoid"), old_weights)
    kerasbridge.load_weights(model := forecaster(gate_activation=OLD_GATES), old_weights)
    assert_gives_golden(model, "forecaster")


def test_other_files(tmp_path):
    assert_refused(forecaster(), tmp_path / "absent", "does not exist")
    assert_refused(forecaster(), FIXTURES / "windows.npy", "NumPy array")
    with pytest.raises(kerasbridge.ConversionError, match="Sequential"):
        kerasbridge.load_weights(Dense(1, 1), FIXTURES / "forecaster.h5")


BARE = [r for r in RECORDINGS if r.model in ("masks.h5", "masks_stack.h5") or "cudnn" in r.model]


@pytest.mark.filterwarnings("ignore:These weights")
@pytest.mark.parametrize("recording", BARE, ids=lambda r: f"{r.writer}/{r.model}")
def test_bare_arrays_are_read_as_with_their_architecture(recording, tmp_path):
    reading = Source(recording.unpack(tmp_path) / recording.model).read()
    places, compared = places_of(reading.graph), 0
    for layer in reading.spec.layers:
        own = [place for place in places if place.node.layer == layer.name]
        plain = ("SimpleRNN", "LSTM", "GRU", "Bidirectional", "Dense", "Embedding")
        if own and layer.kind in plain:
            weights = StoredWeights("listed", {"": reading.raw.weights.groups[layer.name]})
            (found,) = keras_weights.contents(weights, reading.writer, []).series
            for place, stored in zip(own, found, strict=True):
                assert place.has_shape_of(stored) and not place.differences(stored)
                for name, array in place.weights_from(stored).items():
                    np.testing.assert_allclose(array, place.node.op.weights[name], atol=1e-7)
                compared += 1
    assert compared > 1


def keras_and_engine(k):
    """Eleven Dense layers of one shape: `dense_10` sorts before `dense_2`."""
    layers, sequences = k.module.layers, {"return_sequences": True}
    theirs = [
        layers.Embedding(9, 3),
        layers.Bidirectional(layers.GRU(2, **sequences)),
        layers.GRU(4, reset_after=False, **sequences),
        layers.Dropout(0.5),
        layers.TimeDistributed(layers.Dense(3, use_bias=False)),
        layers.SimpleRNN(4, **sequences),
        k.module.Sequential([layers.LSTM(5), layers.Dense(2)]),
        *[layers.Dense(2, "tanh") for _ in range(11)],
    ]
    ours = [
        Embedding(9, 3),
        Bidirectional(GRU(3, 2, reset_after=True, **sequences)),
        GRU(4, 4, **sequences),
        Dense(4, 3),
        SimpleRNN(3, 4, **sequences),
        *(LSTM(4, 5), Dense(5, 2)),
        *[Dense(2, 2, "tanh") for _ in range(11)],
    ]
    model = k.module.Sequential([k.module.Input((5,)), *theirs])
    rng = np.random.default_rng(0)
    model.set_weights([rng.normal(size=w.shape) for w in model.get_weights()])
    return model, Sequential(ours, backend="numpy")


@pytest.mark.tensorflow
@pytest.mark.parametrize("generation", ["keras3", "tf_keras"])
def test_every_container_of_a_live_keras(generation, tmp_path):
    pytest.importorskip("tensorflow")
    k, ids = live(generation), np.arange(10).reshape(2, 5) % 9
    theirs, ours = keras_and_engine(k)
    expected = theirs(ids)
    for container in CONTAINERS[generation]:
        path, weights = k.save(theirs, container, tmp_path / container)
        ours.layers[0].set_weights(np.zeros((9, 3)))
        kerasbridge.load_weights(ours, weights or path)
        assert_matches(ours.predict(ids), [expected])


@pytest.mark.tensorflow
def test_sharded_weights(tmp_path):
    pytest.importorskip("tensorflow")
    theirs, ours = keras_and_engine(live("keras3"))
    theirs.save_weights(tmp_path / "m.weights.json", max_shard_size=5e-7)
    assert len(list(tmp_path.glob("*.h5"))) > 1
    kerasbridge.load_weights(ours, tmp_path / "m.weights.json")
    ids = np.arange(5)[None]
    assert_matches(ours.predict(ids), [theirs(ids)])


@pytest.mark.slow
@pytest.mark.tensorflow
def test_saved_model(tmp_path):
    pytest.importorskip("tensorflow")
    k, ids = live("tf_keras"), np.arange(5)[None]
    theirs, ours = keras_and_engine(k)
    kerasbridge.load_weights(ours, k.save(theirs, "savedmodel", tmp_path / "m")[0])
    assert_matches(ours.predict(ids), [theirs(ids)])


def test_classes_of_one_shape_are_ambiguous(tmp_path):
    with h5py.File(tmp_path / "w.h5", "w") as file:
        for group in ("dense", "time_distributed/layer"):
            file[f"layers/{group}/vars/0"] = np.ones((2, 2))
    assert_refused(Sequential([Dense(2, 2), Dense(2, 2)]), tmp_path / "w.h5", "which runs first")
