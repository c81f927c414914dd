"""Exporting to PyTorch, and running the result with torch."""

import runpy

import numpy as np
import pytest

import kerasbridge
from reference_engine import Model
from reference_engine.errors import InputError
from tests.cases import assert_matches, flat

torch = pytest.importorskip("torch")


def exported(model, folder):
    code = kerasbridge.convert(model, folder / "torch", to="torch") / "model.py"
    return runpy.run_path(str(code))["load"]()


def run(module, inputs):
    with torch.no_grad():
        return [y.numpy() for y in flat(module(*map(torch.tensor, inputs)))]


def assert_like_engine(module, model, inputs):
    """Twice, from a fresh state, so that a carried state counts too."""
    model = Model(model.graph, "numpy")
    stateful = hasattr(module, "reset_states")
    if stateful:
        module.reset_states()
    for _ in range(1 + stateful):
        assert_matches(run(module, inputs), flat(model.predict(inputs)), model.graph.dtype)


def other_sizes(model, inputs):
    """The inputs with one row, with more rows, and longer, as far as the model accepts those."""
    specs = model.graph.inputs
    free = [[a for a, n in enumerate(s.shape) if a and not isinstance(n, int)] for s in specs]
    longer = [
        np.pad(x, [(0, 3 * (axis in axes)) for axis in range(x.ndim)], "wrap")
        for x, axes in zip(inputs, free, strict=True)
    ]
    for resized in (
        [x[:1] for x in inputs],
        [np.concatenate([x, x[::-1]]) for x in inputs],
        longer,
    ):
        try:
            Model(model.graph, "numpy").predict(resized)
        except InputError:
            continue
        yield resized
