"""What a release left out of the file is recovered where the file shows it, or else refused."""

import json

import h5py
import numpy as np
import pytest

import kerasbridge
from kerasbridge.sources import Source
from kerasbridge.verify import verify
from tests.cases import assert_matches
from tests.keras_files import Stored, architecture, dense, layer, recurrent, write_model

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(2, 3)).astype("float32")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.h5"


def entry(stored):
    return {"class_name": stored.kind, "config": stored.config}


def nested(*layers):
    config = {"name": "inner", "layers": list(map(entry, layers))}
    return Stored("Sequential", config, [array for part in layers for array in part.weights])


def rewrite(path, config):
    with h5py.File(path, "a") as file:
        file.attrs["model_config"] = json.dumps(config)
    return path


def as_json(path, config, version):
    path.with_suffix(".json").write_text(json.dumps(config | {"keras_version": version}))
    return path.with_suffix(".json")


def built(path, shape, layers, shapes):
    """A Sequential of Keras 3.10, whose layers record the input `shapes` that are not None."""
    config = architecture(shape, layers)
    for part, recorded in zip(config["config"]["layers"][1:], shapes, strict=True):
        part |= {"build_config": {"input_shape": [None, *recorded]}} if recorded else {}
    return rewrite(write_model(path, shape, *layers, version="3.10.0"), config)


def transposed(size, strides, padding="valid", **config):
    kind, kernel = f"Conv{len(size)}DTranspose", (*size, 2, 2)
    config |= {"filters": 2, "kernel_size": size, "strides": strides, "padding": padding}
    return layer(kind, "up", kernel, (2,), **config)


def padded(stored, amount):
    return stored._replace(config=stored.config | {"output_padding": amount})


@pytest.mark.parametrize(
    ("shape", "stored", "amount", "result"),
    [
        ([6, 2], transposed([3], [2]), [1], [14, 2]),
        ([6, 2], transposed([3], [2]), None, [13, 2]),
        ([6, 2], transposed([2], [3]), [0], [17, 2]),
        ([6, 2], transposed([5], [2], "same"), [0], [11, 2]),
        ([6, 2], transposed([4], [2], "same"), None, [12, 2]),
        ([3, 4, 2], transposed([3, 3], [2, 3]), [0, 2], [7, 14, 2]),
        ([2, 3, 4], transposed([3, 3], [2, 2], data_format="channels_first"), [1, 0], [2, 8, 9]),
        ([2, 2, 2, 2], transposed([2, 2, 2], [2, 2, 2]), [1, 1, 1], [5, 5, 5, 2]),
    ],
)
def test_recorded_shapes_give_output_padding(path, shape, stored, amount, result):
    rest = [layer("ReLU", "relu"), dense("head", result[-1], 3)]
    x = RANDOM.normal(size=(2, *shape))
    saved = write_model(path, shape, padded(stored, amount), *rest, version="3.16.0")
    expected = kerasbridge.load(saved).predict(x)
    assert expected.shape[1:-1] == tuple(result[:-1])
    lost = built(path, shape, [stored, *rest], [shape, None, result])
    assert_matches(kerasbridge.load(lost).predict(x), [expected])


@pytest.mark.tensorflow
def test_keras_cannot_judge_a_recovered_setting(path):
    pytest.importorskip("tensorflow")
    built(path, [6, 2], [transposed([3], [2]), dense("head", 2, 3)], [[6, 2], [14, 2]])
    result = verify(Source(path))
    assert result.verdict == "not verified"
    assert "layer 'up'" in result.message and "--expect" in result.message


def test_shape_after_a_nested_model_gives_output_padding(path):
    inner = nested(transposed([3], [2]))
    inner.config["layers"][0]["build_config"] = {"input_shape": [None, 6, 2]}
    built(path, [6, 2], [inner, dense("head", 2, 3)], [[6, 2], [14, 2]])
    assert kerasbridge.load(path).predict(np.ones((1, 6, 2))).shape == (1, 14, 3)


@pytest.mark.parametrize(
    ("after", "recorded"),
    [
        (layer("MaxPooling1D", "next", pool_size=2, strides=2, padding="valid"), [7, 2]),
        (layer("Flatten", "next"), None),
    ],
)
def test_output_padding_that_shows_only_later_is_refused(path, after, recorded):
    layers = [transposed([3], [2]), after, dense("head", 2 if recorded else 28, 3)]
    built(path, [6, 2], layers, [[6, 2], None, recorded])
    with pytest.raises(kerasbridge.ConversionError, match=r"output_padding.*'up'.*--weights"):
        kerasbridge.load(path)
    layers[0] = padded(layers[0], 1)
    model = kerasbridge.load(as_json(path, architecture([6, 2], layers), "3.10.0"), path)
    assert model.predict(np.ones((1, 6, 2))).shape == ((1, 7, 3) if recorded else (1, 3))


def test_assumption_is_noted_where_nothing_shows_the_setting(path):
    model = kerasbridge.load(built(path, [6, 2], [transposed([3], [2])], [[6, 2]]))
    assert "output_padding is not recorded" in " ".join(model.graph.layers[-1].notes)


