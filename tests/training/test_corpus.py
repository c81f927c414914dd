"""Every published model is fine-tuned, or is refused by name before anything changes."""

import numpy as np
import pytest

import kerasbridge
from reference_engine import Adam, MeanSquaredError, TrainingError
from reference_engine.training.backprop import is_trainable
from tests.corpus import corpus, needs_shared


@needs_shared
@pytest.mark.slow
@pytest.mark.parametrize("case", corpus("run"))
def test_a_small_step_lowers_the_loss(case):
    model = kerasbridge.load(case.model, case.weights, backend="numpy", dtype="float64")
    x, y = case.golden("input"), [0.5 * y + 0.1 for y in case.golden("output")]
    y = y[: len(model.graph.outputs)]
    nodes = model.graph.nodes
    frozen = [node.layer for node in nodes if node.op.param_count and not is_trainable(node.op)]
    try:
        losses = model.compile(Adam(1e-7), MeanSquaredError()).fit(x, y, 2, frozen=frozen)
    except TrainingError as error:
        assert "cannot pass through layer" in str(error) or "no weights" in str(error)
    else:
        assert np.isfinite(losses[0]) and losses[1] < losses[0]
