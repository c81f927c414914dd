import numpy as np
import pytest

from kerasbridge import ConversionError
from kerasbridge.verify import verify
from kerasbridge.verify.inputs import from_data, generate
from reference_engine import Model
from tests.keras_files import dense, layer, recurrent, write_model
from tests.verify.records import KERAS3, source


@pytest.fixture
def graph_of(tmp_path):
    return lambda *layout: source(write_model(tmp_path / "m.h5", *layout)).graph()


def test_tokens_are_valid_and_come_with_every_kind_of_padding():
    batches = [probe.inputs[0] for probe in generate(source(KERAS3).graph())]
    assert (min(x.min() for x in batches), max(x.max() for x in batches)) == (0, 19)
    assert all(len({x.shape[axis] for x in batches}) > 2 for axis in (0, 1))
    rows = {"".join(".x"[bool(token)] for token in row) for x in batches for row in x}
    assert {"xxxxxx...", "...xxxxxx", "xx.xx.xx."} <= rows


def test_padding_is_the_models_own_mask_value(graph_of):
    graph = graph_of((6, 2), layer("Masking", "m", mask_value=-7.0), recurrent("GRU", "g", 2, 3))
    assert any((probe.inputs[0] == -7).all(-1).any() for probe in generate(graph))


def test_the_scale_drops_until_the_model_does_not_saturate(graph_of):
    steep = dense("d", 4, 8, activation="tanh")
    steep.weights[0][...] *= 1000
    graph = graph_of((4,), steep)
    assert np.median(np.abs(Model(graph, "numpy").predict(generate(graph)[0].inputs))) < 0.99


def test_a_stateful_model_gets_several_calls_of_one_size(graph_of):
    probes = generate(graph_of((None, 2), recurrent("LSTM", "l", 2, 3, stateful=True)))
    assert len(probes) > 1 == len({len(probe.inputs[0]) for probe in probes})


def test_too_many_rows_are_sampled_from_first_to_last(graph_of):
    rows = np.arange(10_000.0)[:, None]
    (probe,) = from_data(graph_of((1,), dense("d", 1, 2)), [rows])
    assert probe.label == "4,096 of your 10,000 rows"
    assert probe.inputs[0][[0, -1], 0].tolist() == [0, 9999]


def test_a_bad_token_is_blamed_on_the_data():
    with pytest.raises(ConversionError, match="cannot run on the given inputs"):
        verify(source(KERAS3), inputs=np.array([[1, 20]]))
