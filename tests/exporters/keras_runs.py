"""Exporting to Keras 3, and running the result in Keras and in the engine."""

import numpy as np
import pytest

import kerasbridge
from tests.cases import assert_matches, flat

keras = pytest.importorskip("keras")

from tests.exporters.keras_runtime import run  # noqa: E402

# Keras 3.16 says this of every recurrent layer that is given a mask, and uses the mask.
MARKS = [
    pytest.mark.tensorflow,
    pytest.mark.filterwarnings("ignore:Layer .*type (LSTM|GRU|SimpleRNN|Bidirectional|ConvLSTM)"),
]


class Exported:
    """An engine model's export: as plain Keras loads it, and as kerasbridge reads it back."""

    def __init__(self, model, folder):
        self.engine = model
        self.path = kerasbridge.convert(model, folder / "exported.keras")
        self.keras = keras.saving.load_model(self.path)
        self.read_back = kerasbridge.load(self.path, backend="numpy", dtype=model.graph.dtype)

    @property
    def kinds(self):
        return [type(layer).__name__ for layer in self.keras.layers]

    def both(self, inputs, eager=False):
        """The outputs of Keras, and those of the file read back."""
        back = self.read_back.predict(list(inputs), batch_size=len(inputs[0]))
        return run(self.keras, inputs, eager), flat(back)

    def check(self, inputs, eager=False, precision="float32"):
        """One more call of all three, so that stateful models stay in step."""
        expected = flat(self.engine.predict(list(inputs), batch_size=len(inputs[0])))
        for actual in self.both(inputs, eager):
            assert_matches(actual, expected, precision)

    def resized(self, inputs, rows, steps):
        """The inputs with other free sizes. They are drawn from, so that masks get holes."""
        rng, result = np.random.default_rng(rows), []
        for port, spec, x in zip(self.keras.inputs, self.engine.graph.inputs, inputs, strict=True):
            for axis, (size, dim) in enumerate(zip(port.shape, spec.shape, strict=True)):
                if size is None and str(dim).startswith(("batch", "steps")):
                    count = rows if str(dim) == "batch" else x.shape[axis] + steps
                    x = x.take(rng.integers(x.shape[axis], size=count), axis)
            result.append(x)
        return result
