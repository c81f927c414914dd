"""Image resampling, one axis at a time, with TensorFlow's conventions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from reference_engine.ops.shape import AlongAxis
from reference_engine.shapes import Array, Dim, TensorType, product


def _cubic(a: float) -> Callable[[Array], Array]:
    return lambda d: np.where(
        d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, (d < 2) * a * (((d - 5) * d + 8) * d - 4)
    )


def _mitchell(d: Array) -> Array:
    outer = ((-7 / 18 * d + 2) * d - 10 / 3) * d + 16 / 9
    return np.where(d < 1, (7 / 6 * d - 2) * d * d + 8 / 9, (d < 2) * outer)


# A sample's weight by its distance from the point that is wanted.
_KERNELS: dict[str, Callable[[Array], Array]] = {
    "bilinear": lambda d: np.maximum(1 - d, 0),
    "bicubic": _cubic(-0.5),
    "lanczos3": lambda d: (d <= 3) * np.sinc(d) * np.sinc(d / 3),
    "lanczos5": lambda d: (d <= 5) * np.sinc(d) * np.sinc(d / 5),
    "gaussian": lambda d: (d < 1.5) * np.exp(-2 * d * d),
    "mitchellcubic": _mitchell,
}


@dataclass(frozen=True, eq=False, kw_only=True)
class Resize(AlongAxis):
    """Resample an axis to `size` or, if `relative`, to `size` times its length.

    Samples sit at pixel centres; without `half_pixel` they sit at corners, as in TensorFlow 1.
    """

    size: int
    relative: bool = False
    method: Literal[
        "nearest",
        "area",
        "bilinear",
        "bicubic",
        "lanczos3",
        "lanczos5",
        "gaussian",
        "mitchellcubic",
    ] = "bilinear"
    antialias: bool = False
    half_pixel: bool = True

    def check(self) -> None:
        self._positive("size")

    def resized(self, size: Dim) -> Dim:
        return product((size, self.size)) if self.relative else self.size

    def infer(self, x: TensorType) -> list[TensorType]:
        x.expect("float")
        return super().infer(x)

    def matrix(self, length: int) -> Array:
        """The (length, new length) weights of the linear map that this op is."""
        count = length * self.size if self.relative else self.size
        samples, shift = np.arange(length)[:, None], 0.5 * self.half_pixel
        # In float32, because TensorFlow's rounding decides which sample is nearest.
        scale = np.float32(length) / np.float32(count)
        centres = (np.arange(count, dtype=np.float32) + shift) * scale
        if self.method == "nearest":
            weights = samples == np.minimum(np.floor(centres), length - 1)
        elif self.method == "area":
            edges = np.arange(count + 1) * (length / count)
            covered = np.minimum(samples + 1, edges[1:]) - np.maximum(samples, edges[:-1])
            weights = np.maximum(covered, 0)
        else:
            points = centres - shift
            if self.method == "bicubic" and not self.antialias:
                points = np.rint(points * 1024) / 1024  # TensorFlow reads this kernel from a table
            width = max(scale, 1) if self.antialias else 1
            weights = _KERNELS[self.method](np.abs(samples - points) / width)
        return (weights / weights.sum(axis=0)).astype(self.dtype)

    def run(self, x: Array) -> tuple[Array]:
        resized = np.tensordot(x, self.matrix(x.shape[self.axis]), (self.axis, 0))
        return (np.moveaxis(resized, -1, self.axis),)
