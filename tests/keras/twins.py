"""One piece of code, on a real Keras and on ours."""

import numpy as np
import pytest

from kerasbridge import keras as ours
from kerasbridge.keras import tensorflow as our_tensorflow
from reference_engine.utils.trees import leaves

RANDOM = np.random.default_rng(7)
IDS = np.array([[3, 1, 4, 0, 0], [0, 2, 0, 5, 6], [1, 1, 2, 3, 5]], "int32")
X = RANDOM.normal(size=(3, 5, 4)).astype("float32")
X[0, 3:] = X[1, 0] = 0
REAL = ("keras", "tf_keras")


def real(name):
    """The package, with no layer's name taken, and TensorFlow."""
    tensorflow, package = pytest.importorskip("tensorflow"), pytest.importorskip(name)
    package.backend.clear_session()
    return package, tensorflow


OURS = ours, our_tensorflow


def randomised(model):
    """Variances must be positive."""
    arrays = [RANDOM.normal(0, 0.5, weight.shape) for weight in model.weights]
    for weight, array in zip(model.weights, arrays, strict=True):
        weight.assign((np.abs(array) + 0.5 if "variance" in weight.name else array).astype("f"))
    return model


def assert_same(mine, theirs):
    for a, b in zip(leaves(mine), leaves(theirs), strict=True):
        a, b = np.asarray(a), np.asarray(b)
        assert a.shape == b.shape
        if b.dtype.kind == "f":
            np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5)
        else:
            assert a.tolist() == b.tolist()
