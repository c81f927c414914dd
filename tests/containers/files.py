"""Small containers, written as Keras lays them out but without it."""

import json
import tarfile
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest

from kerasbridge.errors import ConversionError
from kerasbridge.reader import containers

CONFIG = {"class_name": "Sequential", "config": {"name": "m", "layers": []}}
KERNEL = np.arange(6, dtype="float32").reshape(2, 3)
BIAS = np.array([7, 8, 9], "float32")


def read(model, weights=None):
    return containers.read(model, weights, fork=True)


def refusal(model, weights=None):
    with pytest.raises(ConversionError) as caught:
        read(model, weights)
    return str(caught.value)


def values(raw):
    return {name: [a.value.tolist() for a in group] for name, group in raw.weights.groups.items()}


def write_listed(path, whole=True, kernel=KERNEL, dataset_options=None, **file_options):
    with h5py.File(path, "w", **file_options) as file:
        holder = file.create_group("model_weights") if whole else file
        if whole:
            file.attrs["model_config"] = json.dumps(CONFIG)
        file.attrs.update(keras_version="2.2.4", backend=np.bytes_("theano"))
        holder.attrs["layer_names"] = np.array([b"z/dense", b"dropout"])
        holder.create_group("dropout").attrs["weight_names"] = []
        dense = holder.create_group("z/dense")
        dense.attrs["weight_names"] = ["d/kernel:0", "d/bias:0"]
        dense.create_dataset("d/kernel:0", data=kernel, **(dataset_options or {}))
        dense["d/bias:0"] = BIAS
    return path


def write_tree(path, arrays=None):
    arrays = arrays or {"layers/dense/vars/0": KERNEL, "layers/dense/vars/1": BIAS}
    with h5py.File(path, "w") as file:
        file.update(arrays)
    return path


def write_json(path, value):
    path.write_text(json.dumps(value))
    return path


def write_folder(path):
    path.mkdir()
    write_json(path / "config.json", CONFIG)
    write_json(path / "metadata.json", {"keras_version": "3.3.3"})
    write_tree(path / "model.weights.h5")
    return path


def write_shards(folder):
    write_tree(folder / "a.weights.h5", {"layers/dense/vars/1": BIAS})
    write_tree(folder / "b.weights.h5", {"layers/dense/vars/0": KERNEL})
    weight_map = {"/layers/dense/vars": ["a.weights.h5", "b.weights.h5"], "/vars": "a.weights.h5"}
    return write_json(folder / "model.weights.json", {"weight_map": weight_map})


def zip_folder(folder, method=zipfile.ZIP_STORED):
    path = folder.with_suffix(".keras")
    with zipfile.ZipFile(path, "w", method) as archive:
        for member in sorted(folder.iterdir()):
            archive.writestr(zipfile.ZipInfo(member.name), member.read_bytes(), method)
    return path


def unpack_saved_models(folder, name="saved_models"):
    with tarfile.open(Path(__file__).with_name(f"{name}.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    return folder
