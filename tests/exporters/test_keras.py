"""What the Keras export looks like to the person who opens it."""

import subprocess
import sys
import warnings
import zipfile

import h5py
import numpy as np
import pytest

import kerasbridge
import reference_engine as engine
from reference_engine.ir.shapes import BATCH
from reference_engine.tracing import apply
from tests.cases import assert_matches
from tests.corpus import FIXTURES
from tests.exporters.keras_runs import MARKS, Exported, keras
from tests.exporters.onnx_runs import model_of, randomised

pytestmark = MARKS

RNG = np.random.default_rng(0)
IDS = np.array([[0, 0, 3, 1, 2], [4, 0, 2, 0, 0], [0, 0, 0, 0, 0], [1, 2, 3, 4, 5]])


@pytest.fixture
def k():
    """Keras 2, in which the sources are built."""
    tf_keras = pytest.importorskip("tf_keras")
    tf_keras.backend.clear_session()
    return tf_keras


def modernised(old, folder, *inputs):
    """The export of a Keras 2 model with random weights, which has given the same outputs."""
    old.set_weights([RNG.uniform(0.1, 0.6, array.shape) for array in old.get_weights()])
    exported = Exported(kerasbridge.from_keras(old), folder)
    x = dict(zip(sorted(old.input), inputs, strict=True)) if isinstance(old.input, dict) else inputs
    expected = [y.numpy() for y in keras.tree.flatten(old(x))]
    for actual in exported.both(list(inputs)):
        assert_matches(actual, expected)
    return exported


def normal(*shape):
    return RNG.normal(size=shape).astype("f")


def outline(model):
    return [(layer.name, type(layer).__name__) for layer in model.layers]


def test_stack_stays_the_same_stack(k, tmp_path):
    layers = k.layers
    old = k.Sequential(
        [
            layers.InputLayer((8, 8, 2)),
            layers.ZeroPadding2D(),
            layers.SeparableConv2D(4, 3, depth_multiplier=2, activation="hard_sigmoid"),
            layers.BatchNormalization(),
            layers.ReLU(),
            layers.DepthwiseConv2D(2, padding="same"),
            layers.Conv2DTranspose(3, 3, 2, padding="same"),
            layers.MaxPooling2D(4),
            layers.UpSampling2D((1, 2)),
            layers.PReLU(shared_axes=[1, 2]),
            layers.Reshape((8, 12)),
            layers.Permute((2, 1)),
            layers.Conv1D(3, 2, padding="causal", dilation_rate=2),
            layers.LeakyReLU(0.1),
            layers.Bidirectional(layers.GRU(2, return_sequences=True), merge_mode="ave"),
            layers.LayerNormalization(),
            layers.GlobalAveragePooling1D(),
            layers.RepeatVector(2),
            layers.LSTM(3, recurrent_activation="hard_sigmoid", return_sequences=True, dropout=0.2),
            layers.Flatten(),
            layers.Dropout(0.3),
            layers.Dense(2, use_bias=False),
            layers.Activation("softmax"),
        ]
    )
    new = modernised(old, tmp_path, normal(3, 8, 8, 2)).keras
    assert isinstance(new, keras.Sequential)
    assert outline(new) == outline(old)
    assert (new.input_shape, new.count_params()) == (old.input_shape, old.count_params())
    assert (new.get_layer("dropout").rate, new.get_layer("lstm").dropout) == (0.3, 0.2)


@pytest.mark.parametrize("start", ["Embedding", "Masking(0)", "Masking(-1)"])
def test_stack_with_one_masked_layer_stays_a_stack(k, start, tmp_path):
    if start == "Embedding":
        first, x = k.layers.Embedding(6, 3, mask_zero=True), IDS
    else:
        value = int(start[8:-1])
        first = k.layers.Masking(value, input_shape=(None, 3))
        x = np.where(IDS[..., None] == 0, value, normal(4, 5, 3)).astype("f")
    old = k.Sequential([first, k.layers.Dropout(0.5), k.layers.LSTM(2), k.layers.Dense(1)])
    assert outline(modernised(old, tmp_path, x).keras) == outline(old)


def test_masks_that_keras_3_would_drop_are_explicit(k, tmp_path):
    layers = k.layers
    sequences = layers.Bidirectional(layers.LSTM(2, return_sequences=True))
    old = k.Sequential([layers.Embedding(6, 3, mask_zero=True), sequences, layers.GRU(2)])
    assert set(outline(old)) <= set(outline(modernised(old, tmp_path, IDS).keras))


def test_no_implicit_mask_reaches_a_layer_that_would_use_it(tmp_path, monkeypatch):
    """Before Keras 3.16 a recurrent layer hands its mask on. Here that is switched on again."""
    monkeypatch.setattr(keras.layers.RNN, "supports_masking", True, raising=False)

    def function(x):
        y = apply(engine.LSTM(2, 3, return_sequences=True), x, x[..., 0] > 0)
        y = apply(engine.Dense(3, 3), y)
        return apply(engine.GRU(3, 2), y), y.mean(1), y * (y + 1)

    Exported(model_of(function, (BATCH, 5, 2)), tmp_path).check([normal(4, 5, 2)], eager=True)


def test_graph_keeps_its_ends_and_shared_layers(k, tmp_path):
    layers = k.layers
    words, extra = k.Input((None,), dtype="uint8", name="words"), k.Input((None, 3), name="extra")
    shared = layers.SimpleRNN(2, name="shared")
    parts = [shared(layers.Embedding(6, 3)(words)), shared(extra), layers.GRU(2)(extra)]
    outputs = [layers.Average(name="mean")(parts), layers.Concatenate(name="all")(parts)]
    old = k.Model([words, extra], outputs)
    new = modernised(old, tmp_path, IDS.astype("uint8"), normal(4, 2, 3)).keras
    assert outline(new) == outline(old)
    assert [(x.name, x.dtype, x.shape) for x in new.inputs] == [
        ("words", "uint8", (None, None)),
        ("extra", "float32", (None, None, 3)),
    ]
    assert new.output_names == ["mean", "all"]


