"""The functions that differ by release, against what the old releases gave."""

import gzip
import json
from dataclasses import replace

import numpy as np
import pytest

from kerasbridge.errors import NotSupportedError
from kerasbridge.keras import release
from tests.corpus import ROOT
from tests.keras.function_rows import BY_RELEASE
from tests.keras.test_functions import assert_same, trace

RECORD = json.loads(gzip.decompress((ROOT / "fixtures/recorded/functions.json.gz").read_bytes()))
# The last Keras 2 ran on two TensorFlows, which give these different meanings.
UNDECIDED = ("tf.where", "K.switch", "tf.image.resize")
# On TensorFlow, Keras 1.0 multiplied each row with all others, which no model can have used.
ACROSS_ROWS = ("1.0.8", "K.batch_dot(v, v * v, 1)")


@pytest.mark.parametrize("writer", RECORD)
def test_functions_give_their_release_s_numbers(writer, monkeypatch):
    version, backend = writer.split()
    monkeypatch.setattr(release, "_writer", replace(release.writer_named(version), backend=backend))
    wrong = []
    for row, results in RECORD[writer].items():
        if version == "2.2.5" and row.startswith(UNDECIDED):
            with pytest.raises(NotSupportedError, match=r"--keras-version 2\.2\.4 or 2\.4"):
                trace(row)
            continue
        if (version, row) == ACROSS_ROWS:
            continue
        try:
            assert_same(trace(row), list(map(np.array, results)))
        except (AssertionError, ValueError):
            wrong.append(row)
    assert wrong == []


def test_every_row_is_recorded():
    assert {row for results in RECORD.values() for row in results} == set(BY_RELEASE)
