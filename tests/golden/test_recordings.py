"""Files that real Keras versions wrote, against the outputs that those versions gave."""

import pytest

import kerasbridge
from tests.cases import assert_matches
from tests.corpus import FIXTURES
from tests.golden.recordings import RECORDINGS, golden


@pytest.mark.parametrize("recording", RECORDINGS, ids=lambda r: f"{r.writer}/{r.model}")
def test_recording_matches_its_writer(recording, root):
    folder = recording.unpack(root)
    weights = recording.weights and folder / recording.weights
    faults = recording.faults(kerasbridge.load(folder / recording.model, weights=weights), folder)
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize("name", ["forecaster.h5", "gru_forecaster.keras"])
def test_forecaster_matches_its_writer(name):
    inputs, expected = golden((FIXTURES / name).with_suffix(".npz"))
    assert_matches(kerasbridge.load(FIXTURES / name).predict(inputs), expected)
