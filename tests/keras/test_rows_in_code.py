"""Every row of the case table, built in code and given the weights of the real model."""

import numpy as np
import pytest

from fixtures.record import ROWS, packed
from kerasbridge import keras
from tests.cases import CONTAINERS, assert_matches, cases, live
from tests.cases.case import graph
from tests.cases.feeds import PADDED, floats
from tests.golden.recordings import AT_BOUNDARIES, RECORDINGS
from tests.keras.in_code import Ours, as_a_user, start_program

QUICK = ("masks/stack", "structure/deeply_nested", "attention/transformer_block")
QUICK_FILES = ("keras-1.2.2-theano/layers_th.h5", "keras-3.15.1/masks.keras")
# Rows in these have gained outputs since.
OUTDATED = ("keras-3.3.3/masks.keras", "keras-3.3.3/layers.keras")
GENERATIONS = {"keras-1": "keras1", "keras-2": "keras2", "keras-3": "keras3"}
GENERATIONS |= {"tf.kera": "tf.keras", "tf_kera": "tf_keras"}


def row(*values, id, quick):
    return pytest.param(*values, id=id, marks=() if quick else pytest.mark.slow)


@pytest.mark.tensorflow
@pytest.mark.parametrize(
    ("generation", "case"),
    [
        row(generation, case, id=f"{generation}-{case.id}", quick=case.id in QUICK)
        for generation in CONTAINERS
        for case in cases(generation)
    ],
)
def test_with_live_weights(generation, case, tmp_path, monkeypatch):
    pytest.importorskip("tf_keras")
    k = live(generation)
    k.reset()
    real, inputs = k.build(case), case.inputs()
    path = tmp_path / ("m.weights.h5" if generation == "keras3" else "m.h5")
    real.save_weights(str(path))
    ours = Ours(generation, k.version)

    def program():
        model = ours.build(case)
        model.load_weights(path)
        return ours.run(case, model, inputs), model.get_weights()

    (outputs, weights), _ = as_a_user(monkeypatch, program, k.version)
    assert_matches(outputs, k.run(case, real, inputs), case.precision)
    if case.id != "dense/lora":  # the file holds the kernels already merged
        assert_matches(weights, real.get_weights(), case.precision)


@pytest.mark.parametrize(
    "recording",
    [
        row(each, id=(id := f"{each.writer}/{each.model}"), quick=id in QUICK_FILES)
        for each in RECORDINGS + AT_BOUNDARIES
        if each.rows.keys() <= ROWS.keys() and not each.refused
        if f"{each.writer}/{each.model}" not in OUTDATED
    ],
)
def test_with_recorded_weights(recording, tmp_path, monkeypatch):
    folder, writer = recording.unpack(tmp_path), recording.writer.rpartition("/")[2]
    package, version, *backend = writer.split("-")
    if package == "tf.keras" and "2.0" <= version <= "2.4" and len(version) == 3:
        version = "2.3.0-tf" if version == "2.2" else f"tf{version}"
    rows = [ROWS[id] for id in recording.rows]
    is_alone = recording.model.startswith(rows[0].id.replace("/", "_"))
    case = rows[0] if is_alone else packed("rows", rows)
    ours = Ours(GENERATIONS[writer[:7]], version)

    def program():
        model = ours.build(case)
        model.load_weights(folder / (recording.weights or recording.model))
        return recording.faults(model, folder)

    faults, _ = as_a_user(monkeypatch, program, "-".join([version, *backend]))
    assert not faults, "\n".join(faults)


@pytest.mark.tensorflow
def test_a_layer_that_was_called_by_keywords_loads(tmp_path, monkeypatch):
    pytest.importorskip("tf_keras")
    k = live("keras3")
    x = k.Input((4, 3))
    real = k.Model(x, k.LSTM(2)(sequences=k.MultiHeadAttention(1, 2)(value=x * 2, query=x)))
    real.save(tmp_path / "m.keras")
    start_program(monkeypatch)
    inputs = floats(4, 3).draw(np.random.RandomState(0), 2)
    assert_matches(keras.models.load_model(tmp_path / "m.keras").predict(inputs), [real(inputs)])


@pytest.mark.tensorflow
def test_attention_beside_a_call_that_was_made_before(tmp_path, monkeypatch):
    def wire(k, x):
        x = k.Masking()(x)
        return [k.LSTM(2)(x), k.Dense(2)(k.MultiHeadAttention(1, 2)(x, x))]

    test_with_live_weights("keras3", graph("parallel", PADDED, wire), tmp_path, monkeypatch)
