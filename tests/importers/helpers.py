import numpy as np
import pytest

import kerasbridge


def weights_of(model):
    return [array for layer in model.layers for array in layer.get_weights()]


def assert_refused(model, path, cause):
    """The message names the file and the cause, and the model is as it was."""
    before = weights_of(model)
    with pytest.raises(kerasbridge.ConversionError, match=cause) as refusal:
        kerasbridge.load_weights(model, path)
    assert str(path) in str(refusal.value)
    np.testing.assert_equal(weights_of(model), before)
