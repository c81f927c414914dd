"""Static types of the values in a graph.

A dimension is a number, or `Free`: a formula in sizes that only the data will tell. Following
those formulas through a graph shows which axis is the batch and which is time, and therefore
whether the graph can be run in batches or streamed.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from reference_engine.errors import FreeSizeError, ShapeError, TooLargeError
from reference_engine.utils.arrays import Array

Kind: TypeAlias = Literal["bool", "int", "float", "string"]
KINDS: tuple[Kind, ...] = ("bool", "int", "float")  # the kinds of number, in order of promotion
MAX_RANK = 32
MAX_VALUE_ELEMENTS = 1 << 32  # in one sample of any value


@dataclass(frozen=True)
class Free:
    """The size `(name + offset) // stride`, which depends on the input sizes in `sources`."""

    name: str
    sources: frozenset[str]
    offset: int = 0
    stride: int = 1
    factors: tuple["Dim", ...] = ()  # where `name` is a product, its factors in memory order

    def __repr__(self) -> str:
        text = f"({self.name}{self.offset:+})" if self.offset else self.name
        return text if self.stride == 1 else f"{text}//{self.stride}"

    def __add__(self, other: "Dim") -> "Free":
        if isinstance(other, Free):
            return derived(f"({self}+{other})", self, other)
        return (
            replace(self, offset=self.offset + other * self.stride, factors=()) if other else self
        )

    __radd__ = __add__

    def __sub__(self, other: int) -> "Free":
        return self + -other

    def __floordiv__(self, other: int) -> "Free":
        return self if other == 1 else replace(self, stride=self.stride * other, factors=())


Dim: TypeAlias = int | Free
Shape: TypeAlias = tuple[Dim, ...]


def free(name: str) -> Free:
    """A size of its own, which only the data will tell."""
    return Free(name, frozenset([name]))


BATCH = free("batch")
STEPS = free("steps")
ANY = free("?")  # unlike the named sizes, it may stand where a number is needed


def steps_of(index: int) -> Free:
    """The free length of a model's input number `index`."""
    return free(f"{STEPS.name}_{index}") if index else STEPS


def derived(formula: str, *dims: Dim) -> Free:
    """A size that depends on `dims` in a way that no later step needs to understand."""
    sources = frozenset().union(*(dim.sources for dim in dims if isinstance(dim, Free)))
    # Formulas nest, so without a cap their text could double with every layer.
    return Free(formula if len(formula) < 200 else f"#{hash(formula):x}", sources)


def is_unknown(dim: Dim) -> bool:
    """Whether the size depends on one that has no name, so that nothing can be said of it."""
    return isinstance(dim, Free) and ANY.name in dim.sources


def varies_with(dim: Dim, source: Free) -> bool:
    """Whether the size depends on `source`, such as `BATCH` or `STEPS`."""
    return isinstance(dim, Free) and source.name in dim.sources


def factors(dims: Iterable[Dim]) -> list[Dim]:
    """The factors of a product in memory order, with neighbouring numbers multiplied out."""
    found: list[Dim] = []
    for dim in dims:
        for factor in dim.factors if isinstance(dim, Free) and dim.factors else (dim,):
            if isinstance(factor, int) and found and isinstance(last := found[-1], int):
                found[-1] = last * factor
            elif factor != 1:
                found.append(factor)
    return found


def product(dims: Iterable[Dim]) -> Dim:
    """The product of sizes: a number if all are numbers."""
    found = factors(dims)
    if len(found) < 2:
        return found[0] if found else 1
    formula = derived(f"({'*'.join(map(str, found))})", *found)
    return replace(formula, factors=tuple(found) if len(found) <= 16 else ())


def same(a: Dim, b: Dim, what: str = "sizes") -> Dim:
    """The size that `a` and `b` must share. Two free sizes are compared when data arrives."""
    if a == b or is_unknown(b):
        return a
    if is_unknown(a):
        return b
    if isinstance(a, Free) and isinstance(b, Free):
        return a
    raise ShapeError(f"{what} {a} and {b} differ")


def fixed(dim: Dim, what: str) -> int:
    """The size as a number, or FreeSizeError, which calls it `what`."""
    if isinstance(dim, Free):
        raise FreeSizeError(f"{what} must have a fixed size, but it is {dim}", dim == BATCH)
    return dim


def check_size(shape: Sequence[Dim], samples: int = 1) -> None:
    """Raise TooLargeError for a shape that is past the limits, for this many samples."""
    if len(shape) > MAX_RANK:
        raise TooLargeError(f"a value has {len(shape):,} axes, and the limit is {MAX_RANK}")
    if math.prod(d for d in shape if isinstance(d, int)) > MAX_VALUE_ELEMENTS * samples:
        raise TooLargeError(
            f"a value of shape {tuple(shape)} is too large: the limit is "
            f"{MAX_VALUE_ELEMENTS:,} elements a sample"
        )


def broadcast(*shapes: Shape) -> Shape:
    """The shape that NumPy's broadcasting gives, or ShapeError."""
    rank = max(map(len, shapes))
    result: list[Dim] = [1] * rank
    for shape in shapes:
        for axis, dim in enumerate(shape, rank - len(shape)):
            if result[axis] == 1:
                result[axis] = dim
            elif dim != 1:
                result[axis] = same(result[axis], dim, f"in {' and '.join(map(str, shapes))},")
    return tuple(result)


def with_dim(shape: Shape, axis: int, dim: Dim) -> Shape:
    """The shape with another size along `axis`."""
    return (*shape[:axis], dim, *shape[axis + 1 :])


class TensorType(NamedTuple):
    """What is known of a value before any data arrives."""

    shape: Shape
    kind: Kind = "float"

    @property
    def rank(self) -> int:
        return len(self.shape)

    def expect(self, kind: Kind, rank: int | None = None) -> Shape:
        """The shape, once the kind and the rank are confirmed."""
        if self.kind != kind:
            raise ShapeError(f"needs {kind} values, but got {self.kind}")
        if rank is not None and rank != self.rank:
            raise ShapeError(f"needs a {rank}-D input, but got shape {self.shape}")
        return self.shape

    def expect_numbers(self) -> Shape:
        if self.kind == "string":
            raise ShapeError("needs numbers, but got strings")
        return self.shape

    def dims(self, axes: Sequence[int]) -> Shape:
        """The sizes of `axes`, which must be distinct and exist."""
        if len(set(axes)) != len(axes) or not all(0 <= axis < self.rank for axis in axes):
            raise ShapeError(f"axes {tuple(axes)} do not fit shape {self.shape}")
        return tuple(self.shape[axis] for axis in axes)


def kind_of(array: Array) -> Kind:
    """The kind of an array's elements."""
    kinds: dict[str, Kind] = {"b": "bool", "i": "int", "u": "int", "O": "string", "U": "string"}
    return kinds.get(array.dtype.kind, "float")


def dtype_of(kind: Kind, precision: str) -> np.dtype[Any]:
    """Strings are Python objects, since NumPy's own are all as wide as the longest."""
    return np.dtype({"bool": "bool", "int": "int64", "string": "object"}.get(kind, precision))
