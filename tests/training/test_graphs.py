"""Gradients through whole graphs, against float64 finite differences of `predict`."""

import numpy as np
import pytest

from reference_engine import (
    SGD,
    Bidirectional,
    BinaryCrossEntropy,
    CrossEntropy,
    Dense,
    Embedding,
    Flatten,
    Masking,
    MeanSquaredError,
    RepeatVector,
    Sequential,
    TrainingError,
    ops,
)
from reference_engine.ops import elementwise
from reference_engine.tracing.sequences import MERGES
from reference_engine.training import objective
from tests.training.helpers import CELLS, MASK, assert_gradients, cell, noise, randomised, wired

X = noise(5, 5, 2)


def dense(input_dim, units, activation="linear", **options):
    return randomised(Dense(input_dim, units, activation, dtype="float64", **options), seed=units)


def filled(kind, shapes, **settings):
    weights = {name: np.abs(noise(*shape, seed=len(name))) for name, shape in shapes.items()}
    return kind(**settings, weights=weights, dtype="float64")


def assert_squared_error(model, x, masks=(...,), **options):
    def listed(y):
        return y if isinstance(y, list) else [y]

    def loss(outputs):
        rows = zip(listed(outputs), targets, masks, strict=True)
        return sum(np.square(y - target)[mask].mean() for y, target, mask in rows)

    targets = [noise(*y.shape, seed=3) for y in listed(model.predict(x))]
    assert_gradients(model.compile(SGD(), MeanSquaredError()), x, targets, loss, **options)


@pytest.mark.parametrize("merge", MERGES)
def test_masked_bidirectional_stack(merge):
    both = Bidirectional(cell("gru", 2, 2, return_sequences=True), merge)
    width = 4 if merge == "concat" else 2
    layers = [Masking(), both, cell("simple", width, 2, return_sequences=True), dense(2, 1)]
    assert_squared_error(Sequential(layers, backend="numpy"), X * MASK[..., None], [MASK])


def test_embedding_encoder_and_decoder():
    layers = [
        randomised(Embedding(4, 2, mask_zero=True, dtype="float64")),
        Bidirectional(cell("lstm", 2, 1)),
        RepeatVector(3),
        cell("gru_reset_after", 2, 2, return_sequences=True),
        Flatten(),
        dense(6, 2, "tanh"),
    ]
    ids = np.random.default_rng(0).integers(1, 4, MASK.shape) * MASK
    assert_squared_error(Sequential(layers, backend="numpy"), ids)


@pytest.mark.parametrize("name", CELLS)
@pytest.mark.parametrize("masked_output", ["previous", "state"])
def test_a_shared_layer_with_initial_states_and_several_outputs(name, masked_output):
    shared = cell(name, 2, 2, return_sequences=True, masked_output=masked_output)
    first, last = (" ".join(s + n for s in shared.state_names) for n in "12")
    inputs = {"a": X, "b": X[::-1], "mask": MASK}
    steps = [
        ("rnn", shared, "a", f"unused {first}"),
        ("rnn", shared, f"b mask {first}", f"y {last}"),
    ]
    model = wired(inputs, steps, f"y y {last[-2:]}", masks=["mask", None, None])
    assert_squared_error(model, inputs, [MASK, ..., ...])


WINDOW = {"size": (2,), "strides": (2,), "dilation": (1,), "padding": "same"}
NORM = {"axes": (2,), "shape": (3,), "epsilon": 0.01}
GLUE = [
    ops.Reshape((None, -1), (0,)),
    ops.Transpose((0, 2, 1)),
    ops.Slice(1, step=-1),
    ops.Slice(2, 1, 2),
    ops.Repeat(1, 2),
    ops.Cumsum(1),
    ops.Cast("float", dtype="float64"),
    ops.Activate("mish"),
    ops.Pad(((0, 0), (1, 2), (0, 0)), value=1.0),
    ops.Pad(((0, 0), (1, 2), (0, 0)), "reflect"),
    *(ops.Reduce(f, (1,), keepdims=f == "min") for f in ("sum", "mean", "max", "min")),
    *(ops.Pool(**WINDOW, function=f) for f in ("max", "mean")),
    filled(ops.PReLU, {"alpha": (3,)}, shape=(3,)),
    filled(ops.LayerNorm, dict.fromkeys(("gamma", "beta"), (3,)), **NORM),
    filled(ops.BatchNorm, dict.fromkeys(("gamma", "beta", "mean", "variance"), (3,)), **NORM),
    filled(
        ops.Conv,
        {"kernel": (2, 3, 2), "bias": (2,)},
        **WINDOW,
        channels=3,
        filters=2,
        activation="silu",
    ),
]


@pytest.mark.parametrize("op", GLUE, ids=lambda op: op.kind)
def test_gradients_pass_through(op):
    model = wired({"x": X}, [("dense", dense(2, 3), "x", "a"), ("op", op, "a", "y")], "y")
    assert_squared_error(model, X, frozen=["op"])


