import shutil
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
import pytest

import kerasbridge
from tests.cases import assert_matches
from tests.corpus import numbered
from tests.golden.recordings import RECORDINGS


def weights_of(model):
    return [array for layer in model.layers for array in layer.get_weights()]


def assert_refused(model, path, cause):
    """The message names the file and the cause, and the model is as it was."""
    before = weights_of(model)
    with pytest.raises(kerasbridge.ConversionError, match=cause) as refusal:
        kerasbridge.load_weights(model, path)
    assert str(path) in str(refusal.value)
    np.testing.assert_equal(weights_of(model), before)


def write_weights(path, shape, *layers, version="2.15.0", within=None):
    """As `save_weights` does. With `within`, the layers are those of a nested model so named."""
    groups = {}
    for stored in layers:
        name = stored.config["name"]
        arrays = {f"{name}/w{n}:0": array for n, array in enumerate(stored.weights)}
        groups.setdefault(within or name, {}).update(arrays)
    with h5py.File(path, "w") as file:
        file.attrs.update(keras_version=version, layer_names=list(groups))
        for name, arrays in groups.items():
            file.create_group(name).update(arrays)
            file[name].attrs["weight_names"] = list(arrays)
    return path


class Recorded(NamedTuple):
    model: Path
    weights: Path  # with no architecture beside them
    config: str
    golden: Path

    def check(self, model):
        with np.load(self.golden) as arrays:
            outputs = model.predict(numbered(arrays, "input"))
            assert_matches(outputs, numbered(arrays, "output"))


def recorded(writer, name, root):
    found = next(r for r in RECORDINGS if r.writer == writer and r.model.startswith(f"{name}."))
    folder = found.unpack(root)
    model, golden = folder / found.model, folder / found.golden
    if found.weights:
        return Recorded(model, folder / found.weights, model.read_text(), golden)
    weights = shutil.copy(model, folder / f"{name}.bare")
    with h5py.File(weights, "r+") as file:
        config = file.attrs.pop("model_config")
    return Recorded(model, weights, config, golden)
