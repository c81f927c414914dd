"""An architecture that was built again, for weights from another run or another Keras."""

import json

import h5py
import numpy as np
import pytest
from click.testing import CliRunner

import kerasbridge
from kerasbridge import ConversionError
from kerasbridge.cli.convert import convert
from kerasbridge.testing import assert_parity
from tests.corpus import assert_close
from tests.importers.helpers import recorded, write_weights
from tests.keras_files import architecture, dense, layer, recurrent, write_model

pytestmark = pytest.mark.usefixtures("forked_hdf5")

X = np.random.default_rng(0).normal(size=(2, 5, 3)).astype("float32")


def load(*files, **options):
    return kerasbridge.load(*files, backend="numpy", **options)


def write_json(path, shape, *layers, version="2.15.0"):
    path.write_text(json.dumps(architecture(shape, layers) | {"keras_version": version}))
    return path


def renamed(stored, name):
    return stored._replace(config=stored.config | {"name": name})


def test_the_weights_writer_decides_how_masks_work(tmp_path):
    """Each of these architectures with each of these weights, in another layout too."""
    writers = ["keras-1.2.2-theano", "keras-2.1.4", "tf.keras-1.15", "keras-3.16.0"]
    files = [recorded(writer, "masks_stack", tmp_path) for writer in writers]
    for rebuilt in files:
        for trained, version in zip(files, ["1.2.2", "2.1.4", "1.15", "3.16"], strict=True):
            model = load(rebuilt.model, trained.weights, keras_version=version)
            trained.check(model)


# Defaults


@pytest.fixture
def lstm(tmp_path):
    """Saves an LSTM's JSON, weights or whole model, as a release would with these gates."""

    def save(write, version, gates):
        stored = recurrent("LSTM", "lstm", 3, 2, recurrent_activation=gates)
        return write(
            tmp_path / f"{write.__name__}{version}{gates}", (5, 3), stored, version=version
        )

    return save


@pytest.mark.parametrize(
    ("rebuilt", "trained", "stated"),
    [
        (("2.4.0", "sigmoid"), ("2.2.4", "hard_sigmoid"), "2.2.4"),
        (("2.3.1", "sigmoid"), ("2.2.4-tf", "hard_sigmoid"), "1.15"),
        (("3.10.0", "sigmoid"), ("2.1.6", "hard_sigmoid"), "2.1.6"),
        (("2.2.4", "hard_sigmoid"), ("2.15.0", "sigmoid"), "2.15.0"),
    ],
)
def test_gates_whose_default_has_changed_are_asked_for(lstm, rebuilt, trained, stated):
    files = lstm(write_json, *rebuilt), lstm(write_weights, *trained)
    with pytest.raises(ConversionError, match=f"(?s)hard_sigmoid.*--keras-version {stated} if"):
        load(*files)
    for version, writer in ((stated, trained), (rebuilt[0], rebuilt)):
        expected = load(lstm(write_model, *writer)).predict(X)
        np.testing.assert_array_equal(load(*files, keras_version=version).predict(X), expected)


@pytest.mark.parametrize(
    ("rebuilt", "trained", "write"),
    [
        (("2.15.0", "sigmoid"), ("2.3.1", "sigmoid"), write_weights),
        (("2.2.4", "hard_sigmoid"), ("2.0.8", "hard_sigmoid"), write_weights),
        (("2.2.4", "sigmoid"), ("2.2.4", "sigmoid"), write_weights),
        (("3.10.0", "hard_sigmoid"), ("2.2.4", "hard_sigmoid"), write_weights),  # of slope 0.2
        (("2.15.0", "sigmoid"), ("2.2.4", "hard_sigmoid"), write_model),
        (("2.15.0", "sigmoid"), ("2.2.4", "sigmoid"), write_model),
        (("2.2.4", "hard_sigmoid"), ("2.2.4", "sigmoid"), write_model),
    ],
)
def test_gates_that_the_files_tell_need_no_option(lstm, rebuilt, trained, write):
    model = load(lstm(write_json, *rebuilt), lstm(write, *trained))
    np.testing.assert_array_equal(model.predict(X), load(lstm(write_model, *trained)).predict(X))


def test_a_third_version_is_refused(lstm):
    files = lstm(write_json, "2.15.0", "sigmoid"), lstm(write_weights, "2.3.1", "sigmoid")
    with pytest.raises(ConversionError, match="name one of the two"):
        load(*files, keras_version="3.10")


def test_the_bias_tells_the_variant_of_a_gru(tmp_path):
    old, new = (recurrent("GRU", "gru", 3, 2, reset_after=after) for after in (False, True))
    rebuilt = write_json(tmp_path / "json", (5, 3), new)
    model = load(rebuilt, write_weights(tmp_path / "weights", (5, 3), old, version="2.3.1"))
    expected = load(write_model(tmp_path / "whole", (5, 3), old, version="2.3.1")).predict(X)
    np.testing.assert_array_equal(model.predict(X), expected)


@pytest.mark.parametrize("version", ["2.2.4", "2.15.0"])
def test_cudnn_weights_have_sigmoid_gates(tmp_path, version):
    trained = recorded("keras-2.2.4-tensorflow", "cudnn", tmp_path)
    gates = "hard_sigmoid" if version == "2.2.4" else "sigmoid"
    text = trained.config.replace('"CuDNN', '"').replace('"2.2.4"', f'"{version}"')
    defaults = f'"activation": "tanh", "recurrent_activation": "{gates}", "units"'
    (tmp_path / "json").write_text(text.replace('"units"', defaults))
    trained.check(load(tmp_path / "json", trained.weights))


