"""The engine's activations in Keras 3's terms."""

from typing import Any

from kerasbridge.targets.keras3.network import SavedLayer
from kerasbridge.targets.refusal import Unsupported
from reference_engine.functions.activations import Activation

# The names that every Keras 3 knows, and those that later releases added.
_NAMED = {
    Activation(name)
    for name in """linear relu relu6 leaky_relu elu selu tanh sigmoid hard_sigmoid softplus softsign
    exponential silu hard_silu gelu mish softmax log_softmax""".split()
}
_LATER = {
    Activation(name)
    for name in """celu hard_tanh log_sigmoid hard_shrink soft_shrink tanh_shrink squareplus
    sparse_plus sparsemax""".split()
}


def is_fusable(activation: Activation) -> bool:
    """Whether a dense or convolution layer can name the activation, up to its `gain`."""
    return activation in _NAMED or activation.name == "hard_sigmoid"


def has_layer(activation: Activation) -> bool:
    """Whether a single Keras layer computes the activation, up to its `gain`."""
    return is_fusable(activation) or with_parameter(activation) is not None


def gain(activation: Activation) -> float:
    """By what to multiply its input for Keras 3's function of the same name to stand in for it."""
    steeper = activation.name == "hard_sigmoid" and activation not in _NAMED
    return 6 * float(activation.parameter or 0) if steeper else 1


def with_parameter(activation: Activation) -> SavedLayer | None:
    """The layer for an activation whose parameter Keras can set."""
    if activation.name == "elu":
        return SavedLayer("ELU", {"alpha": activation.parameter})
    if activation.name == "leaky_relu" and (activation.parameter or 0) >= 0:
        return SavedLayer("LeakyReLU", {"negative_slope": activation.parameter})
    return None


def setting(activation: Activation, dtype: str) -> Any:
    """A cell's activation, up to its `gain`: a name, or the config of a layer."""
    if is_fusable(activation) or activation in _LATER:
        return activation.name
    if (layer := with_parameter(activation)) is None:
        raise Unsupported(f"Keras' recurrent layers cannot have the activation {activation}")
    layer.config |= {"name": "activation", "dtype": dtype}
    return layer.entry()


def setting_with_gain(activation: Activation, dtype: str) -> Any:
    """The same where no weights can take the gain over. Any layer can be an activation."""
    if gain(activation) == 1:
        return setting(activation, dtype)
    scaling = {"scale": gain(activation), "offset": 0.0}
    steps = [
        SavedLayer("Rescaling", {"name": "gain", **scaling, "dtype": dtype}),
        SavedLayer(
            "Activation", {"name": "function", "activation": activation.name, "dtype": dtype}
        ),
    ]
    config = {"name": "activation", "layers": [step.entry() for step in steps]}
    return SavedLayer("Sequential", config, module="keras").entry()
