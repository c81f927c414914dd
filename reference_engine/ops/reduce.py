"""Ops that combine the positions of an axis."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from reference_engine.errors import ConfigError, ShapeError
from reference_engine.layout import has_short_rows
from reference_engine.ops.base import Op
from reference_engine.shapes import Array, Kind, Shape, TensorType


@dataclass(frozen=True, eq=False)
class Reduce(Op):
    function: Literal["sum", "mean", "max", "min", "prod", "any", "all", "argmax", "argmin"]
    axes: tuple[int, ...]
    keepdims: bool = False

    def check(self) -> None:
        if not self.axes or (self.function.startswith("arg") and len(self.axes) > 1):
            raise ConfigError(f"{self.function} cannot reduce the axes {self.axes}")

    def infer(self, x: TensorType) -> list[TensorType]:
        if 0 in x.dims(self.axes):
            raise ShapeError(f"shape {x.shape} leaves nothing to reduce")
        whole = x.kind == "int" and self.function != "mean"
        kind: Kind = "bool" if self.function in ("any", "all") else "int" if whole else "float"
        sizes = [1 if axis in self.axes else dim for axis, dim in enumerate(x.expect(kind))]
        kept = [dim for axis, dim in enumerate(sizes) if self.keepdims or axis not in self.axes]
        return [TensorType(tuple(kept), "int" if self.function.startswith("arg") else kind)]

    def mixes(self, x: TensorType) -> Shape:
        return x.dims(self.axes)

    def run(self, x: Array) -> tuple[Array]:
        axis = self.axes[0] if len(self.axes) == 1 else self.axes
        if axis == x.ndim - 1 and has_short_rows(x):
            y = getattr(np.moveaxis(x, -1, 0).copy(), self.function)(axis=0)
            return (y[..., None] if self.keepdims else y,)
        return (getattr(x, self.function)(axis=axis, keepdims=self.keepdims),)


@dataclass(frozen=True, eq=False)
class Cumsum(Op):
    axis: int

    def infer(self, x: TensorType) -> list[TensorType]:
        x.dims([self.axis])
        return [TensorType(x.expect("int" if x.kind == "int" else "float"), x.kind)]

    def mixes(self, x: TensorType) -> Shape:
        return x.dims([self.axis])

    def run(self, x: Array) -> tuple[Array]:
        return (np.cumsum(x, self.axis),)
