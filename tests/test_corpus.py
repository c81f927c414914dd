"""Models that people published, and one small model for each known trap."""

import numpy as np
import pytest

import kerasbridge
import reference_engine
from tests.corpus import corpus, needs_shared

pytestmark = needs_shared


@pytest.mark.parametrize("case", corpus("run"))
def test_model_is_right_on_both_backends(case, tmp_path):
    fused = kerasbridge.convert(case.model, tmp_path / "m.safetensors", weights=case.weights)
    for backend in ("numpy", "fast"):
        model = reference_engine.load(fused, backend)
        case.check(model.predict(case.golden("input")))
        if second := case.golden("second_input"):
            case.check(model.predict(second), "second_output")


@pytest.mark.parametrize("case", corpus("refuse"))
def test_model_is_refused_by_name(case):
    with pytest.raises(kerasbridge.ConversionError) as refusal:
        kerasbridge.load(case.model, case.weights)
    assert all(name in str(refusal.value) for name in case.facts["refuse_names"])


SUPPLIED = {"k12-lambda-conv2d-steering": {"lambda_5": lambda x: x / 127.5 - 1}}


@pytest.mark.parametrize("case", [case for case in corpus("refuse") if case.id in SUPPLIED])
def test_supplied_lambda_is_right_without_its_python(case, tmp_path):
    model = kerasbridge.load(case.model, case.weights, SUPPLIED[case.folder.name])
    model.save(tmp_path / "m.safetensors")
    inputs = case.golden("input")
    assert np.ptp(inputs[0]) > 100  # so that the Lambda matters
    case.check(reference_engine.load(tmp_path / "m.safetensors").predict(inputs))
