"""Files that real Keras versions wrote, against the outputs that those versions gave."""

import numpy as np
import pytest

import kerasbridge
from tests.cases import assert_matches, flat
from tests.cases.compare import mismatches
from tests.cases.writer import lone
from tests.corpus import FIXTURES, numbered
from tests.golden.recordings import RECORDINGS


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("recorded")


def golden(path):
    with np.load(path) as arrays:
        return lone(numbered(arrays, "input")), numbered(arrays, "output")


@pytest.mark.parametrize("recording", RECORDINGS, ids=lambda r: f"{r.writer}/{r.model}")
def test_recording_matches_its_writer(recording, root):
    folder = recording.unpack(root)
    inputs, expected = golden(folder / recording.golden)
    weights = recording.weights and folder / recording.weights
    model = kerasbridge.load(folder / recording.model, weights=weights)
    actual = flat([model.predict(inputs) for _ in range(recording.calls)])
    faults = [
        f"{row}, {fault}"
        for row in recording.rows
        for fault in mismatches(*(recording.outputs_of(row, side) for side in (actual, expected)))
    ]
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize("name", ["forecaster.h5", "gru_forecaster.keras"])
def test_forecaster_matches_its_writer(name):
    inputs, expected = golden((FIXTURES / name).with_suffix(".npz"))
    assert_matches(kerasbridge.load(FIXTURES / name).predict(inputs), expected)
