"""The Keras export of real files, run by Keras 3, against the Keras that wrote them."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import kerasbridge
from tests.cases import assert_matches
from tests.corpus import corpus, needs_shared
from tests.exporters.keras_runs import MARKS, Exported
from tests.exporters.subjects import corpus_with_quick_traps, opened, random_model, slow_unless
from tests.golden.recordings import RECORDINGS

pytestmark = MARKS

QUICK_RECORDINGS = ["keras-2.2.4-tensorflow/layers.h5"]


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
@pytest.mark.parametrize("case", corpus_with_quick_traps())
def test_corpus(case, tmp_path):
    exported = Exported(kerasbridge.load(case.model, case.weights, backend="numpy"), tmp_path)
    for outputs in exported.both(case.golden("input")):
        case.check(outputs)


@pytest.mark.parametrize(
    "recording",
    [
        slow_unless(id in QUICK_RECORDINGS, r, id)
        for r in RECORDINGS
        for id in [f"{r.writer}/{r.model}"]
    ],
)
def test_recording_also_at_other_sizes(recording, tmp_path):
    model, inputs, expected = opened(recording, tmp_path, "numpy")
    check_calls(Exported(model, tmp_path), inputs, recording.calls, expected, eager=True)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(200))
def test_random_model(seed, tmp_path):
    model, trial = random_model(seed, tmp_path)
    exported = Exported(model, tmp_path)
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
