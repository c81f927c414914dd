"""Keras 1's names and weight layouts, in today's terms."""

import re
from typing import Any

import numpy as np

from kerasbridge.gates import reorder
from kerasbridge.reader.dialects.releases import Writer
from kerasbridge.reader.raw import StoredWeights
from kerasbridge.reader.spec import LayerSpec, ModelSpec

_KINDS = {"TimeDistributedDense": "Dense", "Deconvolution2D": "Conv2DTranspose"}
KEYS = {
    "inner_activation": "recurrent_activation",
    "bias": "use_bias",
    "nb_filter": "filters",
    "filter_length": "kernel_size",
    "subsample_length": "strides",
    "subsample": "strides",
    "atrous_rate": "dilation_rate",
    "border_mode": "padding",
    "pool_length": "pool_size",
    "stride": "strides",
    "length": "size",
    "p": "rate",
    "dropout_W": "dropout",
    "dropout_U": "recurrent_dropout",
}
_GATED = ("LSTM", "GRU", "ConvLSTM2D")
KERNEL_SIZES = ("nb_row", "nb_col", "kernel_dim1", "kernel_dim2", "kernel_dim3")


def modern_kind(name: str) -> str:
    return _KINDS.get(name) or re.sub("(Atrous)?Convolution", "Conv", name)


def modernise_config(layer: LayerSpec) -> None:
    if layer.kind == "Lambda":
        return
    layer.kind = modern_kind(layer.kind)
    config = layer.config = {KEYS.get(key, key): value for key, value in layer.config.items()}
    if "output_dim" in config and layer.kind != "Embedding":
        config["units"] = config.pop("output_dim")
    if size := [config.pop(key) for key in KERNEL_SIZES if key in config]:
        config["kernel_size"] = size
    if ordering := config.pop("dim_ordering", None):
        config["data_format"] = {"th": "channels_first", "tf": "channels_last"}[ordering]
    if layer.kind.startswith("ZeroPadding"):
        config["padding"] = modern_padding(config["padding"], int(layer.kind[-2]))
    mark_per_gate(layer.kind, config)


def mark_per_gate(kind: str, config: dict[str, Any]) -> None:
    if kind in _GATED:
        config["per_gate"] = config.get("consume_less") != "gpu"


def share_dim_ordering(model: ModelSpec) -> None:
    """Padding, cropping and upsampling record no ordering, so they take the other layers'."""
    layers = list(model.walk())
    known = {layer.config["data_format"] for layer in layers if "data_format" in layer.config}
    for layer in layers:
        if re.fullmatch("(ZeroPadding|Cropping|UpSampling)[23]D", layer.kind):
            if len(known) == 1:
                layer.config.setdefault("data_format", *known)
            elif "data_format" not in layer.config:
                layer.problem = "it records no dim_ordering, and the other layers do not tell"


def modern_padding(padding: Any, rank: int) -> Any:
    if isinstance(padding, dict):
        sides = ("top", "bottom", "left", "right")[-2 * rank :]
        padding = [padding.get(f"{side}_pad", 0) for side in sides]
    four_sides = isinstance(padding, list) and len(padding) == 4
    return [padding[:2], padding[2:]] if rank == 2 and four_sides else padding


def expect_per_gate(model: ModelSpec, stored: StoredWeights, writer: Writer) -> None:
    """For weights from another Keras than the architecture's, which cannot tell their layout."""
    names = [array.name for group in stored.groups.values() for array in group]
    for layer in model.walk():
        if layer.kind in _GATED:
            layer.config.pop("per_gate", None)
            gate = "_U_z" if layer.kind == "GRU" else "_U_i"
            if writer.family == "keras1" and any(gate in name for name in names):
                layer.config["per_gate"] = True


def modernise_weights(layer: LayerSpec) -> None:
    weights, config = layer.weights, layer.config
    if layer.kind.startswith(("Conv", "SeparableConv")):
        for name in [name for name in weights if "kernel" in name]:
            weights[name] = _kernel(weights[name], layer)
    if config.pop("per_gate", False):
        cell = "GRU" if layer.kind == "GRU" else "LSTM"
        layer.weights = {}
        for role in ("kernel", "recurrent_kernel", "bias"):
            blocks = [array for name, array in weights.items() if name.partition(":")[0] == role]
            layer.weights[role] = reorder(np.concatenate(blocks, axis=-1), cell, "keras1", "fused")
        order = ", reordered from i, c, f, o" if cell == "LSTM" else ""
        layer.notes.append(f"{len(weights)} per-gate arrays fused{order}")


def _kernel(kernel: np.ndarray, layer: LayerSpec) -> np.ndarray:
    """To (*size, channels, filters)."""
    config = layer.config
    if layer.kind == "Conv1D":
        (length,), filters = np.ravel(config["kernel_size"]), config["filters"]
        if kernel.shape[:2] == (length, 1) and kernel.shape[3] == filters:
            return kernel[:, 0]
        return kernel[..., 0].T  # Keras 1.0 stores (filters, channels, length, 1)
    if config.get("data_format") == "channels_first":
        kernel = np.moveaxis(kernel, (0, 1), (-1, -2))
    return kernel.swapaxes(-1, -2) if layer.kind == "Conv2DTranspose" else kernel
