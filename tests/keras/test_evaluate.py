"""`compile` and `evaluate`, against what the real releases answered."""

from dataclasses import replace

import numpy as np
import pytest

from fixtures.evaluations import CASES, Program, recorded
from kerasbridge import keras
from kerasbridge.keras import release
from kerasbridge.keras.evaluation import Compiled
from kerasbridge.reader.raw import RawModel

RECORDED = recorded()
QUICK = ("1.2.2", "2.2.4", "1.15", "2.4", "2.22", "3.16")
VERSIONS = [v if v in QUICK else pytest.param(v, marks=pytest.mark.slow) for v in RECORDED]


def run_as(monkeypatch, version):
    number, theano, _ = version.partition("-theano")
    writer = replace(release.writer_named(number), backend="theano" if theano else "tensorflow")
    monkeypatch.setattr(release, "stated", number)
    monkeypatch.setattr(release, "_writer", writer)
    monkeypatch.setattr(release, "has_weights", False)
    return writer


@pytest.mark.parametrize("version", VERSIONS)
def test_results_are_the_releases(version, monkeypatch):
    writer, wrong = run_as(monkeypatch, version), []
    for name, expected in RECORDED[version].items():
        program = Program(keras, name, writer.family == "keras1")
        values = np.ravel(CASES[name](program))
        found = {"values": values.tolist(), "names": program.model.metrics_names}
        if "keys" in expected:
            found["keys"] = list(program.model.evaluate(return_dict=True, **program.data))
        if expected["stored"] and "own_function" not in name:
            raw = RawModel("file", None, None, training_config=expected["stored"])
            found["again"] = Compiled.from_file(raw).evaluate(program.model, **program.data)
        for key, ours in found.items():
            theirs = expected.get(key, expected["values"])
            if key == "again" and "weighted_metrics" not in expected["stored"]:
                theirs = theirs[: np.size(ours)]  # that release did not save them
            if ours != theirs and np.ravel(ours).tolist() != pytest.approx(
                theirs, 1e-4, 1e-6, True
            ):
                wrong.append((name, key, ours, theirs))
    assert not wrong, "\n".join(map(str, wrong))
