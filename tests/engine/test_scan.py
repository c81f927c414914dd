"""A Scan runs, streams, saves and passes gradients for any step."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from reference_engine import (
    SGD,
    ConfigError,
    Dense,
    FileError,
    Masking,
    MeanSquaredError,
    Model,
    Sequential,
    TrainingError,
    load,
)
from reference_engine.ops import Recurrent, Scan
from reference_engine.ops.scan import traced_step
from reference_engine.passes.decompose import decomposed
from reference_engine.passes.specialise import specialised
from tests.engine.models import CELLS, leaky_cell, leaky_step, model_of, noise
from tests.engine.test_file import edit

X = noise(4, 6, 4)
X[1, :2] = X[2, 3] = X[3] = 0


def by_hand(x):
    """Row by row, skipping the steps of zeros."""
    y = np.zeros((*x.shape[:2], 3))
    for row, steps in enumerate(x):
        h, total = np.zeros((1, 3)), np.zeros((1, 1))
        for t, step in enumerate(steps):
            h, total = leaky_step(step[None], h, total) if step.any() else (h, total)
            y[row, t] = h
    return y


def masked(**settings):
    return Sequential([Masking(), leaky_cell(return_sequences=True, **settings)], (None, 4))


def test_it_is_the_loop_over_its_step():
    assert_allclose(masked().predict(X), by_hand(X), atol=1e-6)
    assert_allclose(masked(reverse=True).predict(X), by_hand(X[:, ::-1])[:, ::-1], atol=1e-6)
    assert_allclose(Model(masked().graph, dtype="float64").predict(X), by_hand(X), atol=1e-6)


def test_it_streams_and_carries_state():
    model, stateful = masked(), masked(stateful=True)
    state, streamed, carried = model.initial_state(4), [], []
    for chunk in np.split(X[:1].repeat(4, 0), [1, 4], 1):
        y, state = model.stream(chunk, state)
        streamed.append(y[:1])
        carried.append(stateful.predict(chunk)[:1])
    for parts in (streamed, carried):
        assert_allclose(np.concatenate(parts, 1), by_hand(X[:1]), atol=1e-6)


def test_it_is_saved_with_its_step(tmp_path):
    masked().save(path := tmp_path / "m.safetensors")
    assert_array_equal(load(path).predict(X), masked().predict(X))
    edit(path, lambda document, _: document["ops"]["scan"]["step"]["outputs"].pop())
    with pytest.raises(FileError, match="2 states gives 1"):
        load(path)


def test_a_step_must_keep_its_states_sizes():
    with pytest.raises(ConfigError, match="1 states gives 2"):
        Scan(traced_step(lambda x, h: [h, h], (4,), {"h": (3,)}, "float32"))
    with pytest.raises(ValueError, match="before and after"):
        Scan(traced_step(lambda x, h: x, (4,), {"h": (3,)}, "float32"))


@pytest.mark.parametrize("name", CELLS)
def test_a_built_in_cell_decomposes_into_one(name):
    model = model_of(Masking(), CELLS[name](4, 3, return_sequences=True, reverse=True))
    graph = decomposed(model.graph, lambda node: not isinstance(node.op, Recurrent))
    assert "Scan" in {op.kind for op in graph.ops.values()}
    assert_allclose(Model(graph).predict(X), model.predict(X), atol=1e-6)


def test_gradients_pass_through_a_fixed_length():
    first = Dense(4, 4, dtype="float64", random_state=0)
    model = Sequential([first, leaky_cell().astype("float64")], (6, 4))
    with pytest.raises(TrainingError, match="cannot pass through layer 'scan'"):
        model.compile(SGD(), MeanSquaredError()).gradients(X, X[:, 0, :3], frozen=["scan"])
    model = Model(specialised(model.graph, [(None, 6, 4)])).compile(SGD(), MeanSquaredError())
    slope = model.gradients(X, X[:, 0, :3], frozen=["scan"])["dense"]["bias"][0, 0]
    losses = []
    for shift in (1e-5, -1e-5):
        first.set_weights(first.weights["kernel"], [[shift, 0, 0, 0]])
        losses.append(model.evaluate(X, X[:, 0, :3]))
    assert slope == pytest.approx((losses[0] - losses[1]) / 2e-5, rel=1e-5)
