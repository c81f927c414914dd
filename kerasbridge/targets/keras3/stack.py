"""Recognises a network that a Sequential model can express."""

from kerasbridge.targets.keras3.network import MASK_BLIND, Network, SavedLayer, SavedTensor


def as_stack(network: Network) -> list[SavedLayer] | None:
    """The layers, from the input on, if each takes the one output of the one before.

    A mask may become implicit if only one layer uses it, and every Keras 3 release passes it on
    from its start to that layer.
    """
    if len(network.inputs) > 1 or len(network.outputs) > 1:
        return None
    layers: list[SavedLayer] = []
    x, mask, masked = network.outputs[0], None, False
    while (call := x.call).args:
        layer, x = call.layer, call.args[0]
        if layer.is_operation or not isinstance(x, SavedTensor) or _has_several_outputs(layer):
            return None
        if mask and (start := network.mask_starts.get(mask)) and start.call is call:
            layer, x, mask = start.layer, start.x, None
        elif mask and layer.kind not in MASK_BLIND:
            return None
        if call.kwargs:
            if masked or call.kwargs.keys() != {"mask"}:
                return None
            mask, masked = call.kwargs["mask"], True
        layers.append(layer)
    unshared = 0 < len(layers) == len(set(layers))
    return [x.layer, *layers[::-1]] if unshared and not mask else None


def _has_several_outputs(layer: SavedLayer) -> bool:
    if layer.inner:
        return len(layer.inner.outputs) > 1
    unmerged = layer.kind == "Bidirectional" and layer.config["merge_mode"] is None
    return unmerged or layer.recurrent_setting("return_state")
