"""Random values for every weight, since zero biases and unit scales hide swapped arrays."""

import re

import numpy as np

POSITIVE = re.compile("variance|std|gamma|scale")
OFFSET = re.compile(r"bias|_b(_.)?(:0)?$")


def random_weight(random, name, shape):
    """Values that keep variances positive and activations away from saturation."""
    if POSITIVE.search(name):
        return random.uniform(0.5, 1.5, shape)
    if len(shape) < 2 or OFFSET.search(name) or "embedding" in name:
        return random.uniform(-0.8, 0.8, shape)
    return random.normal(0, 1, shape) / np.sqrt(max(np.prod(shape[:-1]), 2))


def randomise(k, model, seed=0):
    random = np.random.RandomState(seed)
    weights = getattr(model, "weights", None)
    if weights is None:  # before Keras 1.0.7
        weights = model.trainable_weights + model.non_trainable_weights
    modern = k.generation == "keras3"
    values = [w.numpy() for w in weights] if modern else k.backend.batch_get_value(weights)
    pairs = [
        (weight, np.asarray(random_weight(random, leaf_name(weight), old.shape), old.dtype))
        for weight, old in zip(weights, values)
        if old.dtype.kind not in "iub"
    ]
    if modern:
        for weight, value in pairs:
            weight.assign(value)
    else:
        k.backend.batch_set_value(pairs)
    # Normalization computes with copies of its weights.
    for layer in model._flatten_layers() if hasattr(model, "_flatten_layers") else ():
        if type(layer).__name__ == "Normalization" and hasattr(layer, "finalize_state"):
            layer.finalize_state()


def leaf_name(weight):
    return (weight.name or "").split("/")[-1]
