"""Layers that only move elements."""

from typing import Any

import numpy as np

from kerasbridge.reader.lowering.backends import bicubic, resizing_backend
from kerasbridge.reader.lowering.layer import CalledLayer
from kerasbridge.reader.lowering.registry import lowers
from kerasbridge.reader.lowering.windows import channels_first, channels_last, rank_of
from reference_engine.ops.resize import Resize
from reference_engine.tracing import Tensor, apply
from reference_engine.tracing.movement import cut


@lowers("Flatten")
def flatten(layer: CalledLayer) -> Tensor:
    x: Any = layer.input
    if channels_first(layer) and x.ndim > 2:
        x = np.moveaxis(x, 1, -1)
    return x.reshape(x.shape[0], -1)


@lowers("Reshape")
def reshape(layer: CalledLayer) -> Tensor:
    return layer.input.reshape([layer.input.shape[0], *layer.get("target_shape")])


@lowers("Permute")
def permute(layer: CalledLayer) -> Tensor:
    return layer.input.transpose([0, *layer.get("dims")])


@lowers("RepeatVector")
def repeat_vector(layer: CalledLayer) -> Tensor:
    return layer.input[:, None].repeat(layer.get("n"), 1)


def _sides(layer: CalledLayer, key: str) -> list[tuple[int, int]]:
    """The amounts before and after each spatial axis."""
    rank, given = rank_of(layer), layer.get(key)
    axes = [given] * rank if rank == 1 or isinstance(given, int) else given
    return [(n, n) if isinstance(n, int) else (n[0], n[-1]) for n in axes]


@lowers("ZeroPadding#D")
@channels_last
def zero_padding(layer: CalledLayer, x: Any) -> Any:
    return np.pad(x, [(0, 0), *_sides(layer, "padding"), (0, 0)])


@lowers("Cropping#D")
@channels_last
def cropping(layer: CalledLayer, x: Tensor) -> Tensor:
    for axis, (before, after) in enumerate(_sides(layer, "cropping"), 1):
        x = cut(x, axis, before, -after or None)
    return x


@lowers("UpSampling#D")
@channels_last
def upsampling(layer: CalledLayer, x: Tensor) -> Tensor:
    method = layer.get("interpolation", "nearest")
    for axis, factor in enumerate(layer.sizes("size", rank_of(layer)), 1):
        if method == "nearest":
            x = x.repeat(factor, axis)
        elif (backend := resizing_backend(layer, method)) != "tensorflow":
            x = bicubic(x, axis, int(x.shape[axis]) * factor, backend)
        else:
            centred = layer.rules.half_pixel_upsampling
            x = apply(
                Resize(axis, size=factor, relative=True, method=method, half_pixel=centred), x
            )
    return x
