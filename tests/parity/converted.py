"""Saving a live Keras model and comparing what kerasbridge makes of the file."""

import kerasbridge
from tests.cases import assert_matches, predictions


def engine_dtype(case):
    return "float64" if case.precision == "float64" else "float32"


def assert_file_matches(k, case, files, inputs, expected):
    path, weights = files
    # Keras 3 writes its version into neither the JSON nor the weights.
    unversioned = weights is not None and k.generation == "keras3"
    version = {"keras_version": k.version} if unversioned else {}
    model = kerasbridge.load(path, weights=weights, dtype=engine_dtype(case), **version)
    assert_matches(predictions(case, model, inputs), expected, case.precision)
