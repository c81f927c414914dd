"""Keras' activations: as the settings of other layers, and as layers of their own."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from kerasbridge.reader.dialects import first_releases
from kerasbridge.reader.dialects.rules import Rules
from kerasbridge.reader.lowering.layer import Blocker, CalledLayer
from kerasbridge.reader.lowering.registry import lowers
from kerasbridge.reader.spec import LayerSpec
from reference_engine.functions.activations import FUNCTIONS, LINEAR, Activation
from reference_engine.ops.elementwise import Activate, PReLU
from reference_engine.tracing import Tensor, apply

_ALIASES = {"swish": "silu", "hard_swish": "hard_silu", "softmax_v2": "softmax"}
_ALIASES |= {"log_softmax_v2": "log_softmax", "exp": "exponential"}


def gated_linear(x: Any, axis: int = -1) -> Tensor:
    value, gate = np.split(x, 2, axis)
    return value * activate(gate, Activation("sigmoid"))


def activate(x: Any, activation: Activation) -> Tensor:
    return x if activation == LINEAR else apply(Activate(activation), x.astype(float))


def across(x: Any, name: str, axis: Any) -> Any:
    """An activation that works across an axis, over `axis`."""
    axes = [a % x.ndim for a in (axis if isinstance(axis, list | tuple) else [axis])]
    if len(axes) > 1:
        return FUNCTIONS[name](x, tuple(axes))
    return activate(x.swapaxes(axes[0], -1), Activation(name)).swapaxes(axes[0], -1)


def require_sparsemax(rules: Rules) -> None:
    if not rules.sparsemax_is_right:
        raise Blocker("before Keras 3.16, sparsemax computed another function")


def named(layer: CalledLayer, name: str) -> Activation | None:
    name = _ALIASES.get(name, name)
    if name == "hard_sigmoid":
        slope = layer.rules.hard_sigmoid_slope
        layer.note(f"hard_sigmoid has slope {'0.2' if slope == 0.2 else '1/6'}")
        return Activation(name, slope)
    if name == "sparsemax":
        require_sparsemax(layer.rules)
    if name == "sparse_sigmoid":
        return Activation("hard_sigmoid", 0.5)
    return Activation(name) if name in FUNCTIONS else None


def resolve(layer: CalledLayer, key: str) -> Activation | Callable[[Tensor], Tensor]:
    """The activation in a setting: one of the engine's, or else a function that traces it."""
    given = layer.get(key, "linear")
    if callable(given):  # a function of the user's Keras code
        return partial(given, layer)
    name = first_releases.function_name(given)
    if name is None:
        return _from_layer(layer, layer.spec.inner.get(key) or layer.context.parse(given))
    if function := layer.context.supplied(name):
        layer.note_supplied(key)
        return function
    writer = layer.context.writer
    own = first_releases.is_own_activation(given, layer.spec, writer)
    activation = own and (gated_linear if name == "glu" else named(layer, name))
    if not activation:
        reason = f"its {key} {name!r} is a user's function, and not one of {writer}"
        raise Blocker(reason, custom_name=name.rpartition(">")[2])
    return activation


def may_be_users_softmax(layer: CalledLayer, width: Any) -> bool:
    """Over an axis of size 1 Keras' softmax is constant, so the name is seldom Keras'."""
    name = layer.spec.config.get("activation")
    return (
        width == 1
        and name in ("softmax", "log_softmax")
        and not layer.context.supplied(name)
        and not first_releases.marks_users_functions(layer.context.writer)
    )


def _unless_users_softmax(layer: CalledLayer, y: Tensor) -> Tensor:
    if y.ndim > 2 and may_be_users_softmax(layer, y.dims[-1]):
        name = layer.get("activation")
        raise Blocker(
            f"its {name} is over a last axis of size 1, where Keras' own is constant, and a "
            f"user's {name}(x, axis=1) is saved under the same name. To choose, supply {name!r} "
            "from `e = np.exp(x - x.max(axis, keepdims=True))` and `e / e.sum(axis, "
            "keepdims=True)`, with `axis = 1 if x.shape[-1] == 1 else -1` for one over the steps, "
            "or `axis = -1` for Keras' own",
            custom_name=name,
        )
    return y


def _from_layer(layer: CalledLayer, spec: LayerSpec) -> Activation | Callable[[Tensor], Tensor]:
    if spec.kind in _SIMPLE_LAYERS:
        inner = layer.inner(spec)
        activation = _SIMPLE_LAYERS[spec.kind](inner)
        if isinstance(activation, Activation):
            inner.finish()
            return activation
    if [part.kind for part in spec.children] == ["InputLayer", "Rescaling", "Activation"]:
        # This is how the Keras export gives a cell another slope than Keras 3's.
        gain, function = (part.config for part in spec.children[1:])
        plain = isinstance(gain.get("scale"), float) and not gain.get("offset")
        chained = spec.model and not spec.model.functional
        if plain and chained and function.get("activation") == "hard_sigmoid":
            return Activation("hard_sigmoid", gain["scale"] * layer.rules.hard_sigmoid_slope)
    return lambda x: layer.context.lower(layer.inner(spec, x))


