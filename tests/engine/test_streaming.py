import numpy as np
import pytest
from hypothesis import given, strategies
from numpy.testing import assert_allclose, assert_array_equal

import kerasbridge
from reference_engine import GRU, LSTM, Bidirectional, Dense, Flatten, Masking, StreamError
from tests.engine.models import CELLS, conv, model_of, noise
from tests.keras_files import layer, recurrent, write_model

ALL = {"return_sequences": True}
CAUSAL = {
    **{name: [cell(2, 3, **ALL), Dense(3, 1)] for name, cell in CELLS.items()},
    "masked": [Masking(0.0), LSTM(2, 3, **ALL), GRU(3, 2, **ALL)],
    "stateful": [LSTM(2, 3, stateful=True, **ALL)],
    "dilated": [conv(2, 3, 3, ((4, 0),), dilation=2), conv(3, 2, 2, ((1, 0),))],
    "strided": [conv(2, 3, 2, ((0, 0),), stride=3), GRU(3, 2, **ALL)],
}
STEPS = 12
CUTS = strategies.sets(strategies.integers(1, STEPS - 1)).map(sorted)


def padded():
    """Rows with padding in front, behind, in holes, and throughout."""
    x = noise(5, STEPS, 2)
    x[1, :5] = x[2, 7:] = x[3, 2::3] = x[4] = 0
    return x


def streamed(model, chunks):
    state = model.initial_state(len(chunks[0]))
    for chunk in chunks:
        y, state = model.stream(chunk, state)
        yield y


@pytest.mark.parametrize("name", CAUSAL)
@given(cuts=CUTS)
def test_chunks_give_the_result_of_one_pass(name, cuts):
    model, x = model_of(*CAUSAL[name]), padded()
    joined = np.concatenate(list(streamed(model, np.split(x, cuts, 1))), 1)
    assert_allclose(joined, model.predict(x), atol=1e-6)


@given(cuts=CUTS)
def test_last_step_model_gives_its_output_so_far(cuts):
    model, x = model_of(Masking(0.0), LSTM(2, 3), Dense(3, 1)), padded()
    for end, y in zip([*cuts, STEPS], streamed(model, np.split(x, cuts, 1)), strict=True):
        assert_allclose(y, model.predict(x[:, :end]), atol=1e-6)


def test_steps_folded_into_the_batch_stream_several_rows(tmp_path):
    wrapped = {"class_name": "Flatten", "config": {"name": "flat"}}
    layers = layer("TimeDistributed", "each", layer=wrapped), recurrent("GRU", "gru", 6, 2)
    model = kerasbridge.load(write_model(tmp_path / "m.h5", (None, 3, 2), *layers))
    x = noise(3, 5, 3, 2)
    *_, last = streamed(model, np.split(x, [2], 1))
    assert_allclose(last, model.predict(x), atol=1e-6)


def test_stream_leaves_its_state_alone():
    model, x = model_of(conv(2, 3, 2, ((1, 0),)), LSTM(3, 2)), padded()
    y, state = model.stream(x, model.initial_state(5))
    kept = {name: array.copy() for name, array in state.items()}
    y[:] = x[:] = 1  # nor does the state share memory with the caller's arrays
    assert_array_equal(model.stream(x, state)[0], model.stream(x, kept)[0])
    assert all(np.array_equal(state[name], kept[name]) for name in kept)


@pytest.mark.parametrize(
    ("culprit", "layers"),
    [
        ("bidirectional", [Bidirectional(LSTM(2, 3))]),
        ("gru", [LSTM(2, 3, **ALL), GRU(3, 2, reverse=True)]),
        ("conv", [conv(2, 3, 3, "same")]),
        ("dense", [LSTM(2, 3, **ALL), Flatten(), Dense(12, 1)]),
    ],
)
def test_model_that_reads_ahead_names_the_layer(culprit, layers):
    with pytest.raises(StreamError, match=f"cannot stream.*'{culprit}'"):
        model_of(*layers, input_shape=(4, 2)).initial_state()


def test_foreign_state_is_refused():
    model = model_of(LSTM(2, 3))
    for state in (model.initial_state(2), model_of(LSTM(2, 4)).initial_state(), {}, None):
        with pytest.raises(StreamError):
            model.stream(noise(1, 1, 2), state)
