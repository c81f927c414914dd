"""Building, running and saving rows with whichever Keras is at hand."""

import importlib
import re
import warnings
from functools import partial
from pathlib import Path

import numpy as np

from tests.cases.case import flat
from tests.cases.weights import randomise

CONTAINERS = {
    "keras3": ("keras", "h5", "folder", "json+weights.h5"),
    "tf_keras": ("h5", "keras", "json+h5", "json+weights.h5"),
}
"""The quick containers of today's two generations. tf_keras also writes `savedmodel`."""


def live(generation):
    """The installed Keras of that generation: `keras3` or `tf_keras`."""
    return Writer(importlib.import_module({"keras3": "keras"}.get(generation, generation)))


class Writer:
    """A `keras` module. Rows call it `k`, and find layer classes and `Model` on it."""

    def __init__(self, module):
        self.module = module
        # TensorFlow 2.14's Keras has the version of its TensorFlow, and does not say so.
        self.version = getattr(module, "__version__", None) or self.tf.__version__
        if module.__name__ == "keras":
            self.generation = "keras" + self.version[0]
        else:
            self.generation = "tf_keras" if module.__name__ == "tf_keras" else "tf.keras"

    def __getattr__(self, name):
        experimental = getattr(self.module.layers, "experimental", None)
        preprocessing = getattr(experimental, "preprocessing", None)
        for home in self.module.layers, self.module.models, experimental, preprocessing:
            if hasattr(home, name):
                return getattr(home, name)
        return getattr(self.module, name)

    @property
    def tf(self):
        return importlib.import_module("tensorflow")

    @property
    def on_tensorflow(self):
        if self.generation == "keras1":  # which has no `backend()` until 1.0.7
            return self.backend._BACKEND == "tensorflow"
        return self.generation.startswith("tf") or self.backend.backend() == "tensorflow"

    def reset(self):
        """Start layer names, and any TensorFlow 1 graph, afresh."""
        if self.generation == "keras3":
            quick = {} if self.version.startswith("3.0.") else {"free_memory": False}
            self.backend.clear_session(**quick)
        elif self.on_tensorflow and hasattr(self.backend, "clear_session"):
            self.backend.clear_session()

    def input(self, feed, batch=None, name=None):
        return self.Input(batch_shape=(batch, *feed.shape), dtype=feed.dtype, name=name)

    def build(self, case, seed=0):
        """The row's model, with random values in every weight."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            assemble = self._sequential if case.layers else self._functional
            model = case.whole(self) if case.whole else assemble(case)
        randomise(self, model, seed)
        return model

    def _sequential(self, case):
        feed = case.feeds[0]
        shape = (case.batch if case.stateful else None, *feed.shape)
        layers = [blueprint.build(self) for blueprint in case.layers]
        if case.deferred:
            model = self.Sequential(layers)
            model.build(shape)
            return model
        if self.generation in ("keras1", "keras2"):
            layers[0] = case.layers[0].build(self, batch_input_shape=shape)
            return self.Sequential(layers)
        return self.Sequential([self.input(feed, shape[0]), *layers])

    def _functional(self, case):
        batch = case.batch if case.stateful else None
        keys = input_keys(case) or [None] * len(case.feeds)
        inputs = [self.input(feed, batch, key) for feed, key in zip(case.feeds, keys)]
        outputs = case.wire(self, *inputs)
        if not isinstance(outputs, dict):
            outputs = lone(flat(outputs))
        return self.Model(arranged(case, inputs), outputs)

    def run(self, case, model, inputs):
        """The outputs as a flat list of arrays; a stateful row's second call follows its first."""
        calls = [self._call(case, model, inputs) for _ in range(1 + case.stateful)]
        return [widened(np.array(output)) for output in flat(calls)]

    def _call(self, case, model, inputs):
        if case.predicted:
            size = {"batch_size": case.batch} if case.stateful else {}
            return model.predict(arranged(case, inputs), verbose=0, **size)
        old = self.generation in ("keras1", "keras2")
        if old or not self.on_tensorflow or not self.tf.executing_eagerly():
            return model.predict_on_batch(arranged(case, inputs))
        call = partial(model, training=False)
        if case.xla:
            call = self.tf.function(call, jit_compile=True, autograph=False)
        return call(arranged(case, [self.tf.constant(x) for x in inputs]))

    def save(self, model, container, stem):
        """Write `model` at `stem` plus an ending. Returns its path, and its weights' or None."""
        if container.startswith("json+"):
            path, weights = Path(f"{stem}.json"), Path(f"{stem}.{container[5:]}")
            path.write_text(model.to_json())
            model.save_weights(str(weights))
            return path, weights
        path = Path(stem if container in ("folder", "savedmodel") else f"{stem}.{container}")
        model.save(str(path), **({"zipped": False} if container == "folder" else {}))
        return path, None


def class_names(model):
    """The class of every layer, cell and operation in a Keras model, among some other names."""
    return set(re.findall(r'"class_name": "(\w+)"', model.to_json()))


def input_keys(case):
    return [f"in_{index}" for index in range(len(case.feeds))] if case.keyed else []


def arranged(case, inputs):
    """The inputs as the row's model takes them: one array, a list or a dictionary."""
    return dict(zip(input_keys(case), inputs)) if case.keyed else lone(inputs)


def lone(items):
    return items[0] if len(items) == 1 else list(items)


def widened(array):
    return array.astype("float32") if array.dtype.name == "bfloat16" else array
