"""`compile` and `evaluate`, against what the real releases answered."""

import json
from dataclasses import replace

import h5py
import numpy as np
import pytest

from fixtures.evaluations import CASES, Program, recorded
from kerasbridge import keras
from kerasbridge.errors import ConversionError, NotSupportedError
from kerasbridge.keras import release
from kerasbridge.keras.evaluation import Compiled
from kerasbridge.reader.raw import RawModel
from tests.corpus import FIXTURES

RECORDED = recorded()
QUICK = ("2.2.4", "1.15", "2.4", "3.16")
# Some of their releases leave a setting of this loss out of the file.
NOT_SAVED = {("keras3", "huber"), ("tfkeras", "from_logits_by_mistake")}
VERSIONS = [v if v in QUICK else pytest.param(v, marks=pytest.mark.slow) for v in RECORDED]


class Ours(Program):
    def weight_shapes(self):  # we give no values for weights that were never loaded
        return [weight.shape for layer in self.model.layers for weight in layer.weights]


def run_as(version):
    number, theano, _ = version.partition("-theano")
    release.choose(number)
    release.adopt(replace(release.current(), backend="theano" if theano else "tensorflow"))
    return release.current()


def agree(ours, theirs):
    return np.ravel(ours).tolist() == pytest.approx(theirs, rel=1e-4, abs=1e-6, nan_ok=True)


@pytest.mark.parametrize("version", VERSIONS)
def test_results_are_the_releases(version):
    writer, wrong = run_as(version), []
    for name, expected in RECORDED[version].items():
        program = Ours(keras, name, writer.family == "keras1")
        values, stored = CASES[name](program), expected["stored"]
        model, data = program.model, program.data
        if not agree(values, expected["values"]) or model.metrics_names != expected["names"]:
            wrong.append((name, values, expected["values"], model.metrics_names))
        if (
            "keys" in expected
            and list(model.evaluate(return_dict=True, **data)) != expected["keys"]
        ):
            wrong.append((name, "keys", expected["keys"]))
        if stored and "own_" not in name and (writer.family, name) not in NOT_SAVED:
            compiled = Compiled.from_file(RawModel("file", None, None, training_config=stored))
            again = compiled.evaluate(model, **data)
            kept = None if "weighted_metrics" in stored else np.size(again)  # once left unsaved
            if not agree(again, expected["values"][:kept]):
                wrong.append((name, "from its file", again))
    assert not wrong, "\n".join(map(str, wrong))


X = np.linspace(-1, 1, 21, dtype="float32").reshape(7, 3)
Y = np.linspace(0, 2, 14, dtype="float32").reshape(7, 2)


def small(*more, **settings):
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2, **settings), *more])
    model.set_weights([np.arange(6).reshape(3, 2) / 5, np.ones(2)])
    return model


def errors(model):
    return np.mean(np.square(model.predict(X) - Y), axis=1)


def spread_of(y_true, y_pred):
    return keras.backend.max(y_pred) - keras.backend.min(y_true)


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("keras", "m.keras"),
        ("tf_keras", "m"),
        pytest.param("keras", "m.h5", marks=pytest.mark.slow),
        pytest.param("tf_keras", "m.keras", marks=pytest.mark.slow),
        pytest.param("tf_keras", "m.h5", marks=pytest.mark.slow),
    ],
)
def test_every_container_keeps_what_was_compiled(module, name, tmp_path):
    tf, real = pytest.importorskip("tensorflow"), pytest.importorskip(module)

    def spread_of(y_true, y_pred):
        return tf.reduce_max(y_pred) - tf.reduce_min(y_true)

    layers, source = real.layers, real.Input((3,))
    shared = layers.Dense(4, kernel_regularizer="l2", activity_regularizer="l1")(source)
    outputs = [layers.Dense(2, name="a")(shared), layers.Dense(1, "sigmoid", name="b")(shared)]
    model, y = real.Model(source, outputs), [Y, np.arange(7) % 2]
    metrics = {"a": [spread_of, "mae"], "b": ["accuracy", real.metrics.AUC(name="area")]}
    losses = {"a": real.losses.MeanAbsoluteError(), "b": "binary_crossentropy"}
    model.compile("sgd", losses, metrics=metrics, loss_weights={"a": 2.0, "b": 0.5})
    expected = model.evaluate(X, y, batch_size=3, verbose=0, return_dict=True)
    model.save(tmp_path / name)

    loaded = keras.models.load_model(tmp_path / name, {"spread_of": globals()["spread_of"]})
    found = loaded.evaluate(X, y, batch_size=3, verbose=0, return_dict=True)
    assert list(found) == list(expected)
    assert found == pytest.approx(expected, rel=1e-5)
    unaided = keras.models.load_model(tmp_path / name)
    assert unaided.predict(X)[0].shape == Y.shape
    with pytest.raises((NotSupportedError, ValueError), match=r"spread_of.*custom_objects"):
        unaided.evaluate(X, y)


