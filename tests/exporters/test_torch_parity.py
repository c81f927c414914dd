"""The PyTorch export of real files, run by torch, against the Keras that wrote them."""

import numpy as np
import pytest

import kerasbridge
from tests.cases import assert_matches, flat, live
from tests.corpus import corpus, needs_shared, numbered
from tests.exporters.torch_runs import assert_like_engine, exported, other_sizes, run
from tests.golden.recordings import RECORDINGS
from tests.parity.fuzz import InvalidModel, Trial, generation_of

QUICK_WRITERS = ("keras-3.16.0", "keras-1.2.2-theano")


def slow_unless(quick, value, id):
    return pytest.param(value, id=id, marks=[] if quick else [pytest.mark.slow])


@needs_shared
@pytest.mark.parametrize(
    "case",
    [slow_unless("traps" in p.values[0].folder.parts, *p.values, p.id) for p in corpus("run")],
)
def test_corpus(case, tmp_path):
    module = exported(kerasbridge.load(case.model, case.weights), tmp_path)
    case.check(run(module, case.golden("input")))


@pytest.mark.parametrize(
    "recording",
    [slow_unless(r.writer in QUICK_WRITERS, r, f"{r.writer}/{r.model}") for r in RECORDINGS],
)
def test_recording_also_at_other_sizes(recording, tmp_path):
    folder = recording.unpack(tmp_path)
    with np.load(folder / recording.golden) as golden:
        inputs, expected = numbered(golden, "input"), numbered(golden, "output")
    weights = recording.weights and folder / recording.weights
    model = kerasbridge.load(folder / recording.model, weights)
    module = exported(model, tmp_path)
    assert_matches(flat([run(module, inputs) for _ in range(recording.calls)]), expected)
    for resized in other_sizes(model, inputs):
        assert_like_engine(module, model, resized)


@pytest.mark.slow
@pytest.mark.tensorflow
@pytest.mark.parametrize("seed", range(300))
def test_random_model(seed, tmp_path):
    k = live(generation_of(seed))
    try:
        trial = Trial(k, seed, tmp_path)
    except InvalidModel as error:
        pytest.skip(str(error))
    version = k.version if trial.files[1] and k.generation == "keras3" else None
    model = kerasbridge.load(*trial.files, keras_version=version)
    module = exported(model, tmp_path)
    outputs = [run(module, trial.inputs) for _ in range(1 + trial.case.stateful)]
    assert_matches(outputs, trial.expected)
    for resized in other_sizes(model, trial.inputs):
        assert_like_engine(module, model, resized)
