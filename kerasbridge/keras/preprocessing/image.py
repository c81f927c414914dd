"""Image files to arrays and back, through Pillow."""

import io
import os
from typing import TYPE_CHECKING, Any

import numpy as np

from kerasbridge.errors import require
from kerasbridge.keras import config
from kerasbridge.keras.unsupported import fallback
from kerasbridge.keras.versions import is_before

if TYPE_CHECKING:
    from PIL.Image import Image

_MODES = {"rgb": "RGB", "rgba": "RGBA", "grayscale": "L"}
_INTERPOLATIONS = ("nearest", "bilinear", "bicubic", "hamming", "box", "lanczos")


def load_img(path: Any, *settings: Any, **named: Any) -> "Image":
    """Keras 3 has no `grayscale`, and Keras before 2.2.1 no `color_mode`."""
    if settings and not isinstance(settings[0], str):
        named["grayscale"], settings = settings[0], settings[1:]
        if settings and not isinstance(settings[0], str):
            settings = ("rgb", *settings)
    return _load(path, *settings, **named)


def _load(
    path: Any,
    color_mode: str = "rgb",
    target_size: tuple[int, ...] | None = None,
    interpolation: str | None = None,
    keep_aspect_ratio: bool = False,
    *,
    grayscale: bool = False,
) -> "Image":
    pillow = require("PIL.Image", "images")
    mode = "L" if grayscale else _MODES.get(color_mode)
    if mode is None:
        raise ValueError(f"color_mode is one of {', '.join(_MODES)}, and not {color_mode!r}")
    if isinstance(path, str | bytes | os.PathLike):
        with open(path, "rb") as file:
            path = io.BytesIO(file.read())
    image = pillow.open(path)
    is_deep_grey = mode == "L" and image.mode in ("I;16", "I")
    if image.mode != mode and (not is_deep_grey or is_before("load_img's depth", (2, 2, 3))):
        image = image.convert(mode)
    if target_size is None or image.size == (size := (target_size[1], target_size[0])):
        return image
    if interpolation is None:
        is_smooth = is_before("load_img's interpolation", (2, 1), since=(2, 0, 9))
        interpolation = "bilinear" if is_smooth else "nearest"
    if interpolation not in _INTERPOLATIONS:
        raise ValueError(f"interpolation is one of {', '.join(_INTERPOLATIONS)}")
    box = _centre(image.size, size) if keep_aspect_ratio else None
    return image.resize(size, pillow.Resampling[interpolation.upper()], box)


def _centre(size: tuple[int, int], target: tuple[int, int]) -> tuple[int, int, int, int]:
    """The largest box in the middle that has the proportions of `target`."""
    width = min(size[0], size[1] * target[0] // target[1])
    height = min(size[1], size[0] * target[1] // target[0])
    left, top = (size[0] - width) // 2, (size[1] - height) // 2
    return left, top, left + width, top + height


def img_to_array(
    img: Any, data_format: str | None = None, dtype: Any = None, *, dim_ordering: str | None = None
) -> np.ndarray:
    pixels = np.asarray(img, dtype or config.floatx())
    if pixels.ndim not in (2, 3):
        raise ValueError(f"an image cannot have the shape {pixels.shape}")
    pixels = np.atleast_3d(pixels)
    return pixels.transpose(2, 0, 1) if is_channels_first(data_format or dim_ordering) else pixels


def array_to_img(
    x: Any,
    data_format: str | None = None,
    scale: bool = True,
    dtype: Any = None,
    *,
    dim_ordering: str | None = None,
) -> "Image":
    pillow = require("PIL.Image", "images")
    pixels = np.asarray(x, dtype or config.floatx())
    if pixels.ndim == 3 and is_channels_first(data_format or dim_ordering):
        pixels = pixels.transpose(1, 2, 0)
    if pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4):
        raise ValueError(f"an image cannot have the shape {np.shape(x)}")
    if scale:
        darkest = pixels.min()
        if darkest <= 0 or not is_before("array_to_img's scale", (2, 2, 3)):
            pixels = pixels - darkest
        pixels = pixels / (pixels.max() or 1) * 255
    if pixels.shape[2] > 1:
        return pillow.fromarray(pixels.astype("uint8"))
    is_deep = pixels.max() > 255 and not is_before("array_to_img's depth", (2, 2, 3))
    return pillow.fromarray(pixels[..., 0].astype("int32" if is_deep else "uint8"))


def save_img(
    path: Any,
    x: Any,
    data_format: str | None = None,
    file_format: str | None = None,
    scale: bool = True,
    **options: Any,
) -> None:
    image = array_to_img(x, data_format, scale)
    if (file_format or str(path).rpartition(".")[2]).lower() in ("jpg", "jpeg"):
        file_format = "jpeg"
        image = image.convert("RGB") if image.mode == "RGBA" else image
    image.save(path, file_format, **options)


def is_channels_first(data_format: str | None) -> bool:
    if data_format in (None, "default"):
        data_format = config.image_data_format()
    if data_format not in ("channels_first", "channels_last", "th", "tf"):
        raise ValueError(f"data_format is channels_first or channels_last, and not {data_format!r}")
    return data_format in ("channels_first", "th")


__getattr__ = fallback(__name__)
