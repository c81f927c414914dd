"""The RustyML export: the crate's own bytes, and a refusal for all that it cannot express."""

import tomllib

import numpy as np
import pytest

import kerasbridge
from kerasbridge import ConversionError
from kerasbridge.reader.containers import postcard
from reference_engine import (
    GRU,
    LSTM,
    Activation,
    Bidirectional,
    Dense,
    Embedding,
    Flatten,
    Masking,
    Sequential,
    SimpleRNN,
    ops,
)
from tests.cases import live
from tests.corpus import FIXTURES, needs_shared
from tests.exporters.rustyml_samples import ALL, SAMPLES, exportable, in_engine, in_keras, sample


def export(model, tmp_path):
    return kerasbridge.convert(model, tmp_path / "out", to="rustyml")


def constructors(folder):
    lines = (folder / "model.rs").read_text().splitlines()
    return [line.split("add(")[1].split("); //")[0] for line in lines if "model.add(" in line]


def conv(channels, filters, size=3, stride=1, dilation=1, padding=((0, 0),)):
    weights = {"kernel": np.full((size, channels, filters), 0.1), "bias": np.zeros(filters)}
    window = {"size": (size,), "strides": (stride,), "dilation": (dilation,), "padding": padding}
    return ops.Conv(channels=channels, filters=filters, weights=weights, **window)


def activate(name):
    return ops.Activate(Activation(name))


@needs_shared
@pytest.mark.parametrize("name", ALL)
def test_every_variant_is_read_and_written_back(name, tmp_path):
    saved = (SAMPLES / f"{name}.bin").read_bytes()
    postcard.write(postcard.read(saved), tmp_path / "copy.bin")
    assert (tmp_path / "copy.bin").read_bytes() == saved


@needs_shared
@exportable
def test_engine_model_gives_the_crates_bytes(name, tmp_path):
    written = export(in_engine(sample(name)), tmp_path) / "weights.bin"
    assert written.read_bytes() == (SAMPLES / f"{name}.bin").read_bytes()


@needs_shared
@pytest.mark.tensorflow
@exportable
def test_keras_model_gives_the_crates_bytes(name, tmp_path):
    pytest.importorskip("tensorflow")
    in_keras(live("keras3").module, sample(name)).save(tmp_path / "model.keras")
    written = export(tmp_path / "model.keras", tmp_path) / "weights.bin"
    assert written.read_bytes() == (SAMPLES / f"{name}.bin").read_bytes()
    for layer in sample(name)["layers"]:
        if layer["type"] == "Dropout":
            rate = np.float32(layer["config"]["rate"])
            assert f"Dropout::new({rate!s}, vec![])?" in constructors(written.parent)


def test_bytes_follow_the_format(tmp_path):
    dense = Dense(1, 130)
    dense.set_weights(np.ones((1, 130)), np.zeros((1, 130)))
    array = bytes.fromhex("01 01 8201 8201")
    assert (export(Sequential([dense]), tmp_path) / "weights.bin").read_bytes() == (
        bytes.fromhex("cd98b59205 01 01")
        + b"\x05Dense\x0b(None, 130)\x00"
        + (array + bytes.fromhex("0000803f") * 130)
        + (array + bytes(4 * 130))
    )


def test_cargo_pins_the_version(tmp_path):
    folder = export(Sequential([Dense(2, 1)]), tmp_path)
    manifest = tomllib.loads((folder / "Cargo.toml").read_text())
    assert manifest["dependencies"]["rustyml"]["version"] == "=0.15.0"
    assert (folder / manifest["bin"][0]["path"]).is_file()


def test_constructors(tmp_path):
    layers = [conv(2, 3, stride=2, padding="same"), activate("relu"), Flatten(), activate("tanh")]
    model = Sequential([*layers, Dense(15, 2, Activation("elu", 0.5)), activate("softmax")], (9, 2))
    folder = export(model, tmp_path)
    assert constructors(folder) == [
        "Conv1D::new(3, 3, vec![1, 9, 2], 2, Activation::ReLU)?.with_padding(PaddingType::Same)",
        "Flatten::new(vec![1, 5, 3])?",
        "Dense::new(15, 15, Activation::Tanh)?",
        "Dense::new(15, 2, Activation::ELU { alpha: 0.5 })?",
        "Softmax::new()",
    ]
    carrier = postcard.read((folder / "weights.bin").read_bytes())[2]
    np.testing.assert_array_equal(np.vstack(carrier.arrays), np.eye(16, 15))


REFUSED = {
    "reset_after=True": [GRU(2, 3, reset_after=True)],
    "gates use hard_sigmoid": [LSTM(2, 3, gate_activation="hard_sigmoid")],
    "return_sequences": [SimpleRNN(2, 3, return_sequences=True)],
    "go_backwards": [LSTM(2, 3, reverse=True)],
    "stateful": [LSTM(2, 3, stateful=True)],
    "'masking': it makes or uses a mask": [Masking(), LSTM(2, 3)],
    "'lstm': RustyML has no masks": [Embedding(5, 2, mask_zero=True), LSTM(2, 3)],
    "no Bidirectional": [Bidirectional(LSTM(2, 3))],
    "'dense': RustyML's Dense takes only": [Dense(2, 2), LSTM(2, 3)],
    "activation gelu": [Dense(2, 3, "gelu")],
    r"activation hard_sigmoid\(0.2\)": [Dense(2, 3, Activation("hard_sigmoid", 0.2))],
    "dilation": [conv(2, 3, dilation=2)],
    "causally": [conv(2, 3, padding=((2, 0),))],
    "float64": [Dense(2, 3, dtype="float64")],
    "layer for Cumsum": [Dense(2, 3), ops.Cumsum(1)],
    "NaN": [Dense(1, 1, weights={"kernel": [[np.nan]], "bias": [[0]]})],
}


@pytest.mark.parametrize("cause", REFUSED)
def test_refusal_names_the_cause_and_writes_nothing(cause, tmp_path):
    with pytest.raises(ConversionError, match=cause):
        export(Sequential(REFUSED[cause]), tmp_path)
    assert not list(tmp_path.iterdir())


def test_one_refusal_names_every_blocker(tmp_path):
    first = GRU(2, 3, reset_after=True, return_sequences=True)
    with pytest.raises(ConversionError) as refusal:
        export(Sequential([first, LSTM(3, 3), Dense(3, 1, "mish")]), tmp_path)
    lines = str(refusal.value).splitlines()
    assert "'gru'" in lines[1] and "reset_after" in lines[1] and "return_sequences" in lines[1]
    assert "'dense'" in lines[2] and "refit" in lines[3]


@pytest.mark.parametrize("name", ["forecaster.h5", "gru_forecaster.keras"])
def test_default_keras_cells_are_sent_to_refit(name, tmp_path):
    with pytest.raises(ConversionError, match="kerasbridge refit"):
        export(FIXTURES / name, tmp_path)