def fusable(layer: CalledLayer) -> tuple[Activation, Callable[[Tensor], Tensor]]:
    """A layer's activation as the part that its op can hold, and what is left to apply."""
    activation = resolve(layer, "activation")
    if isinstance(activation, Activation):
        return activation, partial(_unless_users_softmax, layer)
    return LINEAR, activation


def applied(layer: CalledLayer, x: Any) -> Tensor:
    held, rest = fusable(layer)
    return rest(activate(x, held))


def for_cell(layer: CalledLayer, key: str) -> Activation | Callable[[Tensor], Tensor]:
    layer.get(key)  # a cell has no default
    return resolve(layer, key)


def _relu(layer: CalledLayer) -> Activation | Callable[[Tensor], Tensor]:
    top, slope = layer.get("max_value", None), float(layer.get("negative_slope", 0))
    return general_relu(slope, top, float(layer.get("threshold", 0)))


def general_relu(slope: float, top: float | None, threshold: float) -> Any:
    if not threshold and top is None:
        return Activation("leaky_relu", slope) if slope else Activation("relu")
    if (slope, top, threshold) == (0, 6, 0):
        return Activation("relu6")

    def function(x: Any) -> Any:
        above = np.clip(np.where(x <= threshold, 0, x), 0 if top is not None else None, top)
        return above + slope * np.minimum(x - threshold, 0) if slope else above

    return function


_SIMPLE_LAYERS: dict[str, Callable[[CalledLayer], Any]] = {
    "Activation": lambda layer: resolve(layer, "activation"),
    "ReLU": _relu,
    "ELU": lambda layer: Activation("elu", layer.get("alpha", 1.0)),
    "LeakyReLU": lambda layer: Activation(
        "leaky_relu", layer.get("alpha", layer.get("negative_slope", 0.3))
    ),
    "ThresholdedReLU": lambda layer: general_relu(0, None, float(layer.get("theta"))),
}


def run(activation: Any, x: Any) -> Tensor:
    return activate(x, activation) if isinstance(activation, Activation) else activation(x)


@lowers(" ".join(_SIMPLE_LAYERS), keeps_mask=True)
def activation_layer(layer: CalledLayer) -> Tensor:
    activation = _SIMPLE_LAYERS[layer.kind](layer)
    x = unchanged(layer).astype(float) if activation == LINEAR else layer.x
    return _unless_users_softmax(layer, run(activation, x))


def unchanged(layer: CalledLayer) -> Tensor:
    """The result of a layer that returns the very tensor that it is given."""
    if layer.input.mask is not None:
        match layer.rules.identity_mask:
            case "dropped":
                layer.args = [layer.input.with_mask(None)]
            case "consumed":
                layer.input.mask = None
    return layer.input


def masked_softmax(scores: Any, mask: Any, axis: Any, zero_masked: bool) -> Any:
    if mask is None:
        return across(scores, "softmax", axis)
    weights: Any = across(np.where(mask, scores, -1e9), "softmax", axis)
    return np.where(mask, weights, 0) if zero_masked else weights


@lowers("Softmax", keeps_mask=True)
def softmax_layer(layer: CalledLayer) -> Tensor:
    layer.ignore("robust_masking")
    mask = layer.mask_of(layer.input) if layer.rules.softmax_takes_mask else None
    return masked_softmax(layer.x, mask, layer.get("axis"), layer.rules.softmax_zeroes_masked)


def _per_element(layer: CalledLayer, name: str) -> np.ndarray:
    layer.ignore("shared_axes")
    return layer.weight(name, *[None] * (layer.x.ndim - 1))


@lowers("PReLU", keeps_mask=True)
def prelu(layer: CalledLayer) -> Tensor:
    alpha = _per_element(layer, "alpha")
    return apply(PReLU(alpha.shape, **layer.holding(alpha=alpha)), layer.x, role="")


@lowers("ParametricSoftplus", keeps_mask=True)
def parametric_softplus(layer: CalledLayer) -> Tensor:
    alphas, betas = (layer.constant(_per_element(layer, n), n) for n in ("alphas", "betas"))
    return alphas * activate(betas * layer.x, Activation("softplus"))


@lowers("SReLU", keeps_mask=True)
def s_shaped_relu(layer: CalledLayer) -> Any:
    names = ("t_left", "a_left", "t_right", "a_right")
    left, left_slope, width, right_slope = (
        layer.constant(_per_element(layer, n), n) for n in names
    )
    shifted, width = layer.x - left, abs(width)
    rising, falling = np.maximum(shifted, 0), left_slope * np.minimum(shifted, 0)
    if layer.rules.theano:
        middle = np.minimum(rising + falling, width)
    else:
        middle = np.minimum(rising, width) + falling
    return left + middle + right_slope * np.maximum(shifted - width, 0)
