"""The Keras export of real files, run by Keras 3, against the Keras that wrote them."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import kerasbridge
from tests.cases import assert_matches, live
from tests.corpus import corpus, needs_shared, numbered
from tests.exporters.keras_runs import MARKS, Exported
from tests.golden.recordings import RECORDINGS
from tests.parity.fuzz import InvalidModel, Trial, generation_of

pytestmark = MARKS

QUICK_RECORDINGS = ["keras-2.2.4-tensorflow/layers.h5"]


def slow_unless(quick, value, id):
    return pytest.param(value, id=id, marks=[] if quick else [pytest.mark.slow])


def check_other_sizes(exported, inputs, eager=False):
    for rows, steps in [(1, 3), (5, 0)]:
        resized = exported.resized(inputs, rows, steps)
        if any(a.shape != b.shape for a, b in zip(resized, inputs, strict=True)):
            exported.check(resized, eager)


def check_calls(exported, inputs, calls, expected, eager=False):
    results = [exported.both(inputs, eager) for _ in range(calls)]
    for actual in zip(*results, strict=True):
        assert_matches(list(actual), expected)
    for _ in range(calls):  # a stateful engine catches up
        exported.engine.predict(list(inputs))
    check_other_sizes(exported, inputs, eager)


@needs_shared
@pytest.mark.parametrize(
    "case",
    [slow_unless("traps" in p.values[0].folder.parts, *p.values, p.id) for p in corpus("run")],
)
def test_corpus(case, tmp_path):
    exported = Exported(kerasbridge.load(case.model, case.weights, backend="numpy"), tmp_path)
    for outputs in exported.both(case.golden("input")):
        case.check(outputs)


def opened(recording, root):
    folder = recording.unpack(root)
    with np.load(folder / recording.golden) as golden:
        inputs, expected = numbered(golden, "input"), numbered(golden, "output")
    weights = recording.weights and folder / recording.weights
    return kerasbridge.load(folder / recording.model, weights, backend="numpy"), inputs, expected


@pytest.mark.parametrize(
    "recording",
    [
        slow_unless(id in QUICK_RECORDINGS, r, id)
        for r in RECORDINGS
        for id in [f"{r.writer}/{r.model}"]
    ],
)
def test_recording_also_at_other_sizes(recording, tmp_path):
    model, inputs, expected = opened(recording, tmp_path)
    check_calls(Exported(model, tmp_path), inputs, recording.calls, expected, eager=True)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(200))
def test_random_model(seed, tmp_path):
    k = live(generation_of(seed))
    try:
        trial = Trial(k, seed, tmp_path)
    except InvalidModel as error:
        pytest.skip(str(error))
    version = k.version if trial.files[1] and k.generation == "keras3" else None
    exported = Exported(kerasbridge.load(*trial.files, keras_version=version), tmp_path)
    eager = seed % 5 > 0  # tracing takes most of the time
    check_calls(exported, trial.inputs, 1 + trial.case.stateful, trial.expected, eager)


@pytest.mark.slow
@needs_shared
def test_traps_on_the_torch_backend(tmp_path):
    pytest.importorskip("torch")
    cases = [p.values[0] for p in corpus("run") if "traps" in p.values[0].folder.parts]
    paths = [tmp_path / f"{index}.keras" for index in range(len(cases))]
    for case, path in zip(cases, paths, strict=True):
        kerasbridge.convert(case.model, path, weights=case.weights)
        np.savez(path.with_suffix(".npz"), *case.golden("input"))
    command = [sys.executable, Path(__file__).with_name("keras_runtime.py"), *paths]
    subprocess.run(command, env=os.environ | {"KERAS_BACKEND": "torch"}, check=True)
    for case, path in zip(cases, paths, strict=True):
        with np.load(path.with_suffix(".out.npz")) as outputs:
            case.check(list(outputs.values()))
