"""`load_weights` from RustyML's files, whole and mutated."""

import random
from collections import Counter

import numpy as np
import pytest

import kerasbridge
from reference_engine import GRU, LSTM, Dense, Embedding, RepeatVector, Sequential, ops
from tests.cases import assert_matches
from tests.corpus import needs_shared
from tests.exporters.rustyml_samples import SAMPLES, exportable, in_engine, sample
from tests.importers.helpers import assert_refused, weights_of


def written(model, tmp_path):
    return kerasbridge.convert(model, tmp_path / "out", to="rustyml") / "weights.bin"


@needs_shared
@exportable
def test_the_crates_files_give_the_crates_outputs(name):
    facts = sample(name)
    model = in_engine(facts, filled=False)
    kerasbridge.load_weights(model, SAMPLES / f"{name}.bin")
    assert_matches(model.predict(np.float32(facts["input"])), [facts["output"]])


@pytest.mark.parametrize(
    ("layer", "cause"),
    [
        (GRU(2, 4, reset_after=True), "reset_after=False"),
        (GRU(2, 4, gate_activation="hard_sigmoid"), 'gate_activation="sigmoid"'),
        (LSTM(2, 3), "finds no weights"),
    ],
)
def test_other_cells_are_refused(layer, cause, tmp_path):
    assert_refused(Sequential([layer]), written(Sequential([GRU(2, 4)]), tmp_path), cause)


def mutated(data, draw):
    data = bytearray(data)
    for _ in range(draw.choice([1, 1, 2, 5])):
        at = draw.randrange(len(data) + 1)
        other = draw.randrange(len(data) + 1)
        huge = b"\xff" * draw.randrange(12) + draw.randbytes(1)
        new = draw.choice([b"", b"\0", draw.randbytes(1), huge, data[other : other + 30]])
        data[at : at + draw.choice([0, 1, 1, 1, 2, 8, len(data)])] = new
    return data


@pytest.mark.parametrize("count", [500, pytest.param(10_000, marks=pytest.mark.slow)])
def test_mutations_load_or_are_refused_whole(count, tmp_path):
    slopes = ops.PReLU((1,), weights={"alpha": np.ones(1)})
    layers = [Embedding(2, 1), LSTM(1, 1), slopes, RepeatVector(2), GRU(1, 1), Dense(1, 1)]
    for layer in layers[:2] + layers[4:]:
        layer.set_weights(**layer.initial_weights(np.random.default_rng(0)))
    model, draw, outcomes = Sequential(layers), random.Random(0), Counter()
    path = written(model, tmp_path)
    original = path.read_bytes()
    for _ in range(count):
        path.write_bytes(mutated(original, draw))
        before = b"".join(weights_of(model))
        try:
            kerasbridge.load_weights(model, path)
            outcomes["loaded"] += 1
        except kerasbridge.ConversionError:
            outcomes["refused"] += 1
            assert b"".join(weights_of(model)) == before
    print(outcomes)
    assert min(outcomes["loaded"], outcomes["refused"]) > count / 50