def normalization(adapted=True):
    mean, variance = np.float32([1, 2, 3]), np.float32([4, 9, 16])
    if adapted:
        return Stored("Normalization", {"name": "n", "axis": [-1]}, [mean, variance, np.array(7)])
    return layer("Normalization", "n", axis=[-1], mean=[1, 2, 3], variance=[4, 9, 16])


@pytest.mark.parametrize("version", ["2.10.0", "2.12.0"])
@pytest.mark.parametrize(
    "end",
    [
        [normalization()],
        [normalization(adapted=False), layer("Flatten", "flat")],
        [nested(normalization())],
    ],
)
def test_last_normalization_may_be_inverted(path, version, end):
    first = dense("d", 3, 3)
    write_model(path, [3], first, *end, version=version)
    with pytest.raises(kerasbridge.ConversionError, match=r"invert(?s:.*)def n\(x"):
        kerasbridge.load(path)

    def statistics(weights, config):
        mean, variance = weights[:2] or (np.array(config["mean"]), np.array(config["variance"]))
        return mean, np.sqrt(variance)

    def inverted(x, weights, config):
        mean, std = statistics(weights, config)
        return x * std + mean

    def plain(x, weights, config):
        mean, std = statistics(weights, config)
        return (x - mean) / std

    y = X @ first.weights[0] + first.weights[1]
    meanings = {inverted: y * [2, 3, 4] + [1, 2, 3], plain: (y - [1, 2, 3]) / [2, 3, 4]}
    for function, expected in meanings.items():
        model = kerasbridge.load(path, custom_layers={"n": function})
        assert_matches(model.predict(X), [expected.astype("float32")])


@pytest.mark.parametrize(
    ("version", "layers"),
    [
        ("2.12.0", [normalization()]),
        ("2.12.0", [normalization(), dense("d", 3, 3)]),
        ("2.12.0", [dense("a", 3, 3), normalization(), dense("b", 3, 3)]),
        ("2.9.0", [dense("d", 3, 3), normalization()]),
        ("2.13.1", [dense("d", 3, 3), normalization()]),
    ],
)
def test_ordinary_normalization(path, version, layers):
    y = X
    for stored in layers:
        a, b = stored.weights[:2]
        y = y @ a + b if stored.kind == "Dense" else (y - a) / np.sqrt(b)
    model = kerasbridge.load(write_model(path, [3], *layers, version=version))
    assert_matches(model.predict(X), [y])


@pytest.mark.parametrize("inside", [False, True])
def test_lone_gamma_shows_rms_scaling(path, inside):
    norm = layer("LayerNormalization", "norm", (3,), epsilon=0.1, axis=[-1], center=True)
    stored = nested(norm) if inside else norm
    with h5py.File(write_model(path, [3], stored, version="3.3.3"), "a") as file:
        group = file["model_weights"][stored.config["name"]]
        group.move("w0:0", "model/norm/gamma")
        group.attrs["weight_names"] = ["model/norm/gamma"]
    expected = X / np.sqrt(X.var(-1, keepdims=True) + 0.1) * norm.weights[0]
    assert_matches(kerasbridge.load(path).predict(X), [expected])
    with pytest.raises(kerasbridge.ConversionError, match="2 weight arrays"):
        kerasbridge.load(write_model(path, [3], stored, version="3.4.0"))


def test_reshape_hides_the_input_shape(path):
    layers = [layer("Reshape", "r", target_shape=[4, 3]), recurrent("LSTM", "lstm", 3, 2)]
    x = RANDOM.normal(size=(2, 12))
    expected = kerasbridge.load(write_model(path, [12], *layers, version="2.2.4")).predict(x)
    config = {"class_name": "Sequential", "config": list(map(entry, layers))}
    with pytest.raises(kerasbridge.ConversionError, match=r"input shape(?s:.*)--input-shape"):
        kerasbridge.load(rewrite(path, config))
    assert_matches(kerasbridge.load(path, input_shapes=[(12,)]).predict(x), [expected])


def array(*values):
    return {"class_name": "__numpy__", "config": {"value": values, "dtype": "float64"}}


@pytest.mark.parametrize(("shape", "axes"), [([3], ()), ([3, 3, 3], ()), ([3, 2, 2], (1, 2))])
def test_rescaling_by_an_array_follows_the_channels(path, shape, axes):
    stored = layer("Rescaling", "r", scale=array(1.0, 2.0, 3.0), offset=array(0.5))
    x = RANDOM.normal(size=(2, *shape)).astype("float32")
    model = kerasbridge.load(write_model(path, shape, stored, version="3.16.0"))
    assert_matches(model.predict(x), [x * np.expand_dims(np.float32([1, 2, 3]), axes) + 0.5])


def test_rescaling_that_fits_channels_and_width_is_refused(path):
    flatten = layer("Flatten", "flat", data_format="channels_first")
    stored = layer("Rescaling", "r", scale=array(1.0, 2.0))
    write_model(path, [2, 1, 2], stored, flatten, version="3.16.0")
    with pytest.raises(kerasbridge.ConversionError, match="def r"):
        kerasbridge.load(path)
    model = kerasbridge.load(path, custom_layers={"r": lambda x: x * np.float32([[[1]], [[2]]])})
    np.testing.assert_array_equal(model.predict(np.ones((1, 2, 1, 2))), [[1, 2, 1, 2]])
