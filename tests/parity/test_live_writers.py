"""A live model tells its release and its backend, which its config does not."""

import os
import subprocess
import sys

import pytest

import kerasbridge
from tests.cases import assert_matches, rules

pytestmark = pytest.mark.tensorflow

ON_TORCH = """
import kerasbridge
from tests.cases import assert_matches, live, rules

k, (case,) = live("keras3"), [row for row in rules.ROWS if row.id == "backends/resizing_bicubic"]
model, inputs = k.build(case), case.inputs()
assert_matches(kerasbridge.from_keras(model).predict(inputs), k.run(case, model, inputs))
"""


@pytest.mark.parametrize("generation", ["keras3"])
def test_newer_live_keras_needs_the_rules_chosen(k, monkeypatch):
    (case,) = (row for row in rules.ROWS if row.id == "rules/mask_after_recurrent")
    model, inputs = k.build(case), case.inputs()
    monkeypatch.setattr(k.module, "__version__", "4.0.0")
    with pytest.raises(kerasbridge.ConversionError, match="newer than"):
        kerasbridge.from_keras(model)
    converted = kerasbridge.from_keras(model, keras_version=k.version)
    assert_matches(converted.predict(inputs), k.run(case, model, inputs))


@pytest.mark.slow
def test_live_model_on_torch_is_read_as_torch_runs_it():
    pytest.importorskip("torch")
    pytest.importorskip("keras")
    environment = os.environ | {"KERAS_BACKEND": "torch"}
    subprocess.run([sys.executable, "-c", ON_TORCH], env=environment, check=True)
