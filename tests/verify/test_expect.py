"""Known outputs in place of Keras, and the functions that only they can confirm."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

import kerasbridge
from kerasbridge import ConversionError
from kerasbridge.cli import main
from kerasbridge.testing import assert_parity
from kerasbridge.verify import verify
from reference_engine import Model
from tests.keras_files import Stored, dense, layer, recurrent, write_model
from tests.verify.records import KERAS1, made_up, record_of, source

X = np.random.default_rng(0).normal(size=(6, 4, 3)).astype("float32")
INNER = {"class_name": "Halve", "config": {"name": "inner"}}
# By the kind of code: its key in `custom_layers`, and a layer that halves with it.
SUPPLIED = {
    "layer": ("Halve", layer("Halve", "own")),
    "Lambda": ("own", layer("Lambda", "own", function="f", function_type="function")),
    "activation": ("halve", layer("Activation", "own", activation="halve")),
    "replaced class": ("Rescaling", layer("Rescaling", "own", scale=0.5)),
    "wrapped layer": ("Halve", Stored("TimeDistributed", {"name": "own", "layer": INNER}, [])),
}


def command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.mark.parametrize("kind", SUPPLIED)
def test_a_supplied_function_is_verified_by_known_outputs_alone(tmp_path, kind):
    (key, own), head = SUPPLIED[kind], dense("head", 3, 2)
    path = write_model(tmp_path / "m.h5", (4, 3), own, head)
    known = X / 2 @ head.weights[0] + head.weights[1]
    for factor, verdict in (0.5, "verified"), (0.51, "differs"):
        model = source(path, custom={key: lambda x, factor=factor: x * factor})
        record = made_up(model, tmp_path / "record")
        for to in "fused", "onnx":
            converted = kerasbridge.convert(Model(model.graph()), tmp_path / to, to)
            result = verify(model, converted, replay=record)
            assert (result.verdict, result.exit_status) == ("not verified", 2)
            assert "'own'" in result.message and "--expect" in result.message
            assert verify(model, converted, inputs=X, expect=known).verdict == verdict
        assert verify(model, inputs=X, expect=known).verdict == verdict


def test_a_function_in_the_converted_file_alone_is_confirmed_by_keras(tmp_path):
    key, own = SUPPLIED["replaced class"]
    path = write_model(tmp_path / "m.h5", (4, 3), own, dense("head", 3, 2))
    converted = kerasbridge.load(path, custom_layers={key: lambda x: x / 2}, backend="numpy")
    result = verify(source(path), converted, replay=made_up(source(path), tmp_path / "record"))
    assert (result.verdict, {row.status for row in result.rows}) == ("verified", {"ok"})


@pytest.mark.parametrize("form", ["npz", "csv"])
def test_several_outputs_are_read_as_predict_writes_them(tmp_path, form):
    with np.load(record_of(KERAS1)) as record:
        batch = json.loads(record["header"].tobytes())["batches"][1]
        np.savez(tmp_path / "x.npz", *(record[x["__array__"]] for x in batch["inputs"]))
    x, y = tmp_path / "x.npz", tmp_path / f"y.{form}"
    assert command("predict", KERAS1, x, "-o", y).exit_code == 0
    done = command("verify", KERAS1, "--input", x, "--expect", y, "--json")
    assert [row["status"] for row in json.loads(done.stdout)["outputs"]] == ["ok"] * 5


@pytest.fixture
def forecaster(tmp_path):
    """A model, a long series, and the model's outputs for windows of 4, worked out by hand."""
    head = dense("head", 4, 2)
    path = write_model(tmp_path / "m.h5", (4, 1), layer("Flatten", "flat"), head)
    series = np.random.default_rng(0).normal(size=5003).round(3)
    np.savetxt(tmp_path / "series.csv", series, "%.3f")
    windows = np.lib.stride_tricks.sliding_window_view(series, 4)
    return path, series, windows @ head.weights[0] + head.weights[1]


