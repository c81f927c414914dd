"""Random models and data, and gradients by finite differences."""

import numpy as np

from reference_engine import GRU, LSTM, Model, SimpleRNN
from reference_engine.ir.graph import Graph, Input, Node
from reference_engine.ir.shapes import BATCH, kind_of

CELLS = {
    "simple": (SimpleRNN, {}),
    "lstm": (LSTM, {}),
    "gru": (GRU, {}),
    "gru_reset_after": (GRU, {"reset_after": True}),
}
# Rows: whole, padded after, padded before, with a hole, and empty. No row has the last step.
MASK = np.array(
    [[1, 1, 1, 1, 0], [1, 1, 0, 0, 0], [0, 1, 1, 1, 0], [1, 1, 0, 1, 0], [0, 0, 0, 0, 0]], bool
)


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape)


def randomised(op, seed=0):
    """Zero biases would hide mistakes."""
    rng = np.random.default_rng(seed)
    drawn = {name: rng.uniform(-0.6, 0.6, op.weights[name].shape) for name in op.parameter_names}
    op.set_weights(**{**op.weights, **drawn})
    return op


def cell(name, input_dim=2, units=3, dtype="float64", seed=0, **options):
    kind, fixed = CELLS[name]
    return randomised(kind(input_dim, units, dtype=dtype, **fixed, **options), seed)


def wired(inputs, steps, outputs, masks=None):
    """A float64 model from example inputs by name, and `(name, op, inputs, outputs)` rows."""
    specs = tuple(Input(name, (BATCH, *x.shape[1:]), kind_of(x)) for name, x in inputs.items())
    nodes = tuple(
        Node(
            name, op, tuple(None if n == "-" else n for n in ins.split()), tuple(outs.split()), name
        )
        for name, op, ins, outs in steps
    )
    metadata = {"output_masks": masks} if masks else {}
    return Model(Graph(specs, nodes, tuple(outputs.split()), (), metadata, "float64"), "numpy")


def numeric_gradient(function, at, step=1e-6):
    gradient = np.zeros(at.shape)
    for index in np.ndindex(at.shape):
        nudge = np.zeros(at.shape)
        nudge[index] = step
        gradient[index] = (function(at + nudge) - function(at - nudge)) / (2 * step)
    return gradient


def numeric_weight_gradient(op, name, loss):
    weights = dict(op.weights)

    def with_weight(value):
        op.set_weights(**weights | {name: value})
        return loss()

    gradient = numeric_gradient(with_weight, weights[name])
    op.set_weights(**weights)
    return gradient


def assert_gradients(model, x, y, loss, **options):
    """The model's gradients are those of `loss`, which is computed from `predict`."""
    gradients = model.gradients(x, y, **options)
    assert any(np.abs(array).max() > 1e-4 for op in gradients.values() for array in op.values())
    np.testing.assert_allclose(model.evaluate(x, y), loss(model.predict(x)), rtol=1e-9)
    for name, by_weight in gradients.items():
        for role, gradient in by_weight.items():
            op = model.graph.ops[name]
            expected = numeric_weight_gradient(op, role, lambda: loss(model.predict(x)))
            np.testing.assert_allclose(gradient, expected, 1e-6, 1e-8, err_msg=f"{name}/{role}")
