"""The models that every export is tried on: the corpus, the recordings and random ones."""

import numpy as np
import pytest

import kerasbridge
from tests.cases import live
from tests.corpus import corpus, numbered
from tests.parity.fuzz import InvalidModel, Trial, generation_of


def slow_unless(quick, value, id):
    return pytest.param(value, id=id, marks=[] if quick else [pytest.mark.slow])


def corpus_with_quick_traps():
    return [
        slow_unless("traps" in p.values[0].folder.parts, *p.values, p.id) for p in corpus("run")
    ]


def opened(recording, root, backend="auto"):
    """A recording's model, its inputs and its writer's outputs."""
    folder = recording.unpack(root)
    with np.load(folder / recording.golden) as golden:
        inputs, expected = numbered(golden, "input"), numbered(golden, "output")
    weights = recording.weights and folder / recording.weights
    return kerasbridge.load(folder / recording.model, weights, backend=backend), inputs, expected


def random_model(seed, folder):
    """A seed's converted model and its trial. Skips a seed that Keras itself cannot run."""
    k = live(generation_of(seed))
    try:
        trial = Trial(k, seed, folder)
    except InvalidModel as error:
        pytest.skip(str(error))
    version = k.version if trial.files[1] and k.generation == "keras3" else None
    return kerasbridge.load(*trial.files, keras_version=version), trial