def test_dictionaries_stay_dictionaries(k, tmp_path):
    b, a = k.Input((2,), name="b"), k.Input((3,), name="a")
    old = k.Model({"b": b, "a": a}, {"z": k.layers.Dense(1)(a), "y": k.layers.Dense(2)(b)})
    new = modernised(old, tmp_path, normal(2, 3), normal(2, 2)).keras
    outputs = new({"a": normal(1, 3), "b": normal(1, 2)})
    assert {key: y.shape for key, y in outputs.items()} == {"z": (1, 1), "y": (1, 2)}


def test_single_ends_are_tensors_and_not_lists(k, tmp_path):
    x = k.Input((2,))
    new = modernised(k.Model(x, k.layers.Dense(1)(x)), tmp_path, normal(2, 2)).keras
    assert (new.input.shape, new.output.shape) == ((None, 2), (None, 1))
    with warnings.catch_warnings(action="error", category=UserWarning):
        new(normal(1, 2))


def test_fine_tuning_changes_all_but_the_frozen_and_saves_again(k, tmp_path):
    layers = k.layers
    base = k.Sequential([layers.Dense(4, name="inner")], name="base")
    base.trainable = False
    x = k.Input((5, 3))
    y = layers.GroupNormalization(2, name="norm")(base(x))
    y = layers.Bidirectional(layers.LSTM(2, return_sequences=True), trainable=False, name="both")(y)
    y = layers.Dense(1, name="head")(layers.GRU(2, name="gru")(y))
    data = normal(4, 5, 3)
    new = modernised(k.Model(x, y), tmp_path, data).keras
    before = {layer.name: layer.get_weights() for layer in new.layers if layer.weights}
    new.compile("sgd", "mse")
    new.train_on_batch(data, normal(4, 1))
    changed = {
        n for n, old in before.items() if (old[0] != new.get_layer(n).get_weights()[0]).any()
    }
    assert changed == {"norm_gamma", "norm_beta", "gru", "head"}
    assert {"inner", "both"} < before.keys()
    new.save(tmp_path / "tuned.keras")
    assert_matches(keras.saving.load_model(tmp_path / "tuned.keras")(data), [new(data).numpy()])


def test_stateful_model_stays_stateful(k, tmp_path):
    old = k.Sequential([k.layers.GRU(3, stateful=True, batch_input_shape=(2, None, 4))])
    exported = Exported(kerasbridge.from_keras(old), tmp_path)
    assert exported.keras.input_shape == (2, None, 4)
    for steps in (3, 1):
        exported.check([normal(2, steps, 4)])


def test_model_trained_in_the_engine(tmp_path):
    both = engine.Bidirectional(randomised(engine.LSTM(3, 2, return_sequences=True)))
    model = engine.Sequential([engine.Masking(), both, engine.Dense(4, 1)])
    x = normal(4, 5, 3) * (IDS[..., None] > 0)
    model.compile(engine.Adam(0.01), engine.MeanSquaredError())
    model.fit(x, normal(4, 5, 1), epochs=2)
    exported = Exported(model, tmp_path)
    exported.check([x])
    assert exported.kinds == ["Masking", "Bidirectional", "Dense"]


def test_weights_have_the_root_group_that_keras_3_3_requires(tmp_path):
    path = kerasbridge.convert(engine.Sequential([engine.Dense(2, 2)]), tmp_path / "m.keras")
    with h5py.File(zipfile.Path(path, "model.weights.h5").open("rb")) as file:
        assert set(file) == {"layers", "vars"}


def test_hostile_names_are_harmless(tmp_path):
    names = ["a/b", "a_b", 'it\'s "x"\n', "../../up", "_", "größe", "a b", "[/red]"]
    model = engine.Sequential()
    for name in names:
        model.add(randomised(engine.Dense(2, 2), len(name)), name)
    exported = Exported(model, tmp_path)
    exported.check([normal(2, 2)])
    exported.keras.summary(print_fn=lambda *args, **kwargs: None)
    assert [layer.name for layer in exported.keras.layers[:3]] == ["a_b_1", "a_b", "it_s__x__"]


def test_layer_may_have_the_name_that_keras_would_give_an_operation(tmp_path):
    model = engine.Sequential(input_shape=(3, 2))
    model.add(engine.LSTM(2, 2, reverse=True, return_sequences=True), "flip")
    keras.backend.clear_session()
    Exported(model, tmp_path).check([normal(2, 3, 2)], eager=True)


@pytest.mark.slow
def test_model_deeper_than_keras_can_recurse_is_nested(tmp_path):
    def function(x):
        y = x
        for seed in range(500):
            y = apply(engine.Dense(2, 2, "tanh", random_state=seed), y) * 0.5 + x
        return y, x

    exported = Exported(model_of(function, (BATCH, 2)), tmp_path)
    exported.check([normal(3, 2)], eager=True)
    assert exported.kinds == ["InputLayer", *["Functional"] * 4]


def test_command_needs_no_keras_and_writes_the_same_bytes(tmp_path):
    script = """import sys, kerasbridge.cli
sys.modules.update(keras=None, tensorflow=None)
kerasbridge.cli.main()"""
    source, path = FIXTURES / "forecaster.h5", tmp_path / "new.keras"
    subprocess.run([sys.executable, "-c", script, "convert", source, "-o", path], check=True)
    assert path.read_bytes() == kerasbridge.convert(source, tmp_path / "again.keras").read_bytes()
