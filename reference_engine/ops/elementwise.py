"""Ops that treat each element by itself, with NumPy's broadcasting.

Operands must be of one kind; a graph spells out every promotion as a `Cast`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from reference_engine.activations import Activation, erf
from reference_engine.errors import ConfigError, ShapeError
from reference_engine.ops.base import Op
from reference_engine.shapes import Array, Kind, Shape, TensorType, broadcast, dtype_of


def _named(names: str) -> dict[str, Callable[..., Array]]:
    return {name: getattr(np, name) for name in names.split()}


# Functions go by their NumPy names, and are grouped by the kinds that they take.
ON_FLOATS = {"erf": erf} | _named(
    "sqrt exp expm1 log log1p sin cos tan arcsin arccos arctan sinh cosh arcsinh arccosh arctanh "
    "floor ceil rint isnan isinf divide power"
)
ON_NUMBERS = _named(
    "negative absolute sign add subtract multiply floor_divide remainder maximum minimum "
    "equal not_equal less less_equal greater greater_equal"
)
ON_BOOLS = _named("logical_not logical_and logical_or logical_xor")
FUNCTIONS = ON_FLOATS | ON_NUMBERS | ON_BOOLS
PREDICATES = {*"isnan isinf equal not_equal less less_equal greater greater_equal".split()}


@dataclass(frozen=True, eq=False)
class Math(Op):
    """One of `FUNCTIONS`, of one or two inputs."""

    function: str

    def check(self) -> None:
        if self.function not in FUNCTIONS:
            raise ConfigError(f"unknown function {self.function!r}")

    def infer(self, *operands: TensorType) -> list[TensorType]:
        if len(operands) != getattr(FUNCTIONS[self.function], "nin", 1):
            raise ShapeError(f"{self.function} cannot take {len(operands)} inputs")
        whole = self.function in ON_NUMBERS and operands[0].kind == "int"
        kind: Kind = "bool" if self.function in ON_BOOLS else "int" if whole else "float"
        shape = broadcast(*(operand.expect(kind) for operand in operands))
        return [TensorType(shape, "bool" if self.function in PREDICATES else kind)]

    def run(self, *operands: Array) -> tuple[Array]:
        if self.function == "power" and operands[1].shape == () and operands[1] == 3:
            # As in a spelled-out GELU. `power` is a hundred times slower on negative bases.
            return (np.square(operands[0]) * operands[0],)
        return (FUNCTIONS[self.function](*operands),)


@dataclass(frozen=True, eq=False)
class Activate(Op):
    activation: Activation

    def infer(self, x: TensorType) -> list[TensorType]:
        if not self.activation.elementwise:
            x.dims([x.rank - 1])
        return [TensorType(x.expect("float"))]

    def mixes(self, x: TensorType) -> Shape:
        return () if self.activation.elementwise else x.shape[-1:]

    def run(self, x: Array) -> tuple[Array]:
        return (self.activation.function(x),)


@dataclass(frozen=True, eq=False)
class PReLU(Op):
    """A leaky ReLU whose slopes `alpha`, of `shape`, broadcast against the input."""

    shape: tuple[int, ...]

    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        return {"alpha": self.shape}

    def infer(self, x: TensorType) -> list[TensorType]:
        return [TensorType(broadcast(x.expect("float"), self.shape))]

    def run(self, x: Array) -> tuple[Array]:
        return (np.maximum(x, 0) + self.weights["alpha"] * np.minimum(x, 0),)


@dataclass(frozen=True, eq=False)
class Where(Op):
    def infer(self, condition: TensorType, a: TensorType, b: TensorType) -> list[TensorType]:
        return [TensorType(broadcast(condition.expect("bool"), a.shape, b.expect(a.kind)), a.kind)]

    def run(self, condition: Array, a: Array, b: Array) -> tuple[Array]:
        return (np.where(condition, a, b),)


@dataclass(frozen=True, eq=False)
class Cast(Op):
    """Floats become integers by truncation."""

    to: Kind

    def infer(self, x: TensorType) -> list[TensorType]:
        return [TensorType(x.shape, self.to)]

    def run(self, x: Array) -> tuple[Array]:
        return (x.astype(dtype_of(self.to, self.dtype)),)


@dataclass(frozen=True, eq=False)
class Constant(Op):
    shape: tuple[int, ...]
    of: Kind = "float"

    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        return {"value": self.shape}

    def weight_dtype(self) -> np.dtype[Any]:
        return dtype_of(self.of, self.dtype)

    @property
    def param_count(self) -> int:
        return super().param_count if self.of == "float" and self.shape else 0

    def infer(self) -> list[TensorType]:
        return [TensorType(self.shape, self.of)]

    def run(self) -> tuple[Array]:
        return (self.weights["value"],)
