"""After `load_weights`, a Sequential treats masks as the Keras that wrote the weights did."""

import h5py
import numpy as np
import pytest

import kerasbridge
from reference_engine import LSTM, Bidirectional, Masking, Sequential, ops
from tests.corpus import assert_close
from tests.importers.helpers import assert_refused, write_weights
from tests.keras_files import layer, recurrent, write_model

pytestmark = pytest.mark.usefixtures("forked_hdf5")

X = np.random.default_rng(0).normal(size=(2, 5, 3)).astype("float32")
X[0, 3:] = X[1, 0] = 0
ALL = {"return_sequences": True}
MASKING = layer("Masking", "masking", mask_value=0.0)


def lstm(name, width, **config):
    """The layer as Keras stores it, and as the engine builds it."""
    return recurrent("LSTM", name, width, 2, **config), LSTM(
        width, 2, gate_activation="sigmoid", **config
    )


def both_ways(name, width, **config):
    (forward, ours), (backward, _) = lstm("f", width, **config), lstm("b", width, **config)
    inner = {"class_name": "LSTM", "config": forward.config}
    stored = layer("Bidirectional", name, layer=inner, merge_mode="concat")
    return stored._replace(weights=forward.weights + backward.weights), Bidirectional(ours)


MODELS = {
    "sequence": lambda: [both_ways("bi", 3, **ALL)],
    "last": lambda: [both_ways("bi", 3)],
    "skipped": lambda: [both_ways("bi", 3, **ALL), both_ways("top", 4)],
    "stack": lambda: [lstm("low", 3, **ALL), lstm("top", 2)],
    "stateful": lambda: [lstm("low", 3, stateful=True, **ALL)],
    "relu": lambda: [(layer("ReLU", "re_lu"), ops.Activate("relu")), lstm("top", 3)],
}
# Where that release differs from a Sequential as it is built.
DIFFERING = {
    "2.2.4": ["sequence", "stateful"],
    "2.3.1": ["sequence"],
    "2.4.0": ["relu"],
    "2.15.0": [],
    "3.16.0": ["skipped", "stack"],
}


@pytest.mark.parametrize("write", [write_model, write_weights])
@pytest.mark.parametrize("version", DIFFERING)
@pytest.mark.parametrize("name", MODELS)
def test_the_numbers_are_those_of_the_whole_model(tmp_path, write, version, name):
    theirs, ours = zip(*MODELS[name](), strict=True)
    whole = write_model(tmp_path / "whole", (5, 3), MASKING, *theirs, version=version)
    path = write(tmp_path / "file", (5, 3), MASKING, *theirs, version=version)
    model, truth = (
        Sequential([Masking(), *ours], backend="numpy"),
        kerasbridge.load(whole, backend="numpy"),
    )
    kerasbridge.load_weights(model, path)
    as_built = Sequential([Masking(), *ours], backend="numpy")
    calls = [[it.predict(X) for it in (model, truth, as_built)] for _ in range(2)]
    for y, expected, _ in calls:
        assert_close(y, [expected], 1e-5)
    assert any(np.abs(y - plain).max() > 1e-3 for y, _, plain in calls) == (
        name in DIFFERING[version]
    )


def test_the_rules_stay_through_new_weights_and_layers(tmp_path):
    theirs, ours = both_ways("bi", 3, **ALL)
    model = Sequential([Masking(), ours], backend="numpy")
    kerasbridge.load_weights(
        model, write_weights(tmp_path / "w", (5, 3), MASKING, theirs, version="2.2.4")
    )
    y = model.add(ops.Activate("linear")).predict(X)
    assert y[0, 3:, :2].all() and np.array_equal(y[0, 3, :2], y[0, 2, :2])
    zeroing = Sequential([Masking(), ours], backend="numpy")
    ours.set_weights(*(0 * array for array in ours.get_weights()))
    assert not model.predict(X).any() and not zeroing.predict(X).any()


def test_a_whole_model_shows_that_it_zeroes_masked_steps(tmp_path):
    stored = recurrent("LSTM", "lstm", 3, 2, zero_output_for_mask=True, **ALL)
    path = write_model(tmp_path / "whole", (5, 3), MASKING, stored)
    kerasbridge.load_weights(model := Sequential([Masking(), LSTM(3, 2, **ALL)]), path)
    assert model.predict(X).any(-1).tolist() == X.any(-1).tolist()


def test_the_version_settles_weights_that_record_none(tmp_path):
    theirs, ours = zip(*MODELS["stack"](), strict=True)
    with h5py.File(tmp_path / "w.weights.h5", "w") as file:
        for path, stored in zip(("layers/lstm", "layers/lstm_1"), theirs, strict=True):
            file.create_group(f"{path}/vars").attrs["name"] = stored.config["name"]
            file.update({f"{path}/cell/vars/{n}": a for n, a in enumerate(stored.weights)})
    model = Sequential([Masking(), *ours], backend="numpy")
    assert_refused(model, tmp_path / "w.weights.h5", "--keras-version 3.15")
    kerasbridge.load_weights(model, tmp_path / "w.weights.h5", keras_version="3.15")
    whole = write_model(tmp_path / "whole", (5, 3), MASKING, *theirs, version="3.15.0")
    assert_close(model.predict(X), [kerasbridge.load(whole, backend="numpy").predict(X)], 1e-5)
