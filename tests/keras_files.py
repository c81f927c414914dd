"""Whole-model HDF5 files, laid out as Keras 2 does but written without it."""

import json
from typing import NamedTuple

import h5py
import numpy as np


class Stored(NamedTuple):
    kind: str
    config: dict
    weights: list


def layer(kind, name, *shapes, **config):
    """A layer with random weights of those shapes."""
    random = np.random.default_rng(list(name.encode()))
    weights = [random.uniform(-1, 1, shape).astype("float32") for shape in shapes]
    return Stored(kind, {"name": name, **config}, weights)


def dense(name, width, units, **config):
    config = {"units": units, "activation": "linear", **config}
    return layer("Dense", name, (width, units), (units,), **config)


def recurrent(kind, name, width, units, **config):
    columns = units * {"SimpleRNN": 1, "GRU": 3, "LSTM": 4}[kind]
    gates = {} if kind == "SimpleRNN" else {"recurrent_activation": "sigmoid"}
    config = {"units": units, "activation": "tanh", "return_sequences": False, **gates, **config}
    bias = (2, columns) if config.get("reset_after") else (columns,)
    return layer(kind, name, (width, columns), (units, columns), bias, **config)


def architecture(shape, layers, dtype="float32", batch=None):
    source = {"name": "x", "batch_input_shape": [batch, *shape], "dtype": dtype}
    entries = [{"class_name": "InputLayer", "config": source}]
    entries += [{"class_name": stored.kind, "config": stored.config} for stored in layers]
    return {"class_name": "Sequential", "config": {"name": "model", "layers": entries}}


def write_model(path, shape, *layers, version="2.15.0", dtype="float32", batch=None):
    """A Sequential whose input has `shape` after the batch axis."""
    with h5py.File(path, "w", libver="latest") as file:
        file.attrs["model_config"] = json.dumps(architecture(shape, layers, dtype, batch))
        file.attrs.update({"keras_version": version} if version else {})
        root = file.create_group("model_weights")
        root.attrs["layer_names"] = [stored.config["name"] for stored in layers]
        for stored in layers:
            group = root.create_group(stored.config["name"])
            group.attrs["weight_names"] = names = [f"w{n}:0" for n in range(len(stored.weights))]
            group.update(zip(names, stored.weights, strict=True))
    return path
