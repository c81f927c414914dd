"""Fused files of every released format version open, and give their writers' numbers."""

import tarfile

import numpy as np
import pytest

import reference_engine
from reference_engine.file import FORMAT_VERSION
from reference_engine.ops import OPS
from reference_engine.shapes import dtype_of
from tests.cases import assert_matches
from tests.corpus import FIXTURES, numbered


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_stored_files_open(version, tmp_path):
    with tarfile.open(FIXTURES / f"fused-{version}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    kinds = set()
    for path in tmp_path.glob("*.safetensors"):
        model, golden = reference_engine.load(path, "numpy"), np.load(path.with_suffix(".npz"))
        assert_matches(model.predict(numbered(golden, "input")), numbered(golden, "output"))
        for name, value in model.trace(numbered(golden, "input")).items():
            assert value.dtype == dtype_of(model.graph.types[name].kind, model.graph.dtype), name
        kinds |= {op.kind for op in model.graph.ops.values()}
    assert kinds == set(OPS) if version == FORMAT_VERSION else kinds