WRITERS = {
    "npy": lambda file, y: np.save(file, y),
    "npz": lambda file, y: np.savez(file, input_0=y[:1], output_0=y),
    "lone npz": lambda file, y: np.savez(file, forecast=y),
    "csv": lambda file, y: np.savetxt(
        file, y, "%.8f", ",", header="output_0_0,output_0_1", comments=""
    ),
    "bare csv": lambda file, y: np.savetxt(file, y, "%.8f", ","),
}


@pytest.mark.parametrize("form", WRITERS)
def test_every_row_of_a_windowed_series_is_compared(forecaster, tmp_path, form):
    path, _, known = forecaster
    fused = kerasbridge.convert(path, tmp_path / "m.safetensors")
    options = "--input", tmp_path / "series.csv", "--window", 4, "--expect", tmp_path / "y"
    for status in 0, 1:
        with (tmp_path / "y").open("wb") as file:
            WRITERS[form](file, known)
        for models in [path], [fused]:
            assert command("verify", *models, *options).exit_code == status
        known[2347, 1] += 0.01


def test_assert_parity_takes_arrays_or_files(forecaster, tmp_path):
    path, series, known = forecaster
    np.save(tmp_path / "y.npy", known)
    assert_parity(path, inputs=series, window=4, expect=known)
    assert_parity(path, inputs=tmp_path / "series.csv", window=4, expect=str(tmp_path / "y.npy"))
    with pytest.raises(AssertionError, match="DIFFERS"):
        assert_parity(path, inputs=series, window=4, expect=known[::-1])


def test_the_window_that_is_advised_is_taken(forecaster, tmp_path):
    np.save(tmp_path / "y.npy", forecaster[2])
    options = "--input", tmp_path / "series.csv", "--expect", tmp_path / "y.npy"
    assert "add --window 4" in command("verify", forecaster[0], *options).stderr
    assert command("verify", forecaster[0], *options, "--window", 4).exit_code == 0


def test_a_stateful_model_carries_its_state_from_row_to_row(tmp_path):
    lstm = recurrent("LSTM", "lstm", 3, 2, stateful=True)
    path = write_model(tmp_path / "m.h5", (4, 3), lstm, batch=2)
    graph = source(path).graph()
    known = Model(graph, "numpy").predict(X)
    for converted in None, kerasbridge.convert(path, tmp_path / "m.onnx"):
        assert_parity(path, converted, inputs=X, expect=known)
    fresh = np.concatenate([Model(graph, "numpy").predict(X[at : at + 2]) for at in (0, 2, 4)])
    assert verify(source(path), inputs=X, expect=fresh).verdict == "differs"


def test_saturated_outputs_confirm_nothing(tmp_path):
    path = write_model(tmp_path / "m.h5", (4, 3), layer("Halve", "own"), layer("ReLU", "relu"))
    model = source(path, custom={"Halve": lambda x: x / 3})
    assert verify(model, inputs=-abs(X), expect=0 * X).verdict == "not verified"


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (lambda file: np.save(file, np.ones((7, 2))), r"shapes \[\(7, 2\)\].*\(5000, 2\)"),
        (lambda file: np.save(file, np.array([{}])), "damaged"),
        (lambda file: np.save(file, np.array(["a"])), "real numbers"),
        (lambda file: np.savez(file, a=1, b=2), "output_0"),
        (lambda file: file.write(b"PK\x03\x04"), "damaged"),
        (lambda file: file.write(b"output_0_0,output_0_1\n1\n"), "damaged"),
        (lambda file: None, "no rows"),
    ],
)
def test_unfit_outputs_are_refused(forecaster, tmp_path, content, complaint):
    with (tmp_path / "y").open("wb") as file:
        content(file)
    with pytest.raises(ConversionError, match=complaint):
        assert_parity(forecaster[0], inputs=forecaster[1], window=4, expect=tmp_path / "y")
