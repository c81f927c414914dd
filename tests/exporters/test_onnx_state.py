"""State as inputs and outputs: of stateful layers always, and of causal models on request."""

from functools import partial
from itertools import pairwise

import numpy as np
import pytest

from kerasbridge import ConversionError
from reference_engine import GRU, LSTM, ops
from reference_engine.ir.shapes import BATCH, STEPS
from reference_engine.tracing import apply, apply_all
from tests.cases import assert_matches, flat
from tests.exporters.onnx_runs import Exported, assert_streams, model_of, randomised

SPECS = (BATCH, STEPS, 3), ((BATCH, STEPS), "bool"), (BATCH, 3)


def inputs(seed=0):
    rng = np.random.default_rng(seed)
    mask = rng.random((4, 17)) < [[1], [0.6], [0.2], [0]]
    return [rng.normal(size=(4, 17, 3)).astype("f"), mask, rng.normal(size=(4, 3)).astype("f")]


def lstm(*operands, sequences=True, **options):
    op = randomised(LSTM(3, 3, return_sequences=sequences, **options))
    return apply_all(op, *operands, role="lstm")


def conv(x, size, stride=1, dilation=1, lead=0):
    weights = {"kernel": np.random.default_rng(size).normal(size=(size, 3, 3)), "bias": np.ones(3)}
    window = {"size": (size,), "strides": (stride,), "dilation": (dilation,)}
    return apply(
        ops.Conv(**window, padding=((lead, 0),), channels=3, filters=3, weights=weights), x
    )


def pool(x, size, stride, function="max"):
    window = {"size": (size,), "strides": (stride,), "dilation": (1,), "padding": ((0, 0),)}
    return apply(ops.Pool(**window, function=function), x)


def attend(x):
    heads = x[:, None]
    return apply(ops.Attention(causal=True), heads, heads, 2 * heads)[:, 0]


def summaries(x):
    reduced = [f(x, 1) for f in (np.sum, np.mean, np.max, np.min, np.prod)]
    return [*reduced, (x > 1).any(1), (x > -1).all(1), x.max((1, 2)), x[:, -1], x.cumsum(1)]


CAUSAL = {
    "stacked": lambda x, m, s: apply_all(randomised(GRU(3, 2, reset_after=True)), lstm(x)[0]),
    "scan": lambda x, m, s: lstm(x, m, activation="softplus"),
    "causal conv": lambda x, m, s: lstm(conv(x, 3, dilation=2, lead=4)),
    "valid conv": lambda x, m, s: lstm(conv(conv(x, 3), 2)),
    "valid conv, scan": lambda x, m, s: lstm(conv(x, 4), activation="softplus"),
    "strided conv": lambda x, m, s: lstm(conv(conv(x, 3, 2, lead=2), 1, 3), sequences=False),
    "long lead": lambda x, m, s: conv(x, 2, lead=3),
    "pools": lambda x, m, s: [pool(pool(x, 2, 2), 3, 1, "mean"), pool(x, 2, 5)],
    "padding": lambda x, m, s: conv(np.pad(x, ((0, 0), (2, 0), (0, 0))), 3),
    "cropping": lambda x, m, s: [x[:, 3:], x[:, :-2], lstm(x[:, 2:-4])],
    "summaries": lambda x, m, s: summaries(x),
    "late summaries": lambda x, m, s: summaries(pool(x, 3, 2)),
    "positions": lambda x, m, s: x + apply(ops.Positions(1), x)[:, None],
    "attention": lambda x, m, s: attend(x),
    "late attention": lambda x, m, s: attend(conv(x, 3)),
    "late layers": lambda x, m, s: np.tanh(pool(x, 3, 3).repeat(2, 1) @ np.eye(3))[..., ::-1],
}
for mode in ("previous", "state", "zero"):
    for sequences in (False, True):
        run = partial(lstm, sequences=sequences, masked_output=mode)
        CAUSAL[f"mask {mode} {sequences}"] = lambda x, m, s, run=run: run(x, m) + run(x, m, s, -s)


@pytest.mark.parametrize("name", CAUSAL)
def test_chunks_give_one_pass(name):
    model = model_of(CAUSAL[name], *SPECS)
    exported, arrays = Exported(model, expose_state=True), inputs()
    for edges in (range(18), [0, 17], [0, 2, 3, 9, 16, 17]):
        assert_streams(model, exported, arrays, list(pairwise(edges)))


def test_state_follows_the_own_inputs_and_outputs():
    exported = Exported(model_of(lambda x: lstm(x)[0], SPECS[0]), expose_state=True)
    assert [(p.name, p.shape) for p in exported.inputs + exported.outputs] == [
        ("x0", ["batch", "steps", 3]),
        ("lstm/h", ["batch", 3]),
        ("lstm/c", ["batch", 3]),
        ("output", ["batch", "steps", 3]),
        ("lstm/h_next", ["batch", 3]),
        ("lstm/c_next", ["batch", 3]),
    ]


def test_model_that_reads_ahead_is_refused():
    model = model_of(lambda x: lstm(x, reverse=True), SPECS[0])
    with pytest.raises(ConversionError, match=r"Cannot expose the state.*depends on later steps"):
        Exported(model, expose_state=True)


kept = partial(lstm, stateful=True)
STATEFUL = {
    "masked": lambda x, m, s: kept(x, m),
    "beside a plain layer": lambda x, m, s: lstm(kept(x)[0]),
    "both directions": lambda x, m, s: kept(x, m) + kept(x, m, reverse=True),
    "shared": lambda x, m, s: kept(x) + kept(-x),
    "initial state": lambda x, m, s: kept(x, m, s, s),
    "initial state in one call": lambda x, m, s: kept(x, None, s, s) + kept(x),
}


@pytest.mark.parametrize("name", STATEFUL)
def test_stateful_layers_carry_their_state(name):
    model = model_of(STATEFUL[name], *SPECS)
    calls = [inputs(seed) for seed in range(3)]
    assert_matches(Exported(model).in_turn(calls), flat([model.predict(x) for x in calls]))