@pytest.mark.parametrize(
    "stored", [b"{", b"[1]", b"\xff", 7, json.dumps({"loss": {"class_name": 1}})]
)
def test_damaged_compile_settings_stop_only_evaluate(stored, tmp_path):
    path = tmp_path / "model.h5"
    path.write_bytes((FIXTURES / "forecaster.h5").read_bytes())
    with h5py.File(path, "a") as file:
        file.attrs["training_config"] = stored
    model, x = keras.models.load_model(path), np.zeros((2, 24, 1))
    with pytest.raises((RuntimeError, NotSupportedError), match="compile"):
        model.evaluate(x, model.predict(x))


def test_generators_and_single_batches():
    model = small()
    model.compile("adam", "mse", ["mae"])
    whole = model.evaluate(X, Y, verbose=0)
    assert whole[0] == pytest.approx(errors(model).mean())

    class Batches(keras.utils.Sequence):
        def __len__(self):
            return 2

        def __getitem__(self, index):
            return X[4 * index : 4 * index + 4], Y[4 * index : 4 * index + 4]

    assert model.evaluate(Batches(), verbose=0) == pytest.approx(whole)
    assert model.evaluate_generator(iter([(X, Y)] * 3), 2, verbose=0) == pytest.approx(whole)
    assert model.test_on_batch(X.tolist(), Y.tolist()) == pytest.approx(whole)


def test_the_users_classes_and_names():
    class Doubled(keras.losses.Loss):
        def call(self, y_true, y_pred):
            return 2 * keras.losses.mse(y_true, y_pred)

    class Rows(keras.metrics.Metric):
        def __init__(self):
            super().__init__(name="rows")
            self.seen = self.add_weight(name="seen", initializer="zeros")

        def update_state(self, y_true, y_pred, sample_weight=None):
            self.seen.assign_add(float(len(y_true)))

        def result(self):
            return self.seen

    model = small()
    with keras.utils.custom_object_scope({"spread": spread_of}):
        model.compile(loss=Doubled(), metrics=[Rows(), "spread"])
    for _ in range(2):
        found = model.evaluate(X, Y, verbose=0)
        assert found == pytest.approx([2 * errors(model).mean(), 7, model.predict(X).max()])


def test_an_unknown_release_is_asked_for_only_where_it_matters():
    run_as("3.16")
    both = tuple(release.writer_named(version).releases[0] for version in ("3.0.4", "3.16"))
    release.adopt(replace(release.current(), releases=both, version=None))
    model = small()
    model.compile(loss="mse")
    assert model.evaluate(X, Y, verbose=0) == pytest.approx(errors(model).mean())
    with pytest.raises(ConversionError, match="--keras-version"):
        model.evaluate(X, Y, batch_size=6)
    run_as("3.0.4")
    model = small()
    model.compile(loss="mse")
    by_batch = (errors(model)[:6].mean() + errors(model)[6]) / 2
    assert model.evaluate(X, Y, batch_size=6, verbose=0) == pytest.approx(by_batch)


def test_what_cannot_be_matched_is_refused_by_name():
    class Penalising(keras.layers.Layer):
        def call(self, x):
            self.add_loss(keras.ops.sum(x))
            return x

    class Stepping(keras.Sequential):
        def test_step(self, data):
            return {}

    stepping = Stepping(small().layers)
    for model, settings, options, named in [
        (small(Penalising()), {}, {}, "add_loss"),
        (stepping, {}, {}, "test_step"),
        (small(), {"target_tensors": [Y]}, {}, "target_tensors"),
        (small(), {}, {"callbacks": [print]}, "callbacks"),
        (small(), {}, {"steps": 1, "batch_size": 2}, "steps=1"),
    ]:
        model.compile(loss="mse", **settings)
        with pytest.raises(NotSupportedError, match=named):
            model.evaluate(X, Y, **options)


def test_targets_must_match_the_rows():
    model = small()
    model.compile(loss="mse")
    with pytest.raises(ValueError, match="7 rows"):
        model.evaluate(X, Y[:5])


@pytest.mark.parametrize(
    ("version", "stored"),
    [
        ("2.2.4", "precision"),
        ("2.2.4", "huber_loss"),
        ("2.4", {"class_name": "MeanMetricWrapper", "config": {"fn": "recall", "name": "r"}}),
        ("2.9", {"class_name": "F1Score", "config": {}}),
        ("3.16", {"class_name": "F1Score", "config": {}, "module": "scores"}),
    ],
)
def test_a_namesake_does_not_stand_in_for_the_users_metric(version, stored):
    run_as(version)
    raw = RawModel("file", None, None, training_config={"loss": "mse", "metrics": [stored]})
    with pytest.raises((NotSupportedError, ValueError), match=r"Unknown metric.*custom_objects"):
        Compiled.from_file(raw).evaluate(small(), X, Y)
