"""Preprocessing layers for images."""

from typing import Any

import numpy as np

from kerasbridge.reader.lowering.backends import backend_for, bicubic, resizing_backend
from kerasbridge.reader.lowering.layer import Blocker, CalledLayer
from kerasbridge.reader.lowering.preprocessing import one_hot
from kerasbridge.reader.lowering.registry import lowers
from kerasbridge.reader.lowering.windows import channels_last
from reference_engine.ops.resize import Resize
from reference_engine.tracing import Tensor, apply
from reference_engine.tracing.tables import counting, require_table

_RANDOM = """Brightness ColorDegeneration ColorJitter Contrast ElasticTransform Erasing Flip
GaussianBlur Grayscale Height Hue Invert Perspective Posterization Rotation Saturation Sharpness
Shear Translation Width Zoom"""
_TRAINING_ONLY = "AugMix CutMix Equalization MixUp Mosaic RandAugment Solarization"


@lowers(" ".join([*(f"Random{name}" for name in _RANDOM.split()), _TRAINING_ONLY]))
def augmentation(layer: CalledLayer) -> Tensor:
    layer.ignore_all()
    layer.require_deterministic()
    return layer.x.with_mask(None)


def resize(
    x: Any,
    size: Any,
    method: Any = "bilinear",
    antialias: bool = False,
    half_pixel: bool = True,
    backend: str = "tensorflow",
) -> Any:
    x = x.astype(float)
    for axis, length in zip((x.ndim - 3, x.ndim - 2), map(int, size), strict=True):
        if backend == "tensorflow":
            op = Resize(
                axis, size=length, method=method, antialias=bool(antialias), half_pixel=half_pixel
            )
            x = apply(op, x)
        else:
            x = bicubic(x, axis, length, backend)
    return x


def _target(layer: CalledLayer) -> tuple[int, int]:
    layer.ignore("bounding_box_format")
    return layer.get("height"), layer.get("width")


def _with_aspect(x: Any, size: tuple[int, int]) -> list[tuple[int, int]]:
    """For height and width: the present size, and the size that gives the aspect of `size`."""
    height, width = map(int, x.shape[-3:-1])
    return [(height, width * size[0] // size[1]), (width, height * size[1] // size[0])]


def _crop_centre(x: Any, sizes: list[tuple[int, int]]) -> Any:
    kept = [(have, max(min(have, want), 1)) for have, want in sizes]
    return x[..., *(slice((have - n) // 2, (have - n) // 2 + n) for have, n in kept), :]


def _pad_to_aspect(layer: CalledLayer, x: Any, size: tuple[int, int], fill: float) -> Any:
    def padded(x: Any, rows: tuple[int, int], columns: tuple[int, int], value: float) -> Any:
        return np.pad(x, [(0, 0)] * (x.ndim - 3) + [rows, columns, (0, 0)], constant_values=value)

    sizes, mode = _with_aspect(x, size), layer.rules.torch_aspect_padding
    top, left = (max(want - have, 0) // 2 for have, want in sizes)
    differs = mode == "oversized" or (mode == "ones on the left" and left > 0 and fill != 1)
    if not differs or backend_for(layer, "the image is padded otherwise", "torch") != "torch":
        return padded(x, (top, top), (left, left), fill)
    if mode == "oversized":  # the margins add up to the whole size that is wanted
        height, width = map(max, sizes)
        return padded(x, (top, height - top), (left, width - left), fill)
    return padded(padded(x, (top, top), (0, left), fill), (0, 0), (left, 0), 1.0)


@lowers("Resizing")
@channels_last
def resizing(layer: CalledLayer, x: Any) -> Any:
    size, fill = _target(layer), layer.get("fill_value", 0.0)
    layer.ignore("fill_mode")
    crop, pad = layer.get("crop_to_aspect_ratio", False), layer.get("pad_to_aspect_ratio", False)
    if crop:
        x = _crop_centre(x, _with_aspect(x, size))
    elif pad:
        x = _pad_to_aspect(layer, x, size, fill)
    method, antialias = layer.get("interpolation"), layer.get("antialias", False)
    return resize(x, size, method, antialias, backend=resizing_backend(layer, method, antialias))


@lowers("CenterCrop")
@channels_last
def center_crop(layer: CalledLayer, x: Any) -> Any:
    size = _target(layer)
    sizes = list(zip(map(int, x.shape[-3:-1]), size, strict=True))
    if all(have >= want for have, want in sizes):
        return _crop_centre(x, sizes)
    return resize(_crop_centre(x, _with_aspect(x, size)), size)


@lowers("RandomCrop")
@channels_last
def random_crop(layer: CalledLayer, x: Any) -> Any:
    layer.require_deterministic()
    size = _target(layer)
    match layer.rules.random_crop:
        case "random":
            raise Blocker("Keras 3.6 and 3.7 crop at random even at inference")
        case "crop first":
            return resize(_crop_centre(x, _with_aspect(x, size)), size)
        case "resize first":
            height, width = map(int, x.shape[-3:-1])
            covering = (
                max(size[0], size[1] * height // width),
                max(size[1], size[0] * width // height),
            )
            return _crop_centre(resize(x, covering), list(zip(covering, size, strict=True)))
    return x


@lowers("AutoContrast")
def auto_contrast(layer: CalledLayer) -> Any:
    layer.ignore("data_format bounding_box_format")  # Keras uses the same axes in either layout
    x, (bottom, top) = layer.x, layer.get("value_range")
    low, high = x.min((1, 2), keepdims=True), x.max((1, 2), keepdims=True)
    return np.where(high == low, x, (x - low) / (high - low) * (top - bottom) + bottom)


@lowers("ContrastLimitedAdaptiveHistogramEqualization")
@channels_last
def equalise_tiles(layer: CalledLayer, x: Any) -> Any:
    """Each pixel goes through the cumulative histograms of the tiles around it."""
    layer.ignore("bounding_box_format")
    (bottom, top), (rows, columns) = layer.get("value_range"), layer.get("tile_grid_size")
    height, width, channels = map(int, x.shape[1:])
    tall, wide = -(-height // rows), -(-width // columns)
    levels = np.clip(
        (x - bottom) / (top - bottom) * 255 if (bottom, top) != (0, 255) else x, 0, 255
    )
    margins = [(0, 0), (0, tall * rows - height), (0, wide * columns - width), (0, 0)]
    hot = one_hot(np.pad(levels, margins, "symmetric"), 256)
    counts = hot.reshape(x.shape[0], rows, tall, columns, wide, channels, 256).sum((2, 4))
    if limit := layer.get("clip_limit") * tall * wide / 256:
        clipped = np.minimum(counts, limit)
        counts = clipped + (counts - clipped).sum(-1, keepdims=True) / 256
    below = np.cumsum(counts, -1)
    room = tall * wide - below[..., :1]
    curves = np.clip((below - below[..., :1]) * 255 / np.where(room == 0, 1, room), 0, 255)
    blended = np.einsum("brcdl,ry,cx->byxdl", curves, _blend(rows, tall), _blend(columns, wide))
    return (blended * hot).sum(-1)[:, :height, :width] / 255 * (top - bottom) + bottom


def _blend(tiles: int, size: int) -> np.ndarray:
    """(tiles, pixels): each tile's share in each pixel, falling off linearly from its centre."""
    require_table(tiles, tiles, size)
    places = np.clip(counting(tiles * size) / size - 0.5, 0, tiles - 1)
    return np.maximum(1 - np.abs(places - counting(tiles)[:, None]), 0)