@pytest.mark.parametrize(
    "function", sorted({*elementwise.ON_FLOATS, *elementwise.ON_NUMBERS} - elementwise.PREDICATES)
)
def test_gradients_pass_through_math_with_broadcasting(function):
    binary = getattr(elementwise.FUNCTIONS[function], "nin", 1) == 2
    steps = [
        ("wide", dense(2, 3, "sigmoid"), "x", "a"),
        ("narrow", dense(2, 1, "sigmoid"), "x", "b"),
        ("raise", ops.Math("exp"), "a", "above_one"),
        (
            "op",
            ops.Math(function),
            "a b" if binary else "above_one" if function == "arccosh" else "a",
            "c",
        ),
        ("sum", ops.Math("add"), "c b", "y"),
    ]
    assert_squared_error(wired({"x": X[0]}, steps, "y"), X[0])


def test_gradients_pass_through_ops_of_several_inputs():
    steps = [
        ("left", dense(2, 3), "x", "a"),
        ("right", dense(2, 3, "tanh"), "x", "b"),
        ("less", ops.Math("less"), "a b", "smaller"),
        ("where", ops.Where(), "smaller a b", "c"),
        ("concat", ops.Concat(1), "c a c", "d"),
        ("indices", ops.Constant((3,), "int", weights={"value": np.array([7, -1, 7])}), "", "at"),
        ("gather", ops.Gather(1), "d at", "e"),
        ("einsum", ops.Einsum("bsf,btf->bst"), "e b", "y"),
    ]
    assert_squared_error(wired({"x": X}, steps, "y"), X)


@pytest.mark.parametrize("outputs", ["y", "weights", "y weights"])
def test_gradients_pass_through_masked_causal_attention(outputs):
    inputs = {"x": X[:, None], "mask": MASK[:, None, None]}
    steps = [
        ("query", dense(2, 3), "x", "q"),
        ("key", dense(2, 3, "tanh"), "x", "k"),
        ("attention", ops.Attention(causal=True), "q k q mask", "y weights"),
    ]
    assert_squared_error(wired(inputs, steps, outputs), inputs, [...] * len(outputs.split()))


def test_a_large_batch_is_taken_in_micro_batches(monkeypatch):
    monkeypatch.setattr(objective, "_MICRO_BATCH_ELEMENTS", 1)
    monkeypatch.setattr(objective, "_MICRO_BATCH_ROWS", 2)
    model = Sequential([Masking(), cell("simple", return_sequences=True)], backend="numpy")
    assert_squared_error(model, X * MASK[..., None], [MASK])


def endings(activation):
    """The ways in which a model can end in probabilities."""
    return {
        "dense": [dense(2, 3, activation)],
        "activate": [dense(2, 3), ops.Activate(activation)],
        "moved": [dense(2, 3, activation), ops.Slice(1, step=-1)],
        "averaged": [dense(2, 3, activation), ops.Reduce("mean", (1,), True), ops.Repeat(1, 5)],
        "recurrent": [cell("simple", activation=activation, return_sequences=True)],
    }


@pytest.mark.parametrize("ending", endings("softmax"))
@pytest.mark.parametrize("one_hot", [False, True])
def test_softmax_is_never_applied_twice(ending, one_hot):
    labels = np.random.default_rng(0).integers(0, 3, MASK.shape)
    model = Sequential(endings("softmax")[ending], (5, 2), "numpy").compile(SGD(), CrossEntropy())

    def loss(p):
        return -np.log(np.take_along_axis(p, labels[..., None], -1)).mean()

    assert_gradients(model, X, np.eye(3)[labels] if one_hot else labels, loss)


@pytest.mark.parametrize("ending", endings("sigmoid"))
def test_sigmoid_is_never_applied_twice(ending):
    y = noise(5, 5, 3) > 0
    model = Sequential(endings("sigmoid")[ending], (5, 2), "numpy")
    model.compile(SGD(), BinaryCrossEntropy())
    assert_gradients(model, X, y, lambda p: -np.log(np.where(y, p, 1 - p)).mean())


@pytest.mark.parametrize(
    ("loss", "activation", "target", "expected"),
    [(CrossEntropy(), "softmax", [1], 400), (BinaryCrossEntropy(), "sigmoid", [[0, 1]], 200)],
)
@pytest.mark.parametrize("on_logits", [False, True])
def test_a_confidently_wrong_classifier_still_learns(loss, activation, target, expected, on_logits):
    head = Dense(1, 2, "linear" if on_logits else activation)
    head.set_weights([[200, -200]], [[0, 0]])
    model = Sequential([head]).compile(SGD(), loss)
    assert model.evaluate([[1]], target) == expected
    assert model.gradients([[1]], target)["dense"]["bias"][0, 0] == expected / 400


@pytest.mark.parametrize(
    ("loss", "activation"), [(CrossEntropy(), "sigmoid"), (BinaryCrossEntropy(), "softmax")]
)
def test_a_loss_that_contradicts_the_output_is_refused(loss, activation):
    with pytest.raises(TrainingError, match=f"ends in {activation} .layer 'dense'"):
        Sequential([Dense(2, 2, activation)]).compile(SGD(), loss).fit(X[0], np.eye(5, 2))
