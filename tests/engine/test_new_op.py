"""An ordinary new op is one class in one file, and gets everything else from its decomposition."""

from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose

from reference_engine import SGD, Dense, FileError, MeanSquaredError, Sequential, load, ops
from tests.engine.models import noise


@dataclass(frozen=True, eq=False)
class Snake(ops.Op):
    frequency: float

    def infer(self, x):
        return [x]

    def decompose(self, x):
        return x + np.square(np.sin(self.frequency * x)) / self.frequency


X, DENSE = noise(2, 5, 3), Dense(3, 3, random_state=0)
MODEL = Sequential([DENSE, Snake(2.0)], (None, 3))
HIDDEN = DENSE.predict(X)
EXPECTED = HIDDEN + np.sin(2 * HIDDEN) ** 2 / 2


def test_it_runs_and_streams():
    assert_allclose(MODEL.predict(X), EXPECTED, atol=1e-6)
    assert_allclose(MODEL.stream(X[:, :2], MODEL.initial_state(2))[0], EXPECTED[:, :2], atol=1e-6)


def test_gradients_pass_through_it():
    gradient = MODEL.compile(SGD(), MeanSquaredError()).gradients(X, 0 * X)["dense"]["bias"][0]
    by_hand = 2 * EXPECTED / X.size * (1 + np.sin(4 * HIDDEN))
    assert_allclose(gradient, by_hand.sum((0, 1)), atol=1e-6)


def test_it_is_saved_once_it_is_registered(tmp_path, monkeypatch):
    with pytest.raises(FileError, match="cannot hold 'snake'"):
        MODEL.save(tmp_path / "m.safetensors")
    monkeypatch.setitem(ops.OPS, "Snake", Snake)  # as `@stored` does
    MODEL.save(tmp_path / "m.safetensors")
    assert_allclose(load(tmp_path / "m.safetensors").predict(X), EXPECTED, atol=1e-6)


def test_it_exports_to_onnx():
    from tests.exporters.onnx_runs import Exported

    assert_allclose(Exported(MODEL)(X)[0], EXPECTED, atol=1e-6)


def test_it_exports_to_torch(tmp_path):
    from tests.exporters.torch_runs import exported, run

    assert_allclose(run(exported(MODEL, tmp_path), [X])[0], EXPECTED, atol=1e-6)


@pytest.mark.tensorflow
def test_it_exports_to_keras(tmp_path):
    from tests.exporters.keras_runs import Exported

    Exported(MODEL, tmp_path).check([X], eager=True)
