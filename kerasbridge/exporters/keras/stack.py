"""Recognises a network that a Sequential model can express."""

from dataclasses import replace

from kerasbridge.exporters.keras.network import MASK_BLIND, Call, Layer, Network, Tensor


def as_stack(network: Network) -> list[Layer] | None:
    """The layers, from the input on, if each takes the one output of the one before."""
    if network.inputs[1:] or network.outputs[1:]:
        return None
    calls = [network.outputs[0].call]
    while calls[-1].args:
        (x, *others), layer = calls[-1].args, calls[-1].layer
        forks = layer.config.get("layer", layer.entry())["config"].get("return_state")
        forks = forks or layer.config.get("merge_mode", "") is None
        if others or forks or layer.is_operation or layer.inner or not isinstance(x, Tensor):
            return None
        calls.append(x.call)
    layers = [call.layer for call in calls]
    masked = [place for place, call in enumerate(calls) if call.kwargs]
    if len(set(layers)) < max(len(layers), 2) or masked[1:]:
        return None
    # Every release brings an implicit mask as far as the first recurrent layer.
    for start in masked:
        if calls[start].kwargs.keys() != {"mask"}:
            return None
        for place in range(start + 1, len(calls)):
            if starter := _starting(calls[place], calls[start].kwargs["mask"]):
                layers[place] = starter
                break
            if layers[place].kind not in MASK_BLIND:
                return None
    return layers[::-1]


def _starting(call: Call, mask: Tensor) -> Layer | None:
    """The call's layer in a form that starts `mask` by itself, if it has one."""
    layer = call.layer
    if layer.kind == "Embedding" and _nonzero(mask) is call.args[0]:
        return replace(layer, config=layer.config | {"mask_zero": True})
    if layer.kind == "Identity" and mask.layer.kind == "Any":
        x = _nonzero(mask.call.args[0])
        if x and x.call is call and mask.layer.config == {"axis": (2,), "keepdims": False}:
            return replace(layer, kind="Masking")
    return None


def _nonzero(y: Tensor) -> Tensor | None:
    """The `x` of `x != 0`."""
    x, *others = y.call.args or [None]
    compares = y.layer.kind == "NotEqual" and isinstance(others[0], int | float)
    return x if compares and others[0] == 0 else None
