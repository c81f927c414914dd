"""Our safetensors writer, against the library's reader."""

import numpy as np
from safetensors.numpy import load_file

from kerasbridge.targets.torch.weights_file import write_weights


def test_views_of_every_type_and_size_are_read_back(tmp_path):
    rng = np.random.default_rng(0)
    weights = {
        "flags": np.array([True, False, True]),
        "several pieces": rng.random((700, 1001), "float32").T,
        "flipped": rng.random((2, 3, 4)).transpose(2, 0, 1)[::-1],
        "count": np.array(7),
        "no rows": np.zeros((0, 3), "float32"),
        "no columns": np.zeros((3, 0), "float32"),
    }
    write_weights(weights, tmp_path / "weights")
    read = load_file(tmp_path / "weights")
    assert read.keys() == weights.keys()
    for name, array in weights.items():
        np.testing.assert_array_equal(read[name], array, strict=True)
