"""Recognises a network that a Sequential model can express."""

from dataclasses import replace
from typing import Any

from kerasbridge.exporters.keras.network import MASK_BLIND, Call, Layer, Network, Tensor


def as_stack(network: Network) -> list[Layer] | None:
    """The layers, from the input on, if each takes the one output of the one before.

    A mask can be implicit as far as the first recurrent layer, to which every release brings it.
    """
    if network.inputs[1:] or network.outputs[1:]:
        return None
    layers: list[Layer] = []
    x, mask, masked = network.outputs[0], None, False
    while (call := x.call).args:
        layer, x = call.layer, call.args[0]
        if layer.is_operation or not isinstance(x, Tensor) or _has_several_outputs(layer):
            return None
        if mask and (start := _start_of(mask, call)):
            (layer, x), mask = start, None
        elif mask and layer.kind not in MASK_BLIND:
            return None
        if call.kwargs:
            if masked or call.kwargs.keys() != {"mask"}:
                return None
            mask, masked = call.kwargs["mask"], True
        layers.append(layer)
    unshared = 0 < len(layers) == len(set(layers))
    return [x.layer, *layers[::-1]] if unshared and not mask else None


def _has_several_outputs(layer: Layer) -> bool:
    if layer.inner:
        return len(layer.inner.outputs) > 1
    unmerged = layer.kind == "Bidirectional" and layer.config["merge_mode"] is None
    return unmerged or layer.recurrent_setting("return_state")


def _start_of(mask: Tensor, call: Call) -> tuple[Layer, Tensor] | None:
    """The layer that does what the call does and starts `mask` by itself, and its input."""
    layer, x = call.layer, call.args[0]
    if layer.kind == "Embedding" and _made_by(mask, "NotEqual") == [x, 0]:
        return replace(layer, config=layer.config | {"mask_zero": True}), x
    over_features = mask.layer.kind == "Any" and mask.layer.config["axis"] == (2,)
    if layer.kind != "Identity" or not over_features:
        return None
    compared, value = _made_by(mask.call.args[0], "NotEqual") or (None, None)
    if not isinstance(compared, Tensor) or not isinstance(value, float):
        return None
    masking = replace(layer, kind="Masking", config=layer.config | {"mask_value": value})
    if compared is x and value == 0:
        return masking, x
    condition, *choices = _made_by(x, "Where") or [None]
    blanked = choices == [compared, 0] and _made_by(condition, "GetItem")[:1] == [mask]
    return (masking, compared) if blanked else None


def _made_by(y: Any, kind: str) -> list[Any]:
    """The operands, if `y` is the result of such an operation on tensors and single numbers."""
    args = y.call.args if isinstance(y, Tensor) and y.layer.kind == kind else []
    return args if all(isinstance(x, Tensor | int | float | list) for x in args) else []
