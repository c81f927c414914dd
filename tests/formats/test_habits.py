"""What people's habits, and releases that cannot be installed beside today's, leave in a file."""

import json
import zipfile

import h5py
import numpy as np
import pytest

import kerasbridge
from tests.cases import assert_matches, live
from tests.keras_files import Stored, architecture, dense, layer, recurrent, write_model

X = np.random.default_rng(0).normal(size=(2, 3)).astype("float32")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.h5"


def through(x, *layers):
    for stored in layers:
        x = x @ stored.weights[0] + stored.weights[1]
    return x


def entry(stored):
    return {"class_name": stored.kind, "config": stored.config}


def write_nested(path, layers, arrays):
    """A model that holds a Sequential of `layers`, whose `arrays` are given by name, in order."""
    config = {"name": "inner", "layers": list(map(entry, layers))}
    write_model(path, [3], Stored("Sequential", config, []), version="2.2.4")
    with h5py.File(path, "a") as file:
        file["model_weights/inner"].attrs["weight_names"] = list(arrays)
        file["model_weights/inner"].update(arrays)
    return path


def named(stored, pattern="{}/{}:0"):
    names = (pattern.format(stored.config["name"], role) for role in ("kernel", "bias"))
    return dict(zip(names, stored.weights, strict=True))


@pytest.mark.parametrize(("version", "names"), [("2.13.1", "_2 _4"), ("2.14.0", "_1 _2")])
def test_early_archive_counts_a_layer_with_weights_twice(tmp_path, version, names):
    layers = [dense(name, 3, 3) for name in "abc"]
    with h5py.File(tmp_path / "weights.h5", "w") as file:
        file.create_group("vars")
        for suffix, stored in zip(["", *names.split()], layers, strict=True):
            group = file.create_group(f"_layer_checkpoint_dependencies/dense{suffix}/vars")
            group.update(zip("01", stored.weights, strict=True))
    with zipfile.ZipFile(tmp_path / "model.keras", "w") as archive:
        archive.writestr("config.json", json.dumps(architecture([3], layers)))
        archive.writestr("metadata.json", json.dumps({"keras_version": version}))
        archive.write(tmp_path / "weights.h5", "model.weights.h5")
    assert_matches(kerasbridge.load(tmp_path / "model.keras").predict(X), [through(X, *layers)])


@pytest.mark.parametrize("pattern", ["{}/{}:0", "inner/{}_1/{}:0", "{}_{}"])
def test_names_place_arrays_whose_freezing_was_not_recorded(path, pattern):
    frozen, head = dense("dense", 3, 3), dense("top/dense" if "/" in pattern else "top", 3, 3)
    write_nested(path, [frozen, head], named(head, pattern) | named(frozen, pattern))
    assert_matches(kerasbridge.load(path).predict(X), [through(X, frozen, head)])


def test_stale_names_leave_the_order_alone(path):
    first, second = dense("a", 3, 3), dense("b", 3, 3)
    write_nested(path, [first, second], named(first, "b/{1}:0") | named(second, "old/{1}:0"))
    assert_matches(kerasbridge.load(path).predict(X), [through(X, first, second)])


def test_nested_custom_layers_get_their_own_arrays(path):
    layers = [dense("att", 3, 3), dense("att_dense", 3, 3), dense("block", 3, 3)]
    inner = dense("att_dense_1", 3, 3)  # of a Sequential inside the last custom layer
    arrays = named(layers[0]) | named(layers[1]) | named(layers[2]) | named(inner)
    write_nested(
        path, [s._replace(kind="Mine") if s is not layers[1] else s for s in layers], arrays
    )

    def mine(x, weights):
        for kernel, bias in zip(weights[::2], weights[1::2], strict=True):
            x = x @ kernel + bias
        return x

    actual = kerasbridge.load(path, custom_layers={"Mine": mine}).predict(X)
    assert_matches(actual, [through(X, *layers, inner)])


