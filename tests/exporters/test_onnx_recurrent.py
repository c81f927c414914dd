"""Recurrent layers in onnxruntime: cells, directions, masks and states."""

from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import pytest

from reference_engine import GRU, LSTM, SimpleRNN
from reference_engine.functions.activations import Activation
from reference_engine.ir.shapes import BATCH, STEPS
from reference_engine.tracing import apply_all
from tests.cases import assert_matches
from tests.exporters.onnx_runs import Exported, model_of, predicted, randomised

CELLS = {
    "RNN": SimpleRNN,
    "LSTM": LSTM,
    "GRU": GRU,
    "GRU reset_after": partial(GRU, reset_after=True),
}
SPECS = (BATCH, STEPS, 4), ((BATCH, STEPS), "bool"), (BATCH, 3)
# Full, padded behind, padded in front, with holes, one real step, and none.
MASK = np.array([list(row) for row in "11111 11100 00111 01010 00100 00000".split()]) == "1"
DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


def inputs(scale=1):
    rng = np.random.default_rng(0)
    return [rng.normal(0, scale, (6, 5, 4)).astype("f"), MASK, rng.normal(size=(6, 3)).astype("f")]


def layer(op, directions, x, mask=None, state=None):
    results = []
    for reverse in directions:
        count = 0 if state is None else len(op.state_names)
        initial = [state * (0.5 + index - reverse) for index in range(count)]
        results.append((randomised(replace(op, reverse=reverse), reverse), x, mask, *initial))
    return [apply_all(*call) for call in results]


def check(function, arrays):
    model = model_of(function, *SPECS)
    exported = Exported(model)
    assert_matches(exported(*arrays), predicted(model, arrays))
    return exported


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize("activation", ["tanh", "softplus"])
def test_masks_and_initial_states(activation, cell, direction):
    def function(x, mask, state):
        masks = [(None, "previous"), (mask, "previous"), (mask, "state"), (mask, "zero")]
        return [
            layer(op, DIRECTIONS[direction], x, given, initial)
            for (given, mode), sequences, initial in product(masks, [False, True], [None, state])
            for op in [
                CELLS[cell](4, 3, activation, return_sequences=sequences, masked_output=mode)
            ]
        ]

    exported = check(function, inputs())
    if activation == "softplus":  # onnxruntime's own overflows
        assert exported.nodes.count("Scan") == 16 * len(DIRECTIONS[direction])
        return
    nodes = [node for node in exported.proto.graph.node if node.op_type == cell.split()[0]]
    directions = [a.s.decode() for node in nodes for a in node.attribute if a.name == "direction"]
    assert directions == [direction] * 16


@pytest.mark.parametrize("scale", [1, 30])
@pytest.mark.parametrize("cell", CELLS)
def test_activations_run_in_native_nodes(cell, scale):
    names = "linear relu tanh sigmoid hard_sigmoid leaky_relu elu softsign".split()
    acts = [*map(Activation, names), Activation("hard_sigmoid", 0.2), Activation("elu", 0.4)]
    gates = [{}, {"gate_activation": Activation("hard_sigmoid", 0.2)}]
    gates += [{"gate_activation": "hard_sigmoid"}]
    # Gates that go below zero amplify rounding, so they get the small inputs only.
    gates += [{"gate_activation": name} for name in ("tanh", "softsign") if scale == 1]
    options = list(product(acts, gates[: 1 if cell == "RNN" else None]))

    def function(x, mask, state):
        made = [CELLS[cell](4, 3, act, return_sequences=True, **gate) for act, gate in options]
        return [layer(op, [False, True], x) for op in made]

    assert check(function, inputs(scale)).nodes.count(cell.split()[0]) == len(options)


@pytest.mark.parametrize("activation", ["selu", "softmax", "gelu", "silu"])
@pytest.mark.parametrize("cell", CELLS)
def test_other_activations_run_in_a_scan(cell, activation):
    op = CELLS[cell](4, 3, activation, return_sequences=True)
    assert "Scan" in check(partial(layer, op, [False]), inputs()).nodes


@pytest.mark.parametrize("cell", CELLS)
def test_nan_is_not_turned_into_numbers(cell):
    x, mask, state = inputs()
    x[0, 2, 1] = x[1, 4, 0] = x[3, 1, 3] = state[2] = np.nan  # the second at a masked step

    def function(x, mask, state):
        made = [CELLS[cell](4, 3, return_sequences=sequences) for sequences in (False, True)]
        return [layer(op, [False, True], x, *more) for op in made for more in [(), (mask, state)]]

    check(function, [x, mask, state])


def test_nan_weights_are_not_turned_into_numbers():
    op = LSTM(4, 3, random_state=0)
    op.set_weights(**{**op.weights, "bias": np.full((1, 12), np.nan)})
    check(lambda x, mask, state: apply_all(op, x), inputs())


def test_unlike_directions_stay_apart():
    def function(x, mask, state):
        forward, backward = LSTM(4, 3, random_state=0), LSTM(4, 3, "relu", random_state=1)
        return layer(forward, [False], x, mask) + layer(backward, [True], x, mask)

    assert check(function, inputs()).nodes.count("LSTM") == 2


@pytest.mark.parametrize("activation", ["tanh", "softplus"])
def test_shared_layer_is_stored_once(activation):
    op = GRU(4, 300, activation, random_state=0)
    model = model_of(lambda x: [apply_all(op, x * n, role="gru") for n in range(5)], SPECS[0])
    assert Exported(model).proto.ByteSize() < 1.1 * 4 * op.param_count
