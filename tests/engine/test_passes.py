"""Each pass leaves the outputs alone, and the graph as it promises."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from reference_engine import LSTM, Dense, Masking, Model, ShapeError, ops
from reference_engine.ir.graph import Input
from reference_engine.ir.shapes import BATCH, STEPS
from reference_engine.ir.subgraphs import traced
from reference_engine.passes.fold import folded
from reference_engine.passes.prune import pruned, without_dropout
from reference_engine.passes.specialise import with_sample_shapes
from reference_engine.passes.state import for_calls
from reference_engine.passes.transposes import without_needless_transposes
from reference_engine.tracing.arithmetic import constant
from tests.engine.models import model_of, noise

X = noise(2, 5, 3)


def graph_of(function):
    return traced(function, [Input("x", (BATCH, STEPS, 3))], "float32")


def kinds_after(before, after):
    assert_array_equal(Model(after, "numpy").predict(X), Model(before, "numpy").predict(X))
    return [node.op.kind for node in after.nodes]


def test_pruning_drops_the_mask_that_only_training_needs():
    graph = model_of(Masking(), ops.Dropout(0.5), Dense(3, 1)).graph
    lean = pruned(without_dropout(graph))
    assert kinds_after(graph, lean) == ["Dense"] and lean.output_masks == [None]
    assert lean.layers[1].outputs == ("input",)


def test_a_fixed_length_lets_positions_fold():
    graph = graph_of(lambda x: x + np.sin(x.shape[1].positions() / x.shape[1])[:, None])
    assert "Positions" in kinds_after(graph, folded(graph))
    assert kinds_after(graph, folded(with_sample_shapes(graph, [(5, 3)]))) == ["Constant", "Math"]


@pytest.mark.parametrize(("trainable", "count"), [(False, 1), (True, 2)])
def test_a_weight_is_not_folded(trainable, count):
    graph = graph_of(lambda x: x * -constant(x.builder, X[0, 0], "float", "gamma", trainable))
    assert kinds_after(graph, folded(graph)).count("Math") == count


def test_only_transposes_that_undo_each_other_cancel():
    undone = graph_of(lambda x: -x.transpose(1, 2, 0).transpose(2, 0, 1))
    assert kinds_after(undone, without_needless_transposes(undone)) == ["Math"]
    assert without_needless_transposes(undone, undone.nodes[0].outputs) is undone
    twice = graph_of(lambda x: x.transpose(1, 2, 0).transpose(1, 2, 0))
    assert without_needless_transposes(twice) is twice


@pytest.mark.parametrize("shapes", [[(5, 4)], [(2, 5, 3)], [(0, 3)], [(5, 3), (5, 3)]])
def test_sizes_that_do_not_fit_are_refused(shapes):
    with pytest.raises(ShapeError, match="input shape"):
        with_sample_shapes(graph_of(np.tanh), shapes)


def test_explicit_state_is_inputs_and_outputs():
    model = model_of(LSTM(3, 2, stateful=True))
    state = for_calls(model.graph)
    assert [spec.name for spec in state.graph.inputs] == ["input", "lstm/h", "lstm/c"]
    carried, explicit = list(state.zeros([X.shape]).values()), Model(state.graph, "numpy")
    for _ in range(2):
        y, *carried = explicit.predict([X, *carried])
        assert_array_equal(y, model.predict(X))


def test_a_stream_sees_new_weights():
    lstm = LSTM(3, 2)
    model = model_of(Masking(), lstm)
    model.stream(X, model.initial_state(2))
    lstm.set_weights(*(-array for array in lstm.get_weights()))
    assert_array_equal(model.stream(X, model.initial_state(2))[0], model.predict(X))