def test_input_shape_stated_inside_time_distributed(path):
    inner = dense("d", 3, 2, batch_input_shape=[None, 3])
    wrapper = Stored("TimeDistributed", {"name": "td", "layer": entry(inner)}, inner.weights)
    write_model(path, [3], wrapper, version="2.2.4")
    with h5py.File(path, "a") as file:
        config = {"class_name": "Sequential", "config": [entry(wrapper)]}
        file.attrs["model_config"] = json.dumps(config)
    assert_matches(kerasbridge.load(path).predict(X[None]), [through(X[None], inner)])


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_weights_keep_their_layout_in_the_other_class(path, kind):
    """`load_weights` takes cuDNN's arrays for an ordinary layer, and the reverse."""
    plain = recurrent(kind, "r", 3, 3, **{"reset_after": True} if kind == "GRU" else {})
    kernel, state, bias = plain.weights
    fast = plain._replace(kind=f"CuDNN{kind}")
    transposed = [np.hstack([b.T for b in np.hsplit(w, w.shape[1] // 3)]) for w in (kernel, state)]
    cudnn = [*transposed, bias.ravel() if kind == "GRU" else np.tile(bias / 2, 2)]
    expected = kerasbridge.load(write_model(path, [2, 3], plain)).predict(X[None])
    for mixed in plain._replace(weights=cudnn), fast:
        actual = kerasbridge.load(write_model(path, [2, 3], mixed)).predict(X[None])
        assert_matches(actual, [expected])


def test_kernels_follow_the_backend_that_trained_them(tmp_path):
    conv = layer(
        "Conv1D", "c", (3, 1, 1), filters=1, kernel_size=3, padding="valid", use_bias=False
    )
    config = architecture([3, 1], [conv]) | {"keras_version": "2.2.4", "backend": "tensorflow"}
    (tmp_path / "model.json").write_text(json.dumps(config))
    with h5py.File(write_model(tmp_path / "w.h5", [3, 1], conv, version="2.2.4"), "a") as file:
        file.attrs["backend"] = "theano"
    model = kerasbridge.load(tmp_path / "model.json", tmp_path / "w.h5")
    assert_matches(model.predict(X[..., None]), [(X @ conv.weights[0][::-1, 0])[..., None]])


def test_cell_called_as_a_layer_is_refused_by_name(path):
    write_model(path, [3], recurrent("GRU", "step", 3, 2)._replace(kind="GRUCell"))
    with pytest.raises(kerasbridge.ConversionError, match=r"'step'.*inside a recurrent layer"):
        kerasbridge.load(path)


def test_lambda_that_returns_its_input_may_keep_the_mask(path):
    layers = layer("Masking", "m", mask_value=0.0), layer("Lambda", "same")
    write_model(path, [5, 3], *layers, recurrent("GRU", "gru", 3, 2))
    with pytest.raises(kerasbridge.ConversionError, match="supports_masking"):
        kerasbridge.load(path, custom_layers={"same": lambda x: x})


@pytest.mark.tensorflow
@pytest.mark.parametrize("bins", [7, 50])
def test_adapted_discretization_matches_keras(path, bins):
    pytest.importorskip("tf_keras")
    k, x = live("tf_keras"), np.random.default_rng(0).normal(size=(30, 1)).astype("float32")
    binning, source = k.Discretization(num_bins=bins), k.Input((1,))
    binning.compile(run_eagerly=True)
    binning.adapt(x)
    k.Model(source, binning(source)).save(path)
    assert_matches(kerasbridge.load(path).predict(x), [np.array(binning(x))])


def test_keras_3_lists_the_cell_of_a_frozen_rnn_as_trainable(tmp_path):
    cell, backward = (recurrent("SimpleRNN", name, 2, 3) for name in "fb")
    del cell.config["return_sequences"]
    held = {"class_name": "SimpleRNNCell", "config": cell.config}
    forward = {"name": "rnn", "trainable": False, "return_sequences": False, "cell": held}
    halves = {
        "layer": {"class_name": "RNN", "config": forward},
        "backward_layer": {"class_name": "SimpleRNN", "config": backward.config},
    }
    both = layer("Bidirectional", "both", merge_mode="concat", **halves)
    stored = both._replace(weights=cell.weights + backward.weights)
    path = write_model(tmp_path / "m.h5", [None, 2], stored, version="3.16.0")
    kernel = kerasbridge.load(path).graph.ops["both/forward"].weights["kernel"]
    np.testing.assert_array_equal(kernel, cell.weights[0])


def test_frozen_bidirectional_keeps_its_directions_apart(tmp_path):
    """tf.keras records a backward layer of the user's as trainable, whatever it has become."""
    forward = recurrent("LSTM", "f", 2, 3, trainable=False)
    backward = recurrent("LSTM", "b", 2, 3, trainable=True, go_backwards=True)
    halves = {"layer": forward, "backward_layer": backward}
    entries = {key: {"class_name": "LSTM", "config": half.config} for key, half in halves.items()}
    both = layer("Bidirectional", "both", trainable=False, merge_mode="concat", **entries)
    stored = both._replace(weights=forward.weights + backward.weights)
    ops = kerasbridge.load(write_model(tmp_path / "m.h5", [None, 2], stored)).graph.ops
    np.testing.assert_array_equal(ops["both/forward"].weights["kernel"], forward.weights[0])