# Layouts


@pytest.mark.parametrize(("suffix", "flipped"), [("", True), (":0", False)])
@pytest.mark.parametrize("version", ["2.2.4", "3.10.0"])
def test_keras_1_kernels_and_padding(tmp_path, version, suffix, flipped):
    """Only TensorFlow ends names in `:0`. Theano convolves, and puts the odd padding first."""
    kernel = np.arange(1, 7, dtype="float32").reshape(2, 1, 3, 1)
    with h5py.File(tmp_path / "weights", "w") as file:
        file.attrs["layer_names"] = ["convolution1d_1"]
        group = file.create_group("convolution1d_1")
        group.attrs["weight_names"] = [name := f"convolution1d_1_W{suffix}"]
        group[name] = kernel
    window = {"kernel_size": [2], "strides": [1], "padding": "same", "use_bias": False}
    conv = layer("Conv1D", "conv1d", filters=1, activation="linear", **window)
    model = load(write_json(tmp_path / "json", (5, 3), conv, version=version), tmp_path / "weights")
    neighbour = np.pad(X, [(0, 0), (1, 1), (0, 0)])[:, slice(0, 5) if flipped else slice(2, 7)]
    assert_close(model.predict(X), [X @ kernel[0, 0] + neighbour @ kernel[1, 0]], 1e-6)


# Names

A, B = (dense(name, 3, 3, activation="tanh") for name in "ab")


def chain(*layers):
    y = X
    for stored in layers:
        y = np.tanh(y @ stored.weights[0] + stored.weights[1])
    return y


def write_tree(path, shape, *layers):
    with h5py.File(path, "w") as file:
        for index, stored in enumerate(layers):
            group = file.create_group(f"layers/dense_{index}/vars".replace("_0", ""))
            group.attrs["name"] = stored.config["name"]
            group.update({str(n): array for n, array in enumerate(stored.weights)})
    return path


def files_named(folder, layout, rebuilt, trained, second=B):
    """The layers A and B, in that order, with these names in the two files."""
    ours, theirs = (list(map(renamed, (A, second), names.split())) for names in (rebuilt, trained))
    weights = folder / "weights"
    if layout == "nested":
        ours = [layer("Sequential", "block", layers=architecture((5, 3), ours)["config"]["layers"])]
        write_weights(weights, (5, 3), *theirs, within="block")
    else:
        (write_tree if layout == "tree" else write_weights)(weights, (5, 3), *theirs)
    return write_json(folder / "json", (5, 3), *ours), weights


LAYOUTS = ["listed", "tree", "nested"]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("rebuilt", "trained"),
    [
        ("dense dense_1", "dense_1 dense_2"),
        ("dense_1 dense_2", "dense dense_1"),
        ("dense_9 dense_10", "dense_99 dense_100"),
        ("dense_1 dense", "dense_3 dense_2"),
        ("dense dense_1", "dense_2 dense_1_1"),  # TensorFlow 1, after loading twice
        ("head dense_4", "head dense"),
        ("dense dense_1", "first second"),
    ],
)
def test_shifted_names_go_by_order(tmp_path, layout, rebuilt, trained):
    model = load(*files_named(tmp_path, layout, rebuilt, trained))
    assert_close(model.predict(X), [chain(A, B)], 1e-6)


@pytest.mark.parametrize(
    ("layout", "rebuilt", "trained"),
    [(layout, "dense_1 dense", "dense dense_1") for layout in LAYOUTS]
    + [("nested", "dense_5 dense_6", "dense_2 dense_1")]  # frozen when saved
    + [("nested", "dense dense_1", "dense_2 dense_1")],
)
def test_swapped_names_are_asked_for(tmp_path, layout, rebuilt, trained):
    files = files_named(tmp_path, layout, rebuilt, trained)
    with pytest.raises(ConversionError, match=r"(?s)--weights-by order.*--weights-by name"):
        load(*files)
    assert_close(load(*files, weights_by="order").predict(X), [chain(A, B)], 1e-6)
    arguments = [files[0], "--weights", files[1], "--weights-by", "name", "-o", tmp_path / "m"]
    assert CliRunner().invoke(convert, [*map(str, arguments), "--to", "fused"]).exit_code == 0
    assert_close(load(tmp_path / "m").predict(X), [chain(B, A)], 1e-6)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_shapes_settle_swapped_names(tmp_path, layout):
    narrow = dense("narrow", 3, 2, activation="tanh")
    model = load(*files_named(tmp_path, layout, "dense_1 dense", "dense dense_1", narrow))
    assert_close(model.predict(X), [chain(A, narrow)], 1e-6)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_given_names_decide(tmp_path, layout):
    model = load(*files_named(tmp_path, layout, "left right", "right left"))
    assert_close(model.predict(X), [chain(B, A)], 1e-6)


@pytest.mark.tensorflow
@pytest.mark.slow
def test_keras_cannot_confirm_what_it_would_load_otherwise(tmp_path):
    pytest.importorskip("tf_keras")
    rebuilt, weights = files_named(tmp_path, "listed", "dense_1 dense", "dense dense_1")
    assert_parity(rebuilt, weights=weights, weights_by="order")
    with pytest.raises(AssertionError, match=r"(?s)not verified.*would load layer"):
        assert_parity(rebuilt, weights=weights, weights_by="name")
