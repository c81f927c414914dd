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
# Some of their releases leave a setting of this loss out of the file.
NOT_SAVED = {("keras3", "huber"), ("tfkeras", "from_logits_by_mistake")}
VERSIONS = [v if v in QUICK else pytest.param(v, marks=pytest.mark.slow) for v in RECORDED]


class Ours(Program):
    def weight_shapes(self):  # we give no values for weights that were never loaded
        return [weight.shape for layer in self.model.layers for weight in layer.weights]


def run_as(monkeypatch, version):
    number, theano, _ = version.partition("-theano")
    writer = replace(release.writer_named(number), backend="theano" if theano else "tensorflow")
    monkeypatch.setattr(release, "stated", number)
    monkeypatch.setattr(release, "_writer", writer)
    monkeypatch.setattr(release, "has_weights", False)
    return writer


def agree(ours, theirs):
    return np.ravel(ours).tolist() == pytest.approx(theirs, rel=1e-4, abs=1e-6, nan_ok=True)


@pytest.mark.parametrize("version", VERSIONS)
def test_results_are_the_releases(version, monkeypatch):
    writer, wrong = run_as(monkeypatch, version), []
    for name, expected in RECORDED[version].items():
        program = Ours(keras, name, writer.family == "keras1")
        values, stored = CASES[name](program), expected["stored"]
        model, data = program.model, program.data
        if not agree(values, expected["values"]) or model.metrics_names != expected["names"]:
            wrong.append((name, values, expected["values"], model.metrics_names))
        if (
            "keys" in expected
            and list(model.evaluate(return_dict=True, **data)) != expected["keys"]
        ):
            wrong.append((name, "keys", expected["keys"]))
        if stored and "own_" not in name and (writer.family, name) not in NOT_SAVED:
            compiled = Compiled.from_file(RawModel("file", None, None, training_config=stored))
            again = compiled.evaluate(model, **data)
            kept = None if "weighted_metrics" in stored else np.size(again)  # once left unsaved
            if not agree(again, expected["values"][:kept]):
                wrong.append((name, "from its file", again))
    assert not wrong, "\n".join(map(str, wrong))
