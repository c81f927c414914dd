"""`tf.image`, and the other functions that rearrange images."""

from typing import Any

import numpy as np

from kerasbridge.reader.dialects.rules import Rules
from kerasbridge.reader.lowering.images import resize
from kerasbridge.reader.lowering.layer import Blocker
from kerasbridge.reader.lowering.operators import sliding
from kerasbridge.reader.lowering.operators.common import (
    Function,
    cast,
    means_tensorflow_1,
    on_arrays,
    sizes,
)
from reference_engine.ir.tensor import kind_of_value

_NUMBERED_METHODS = ("bilinear", "nearest", "bicubic", "area")


def _resized(x: Any, size: Any, method: str, keep_aspect: bool, **options: Any) -> Any:
    size = sizes(size)
    if keep_aspect:
        have = np.array([int(n) for n in x.shape[-3:-1]], np.float32)
        size = np.rint(have * (np.array([int(n) for n in size], np.float32) / have).min())
    y = resize(x, size, method, **options)
    return y.astype(x.dtype) if method == "nearest" else y


def _resize_kernel(method: str) -> Function:
    def call(
        x: Any, size: Any, align_corners: bool = False, half_pixel_centers: bool = False
    ) -> Any:
        if align_corners:
            raise Blocker("it resizes with align_corners, which is not supported")
        return _resized(x, size, method, False, half_pixel=half_pixel_centers)

    return call


def _resize_images(x: Any, size: Any, method: Any = "bilinear", align_corners: bool = False) -> Any:
    method = method if isinstance(method, str) else _NUMBERED_METHODS[method]
    if method not in ("bilinear", "nearest"):
        raise Blocker(f"it resizes by TensorFlow 1's {method} method, which is not supported")
    return _resize_kernel(method)(x, size, align_corners)


def _resize(
    x: Any,
    size: Any,
    method: Any = "bilinear",
    preserve_aspect_ratio: bool = False,
    antialias: bool = False,
    *,
    rules: Rules,
) -> Any:
    if not antialias and means_tensorflow_1("image.resize", x, rules):
        return _resize_images(x, size, method, preserve_aspect_ratio)
    return _resized(x, size, method, preserve_aspect_ratio, antialias=antialias)


def _convert_dtype(x: Any, dtype: Any, saturate: bool = False) -> Any:
    """Floats lie between 0 and 1, and integers fill the range of their type."""
    target, is_float = cast(np.zeros(()), dtype).dtype, kind_of_value(x) == "float"
    if target.kind == "f":
        if is_float:
            return cast(x, dtype)
        top = np.iinfo(on_arrays("converting an image of integers", x).dtype).max
        return x.astype(target) * target.type(1 / top)
    if not is_float:
        if on_arrays("converting an image of integers", x).dtype != target:
            raise Blocker("it converts an image between two types of integer")
        return x
    limits = np.iinfo(target)
    y = x * (limits.max + 0.5)
    return cast(np.clip(y, limits.min, limits.max) if saturate else y, dtype)


def _grayscale(x: Any) -> Any:
    weights = np.array([[0.2989], [0.5870], [0.1140]])
    if kind_of_value(x) == "float":
        return x @ weights
    return _convert_dtype(_convert_dtype(x, "float32") @ weights.astype(np.float32), x.dtype)


def _standardize(x: Any) -> Any:
    image, x = (-3, -2, -1), x.astype(float)
    least = 1 / np.sqrt(x.shape[-3] * x.shape[-2] * x.shape[-1])
    return (x - x.mean(image, keepdims=True)) / np.maximum(x.std(image, keepdims=True), least)


def _depth_to_space(x: Any, block_size: int, data_format: str = "NHWC") -> Any:
    batch, height, width, _ = {"NHWC": x.shape}[data_format]
    blocks = x.reshape(batch, height, width, block_size, -1).swapaxes(2, 3)
    return blocks.reshape(
        batch, height * block_size, width * block_size, x.shape[3] // block_size**2
    )


def _space_to_depth(x: Any, block_size: int, data_format: str = "NHWC") -> Any:
    batch, height, width, depth = {"NHWC": x.shape}[data_format]
    rows, columns = int(height) // block_size, int(width) // block_size
    blocks = x.reshape(batch, rows, block_size, columns, block_size * depth).swapaxes(2, 3)
    return blocks.reshape(batch, rows, columns, -1)


IMAGES: dict[str, Function] = {
    "image.resize": _resize,
    "image.resize_images": _resize_images,
    "compat.v1.image.resize": _resize_images,
    "image.resize_bilinear": _resize_kernel("bilinear"),
    "image.resize_nearest_neighbor": _resize_kernel("nearest"),
    "image.convert_image_dtype": _convert_dtype,
    "image.extract_patches": sliding.extract_patches,
    "image.flip_left_right": lambda x: np.flip(x, -2),
    "image.flip_up_down": lambda x: np.flip(x, -3),
    "image.grayscale_to_rgb": lambda x: np.repeat(x, 3, -1),
    "image.rgb_to_grayscale": _grayscale,
    "image.per_image_standardization": _standardize,
    "nn.depth_to_space": _depth_to_space,
    "nn.space_to_depth": _space_to_depth,
}
