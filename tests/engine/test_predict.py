import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, strategies
from numpy.testing import assert_allclose, assert_array_equal

from reference_engine import LSTM, Bidirectional, Dense, Embedding, InputError, Masking, Model
from tests.engine.models import CELLS, model_of, noise

MASKS = strategies.lists(strategies.booleans(), min_size=1, max_size=7)


@pytest.mark.parametrize("cell", CELLS)
@given(real=MASKS)
def test_masked_steps_change_nothing(cell, real):
    model = model_of(Masking(0.0), Bidirectional(CELLS[cell](2, 3)))
    x = noise(1, len(real), 2) * np.reshape(real, (1, -1, 1))
    expected = model.predict(x[:, real]) if any(real) else np.zeros((1, 6))
    assert_allclose(model.predict(x), expected, atol=1e-6)


@pytest.mark.parametrize("cell", CELLS)
def test_rows_are_independent_of_their_batch(cell):
    model, x = model_of(CELLS[cell](2, 3), Dense(3, 2)), noise(7, 5, 2)
    whole = model.predict(x)
    assert_allclose(model.predict(x, batch_size=3), whole, atol=1e-6)
    assert_allclose(np.vstack([model.predict(row[None]) for row in x]), whole, atol=1e-6)
    assert model.predict(x[:0]).shape == (0, 2)


def test_inputs_come_as_an_array_a_list_or_a_dictionary():
    model, x = model_of(LSTM(2, 3)), noise(2, 4, 2)
    for given_as in ([x], {"input": x}, x.tolist(), np.asfortranarray(x), x.astype(">f8")):
        assert_allclose(model.predict(given_as), model.predict(x), atol=1e-6)


@pytest.mark.parametrize("shape", [(4, 2), (1, 4, 3), (1, 1, 4, 2), (1, 2, 4), (1, 0, 2)])
def test_wrong_shape_names_the_input_and_both_shapes(shape):
    with pytest.raises(InputError) as error:
        model_of(LSTM(2, 3)).predict(np.zeros(shape))
    assert all(part in str(error.value) for part in ("'input'", "(batch, steps, 2)", str(shape)))


@pytest.mark.parametrize("token", [-1, 5, np.nan])
def test_token_out_of_range_names_the_input(token):
    with pytest.raises(InputError, match="'input'"):
        model_of(Embedding(5, 2), LSTM(2, 3)).predict(np.array([[1, token]]))


def test_float64_keeps_its_precision():
    model, x = model_of(LSTM(2, 3)), noise(2, 9, 2).astype(float)
    wide = Model(model.graph, dtype="float64")
    assert wide.predict(x).dtype == np.float64
    assert_allclose(wide.predict(x), model.predict(x), atol=1e-6)
    assert 0 < np.abs(wide.predict(x + 1e-11) - wide.predict(x)).max() < 1e-9


def test_stateful_model_carries_its_state_until_reset():
    model, x = model_of(LSTM(2, 3, stateful=True)), noise(2, 6, 2)
    first, second = model.predict(x[:, :4]), model.predict(x[:, 4:])
    assert_allclose(second, model_of(LSTM(2, 3)).predict(x), atol=1e-6)
    with pytest.raises(InputError, match="reset_states"):
        model.predict(x[:1])
    model.reset_states()
    assert_array_equal(model.predict(x[:, :4]), first)


def test_one_model_serves_many_threads_and_pickles():
    model = model_of(Masking(0.0), LSTM(2, 8, return_sequences=True), Dense(8, 1))
    batches = [noise(1 + n % 5, 3 + n, 2) for n in range(32)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(model.predict, batches))
    copy = pickle.loads(pickle.dumps(model))
    for x, y in zip(batches, results, strict=True):
        assert_array_equal(copy.predict(x), y)


@pytest.mark.parametrize(("rows", "steps"), [(16, 4000), (40_000, 8)])
def test_predict_keeps_no_history(rows, steps):
    model, x = model_of(LSTM(1, 64)), noise(rows, steps, 1)
    model.predict(x[:1, :1])
    tracemalloc.start()
    y = model.predict(x)
    peak = tracemalloc.get_traced_memory()[1] - y.nbytes
    tracemalloc.stop()
    assert peak < rows * steps * 4 * 64 * x.itemsize / 8  # an eighth of all the gates


def test_nothing_derived_outlives_weights_that_change_meanwhile():
    op = Dense(1, 1)

    def overtaken():
        op.set_weights([[2.0]], [[0.0]])  # as another thread might
        return "of the old weights"

    op.derived("packed", overtaken)
    assert op.derived("packed", lambda: "of the new weights") == "of the new weights"
