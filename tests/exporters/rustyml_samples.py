"""The files that RustyML itself saved, and the same models built in the engine and in Keras."""

import json

import numpy as np
import pytest

import reference_engine as engine
from reference_engine import Activation, ops
from tests.corpus import SHARED

SAMPLES = SHARED / "rustyml-samples"
ALL = sorted(path.stem for path in SAMPLES.glob("*.json"))
exportable = pytest.mark.parametrize("name", [n for n in ALL if n != "other_weight_kinds"])

_RENAMED = {"HardSigmoid": "hard_sigmoid", "LeakyReLU": "leaky_relu"}


def sample(name):
    return json.loads((SAMPLES / f"{name}.json").read_text())


def arrays_of(layer):
    return [np.float32(values) for values in dict(layer["weights"]).values()]


def _activation(config):
    """Every sample's parameter is the default one."""
    given = config.get("activation", "Linear")
    name = given["name"] if isinstance(given, dict) else given
    return _RENAMED.get(name, name.lower())


def _engine_layer(layer, filled):
    kind, config = layer["type"], layer["config"]
    act, arrays = Activation(_activation(config)), [a * filled for a in arrays_of(layer)]

    def holding(names):
        return {"weights": dict(zip(names.split(), arrays, strict=True))}

    def window(size, stride, same):
        padding = "same" if same else ((0, 0),)
        return {"size": (size,), "strides": (stride,), "dilation": (1,), "padding": padding}

    match kind:
        case "Dense":
            return ops.Dense(*arrays[0].shape, act, **holding("kernel bias"))
        case "SimpleRNN" | "LSTM" | "GRU":
            sizes = config["input_dim"], config["units"]
            return ops.OPS[kind](*sizes, act, **holding("kernel recurrent_kernel bias"))
        case "Embedding":
            return ops.Embedding(*arrays[0].shape, **holding("embeddings"))
        case "Conv1D":
            size, channels, filters = arrays[0].shape
            settings = window(size, config["stride"], "padding" in config) | holding("kernel bias")
            return ops.Conv(channels=channels, filters=filters, activation=act, **settings)
        case "MaxPooling1D":
            return ops.Pool(function="max", **window(*[config["pool_size"]] * 2, False))
        case "BatchNormalization" | "LayerNormalization":
            names = "gamma beta mean variance" if len(arrays) == 4 else "gamma beta"
            settings = {"axes": (1,), "shape": arrays[0].shape, "epsilon": config["epsilon"]}
            return ops.OPS[kind.removesuffix("alization")](**settings, **holding(names))
        case "PReLU":
            return ops.PReLU(arrays[0].shape, **holding("alpha"))
        case "RepeatVector":
            return engine.RepeatVector(config["n"])
    return {"Dropout": ops.Dropout(0.5), "Softmax": ops.Activate(Activation("softmax"))}[kind]


def in_engine(facts, filled=True):
    """With `filled=False`, every weight is zero."""
    layers = [_engine_layer(layer, filled) for layer in facts["layers"]]
    return engine.Sequential(layers, np.shape(facts["input"])[1:], backend="numpy")


def in_keras(keras, facts):
    model = keras.Sequential([keras.Input(np.shape(facts["input"])[1:])])
    for layer in facts["layers"]:
        kind, config = layer["type"], dict(layer["config"])
        config.pop("input_shape", None)
        config.pop("alpha" if kind == "PReLU" else "input_dim" * (kind != "Embedding"), None)
        if "activation" in config:
            config["activation"] = _activation(config)
        if kind == "Conv1D":
            config |= {"strides": config.pop("stride"), "padding": config["padding"].lower()}
        model.add(
            getattr(keras.layers, kind)(**config, **{"reset_after": False} if kind == "GRU" else {})
        )
        built = model.layers[-1]
        built.set_weights(
            [a.reshape(w.shape) for a, w in zip(arrays_of(layer), built.weights, strict=True)]
        )
    return model
