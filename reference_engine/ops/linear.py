"""Products and look-ups."""

import math
import re
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from reference_engine.activations import LINEAR, Activation, softmax
from reference_engine.derivatives import Differentiable
from reference_engine.errors import ConfigError, InputError, ShapeError
from reference_engine.forks import cached_property
from reference_engine.ops.base import Grads, Layer, Op, Pullback, glorot_uniform
from reference_engine.shapes import Array, Dim, Shape, TensorType, broadcast, same


def affine(x: Array, kernel: Array, bias: Array) -> Array:
    """`x @ kernel + bias` as a single matrix product, whatever the rank of `x`."""
    y = x.reshape(-1, x.shape[-1]) @ kernel
    y += bias
    return y.reshape(*x.shape[:-1], kernel.shape[1])


@dataclass(frozen=True, eq=False)
class Dense(Layer):
    """`activation(x @ kernel + bias)` over the last axis."""

    input_dim: int
    units: int
    activation: Activation = LINEAR
    _: KW_ONLY
    use_bias: bool = True

    def check(self) -> None:
        self._positive("input_dim", "units")

    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        return {"kernel": (self.input_dim, self.units), "bias": (1, self.units)}

    def initial_weights(self, rng: "np.random.Generator") -> dict[str, Array]:
        kernel = glorot_uniform(rng, self.input_dim, self.units)
        return {"kernel": kernel, "bias": np.zeros((1, self.units))}

    def infer(self, x: TensorType) -> list[TensorType]:
        *leading, width = x.expect("float") or (0,)
        same(width, self.input_dim, "the input's and the kernel's widths")
        return [TensorType((*leading, self.units))]

    def mixes(self, x: TensorType) -> Shape:
        return x.shape[-1:]

    def run(self, x: Array) -> tuple[Array]:
        return (self.activation.function(affine(x, self.weights["kernel"], self.weights["bias"])),)

    def record(self, x: Array) -> tuple[tuple[Array], Pullback]:
        kernel, act = self.weights["kernel"], Differentiable(self.activation)
        rows = x.reshape(-1, self.input_dim)
        before = affine(rows, kernel, self.weights["bias"])
        y = self.activation.function(before)

        def pullback(grads: Any, to_input: bool) -> tuple[Grads, dict[str, Array]]:
            delta = grads[0].reshape(y.shape)
            delta = delta if self.activation == LINEAR else act.pull(before, y, delta)
            dx = (delta @ kernel.T).reshape(x.shape) if to_input else None
            return [dx], {"kernel": rows.T @ delta, "bias": delta.sum(0, keepdims=True)}

        return (y.reshape(*x.shape[:-1], self.units),), pullback


@dataclass(frozen=True, eq=False)
class Embedding(Layer):
    """One row of `embeddings` per token id. Float ids are truncated, as in Keras."""

    input_dim: int
    output_dim: int
    # Not a setting of the op: it tells Sequential to add the nodes that mask token 0.
    mask_zero: bool = field(default=False, repr=False, kw_only=True)

    def check(self) -> None:
        self._positive("input_dim", "output_dim")

    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        return {"embeddings": (self.input_dim, self.output_dim)}

    def initial_weights(self, rng: "np.random.Generator") -> dict[str, Array]:
        return {"embeddings": rng.uniform(-0.05, 0.05, (self.input_dim, self.output_dim))}

    def infer(self, ids: TensorType) -> list[TensorType]:
        return [TensorType((*ids.shape, self.output_dim))]

    def run(self, ids: Array) -> tuple[Array]:
        table = self.weights["embeddings"]
        # The arg forms are several times quicker than `min` and `max`, and also find NaN.
        for extreme in (ids.item(ids.argmax()), ids.item(ids.argmin())) if ids.size else ():
            if not -1 < extreme < self.input_dim:
                first = tuple(np.argwhere(~((ids > -1) & (ids < self.input_dim)))[0])
                raise InputError(
                    f"token id {ids[first]:.10g} is outside 0 to {self.input_dim - 1}, "
                    f"the rows of an embedding table of shape {table.shape}"
                )
        return (table.take(ids.astype(np.intp, copy=False), axis=0),)

    def record(self, ids: Array) -> tuple[tuple[Array], Pullback]:
        def pullback(grads: Any, to_input: bool) -> tuple[Grads, dict[str, Array]]:
            # Element by element, since `add.at` is fast only in one dimension.
            table = np.zeros(self.input_dim * self.output_dim, self.dtype)
            places = ids.astype(np.intp)[..., None] * self.output_dim + np.arange(self.output_dim)
            np.add.at(table, places.ravel(), grads[0].ravel())
            return [None], {"embeddings": table.reshape(self.input_dim, self.output_dim)}

        return self.run(ids), pullback


@dataclass(frozen=True, eq=False)
class Einsum(Op):
    """A product of two inputs, such as `abc,cd->abd`: no ellipsis, no letter twice in a term,
    and every letter in at least two terms."""

    equation: str

    def check(self) -> None:
        valid = re.fullmatch("[a-zA-Z]*,[a-zA-Z]*->[a-zA-Z]*", self.equation) and all(
            term.count(letter) == 1 and self.equation.count(letter) > 1
            for term in self.terms
            for letter in term
        )
        if not valid:
            raise ConfigError(f"unsupported einsum equation {self.equation!r}")

    @property
    def terms(self) -> list[str]:
        return re.split(",|->", self.equation)

    def _sizes(self, a: TensorType, b: TensorType) -> dict[str, Dim]:
        sizes: dict[str, Dim] = {}
        for term, operand in zip(self.terms, (a, b), strict=False):
            for letter, dim in zip(term, operand.expect("float", len(term)), strict=True):
                known = sizes.get(letter, dim)
                kept = letter in self.terms[2]
                sizes[letter] = broadcast((known,), (dim,))[0] if kept else same(known, dim)
        return sizes

    def infer(self, a: TensorType, b: TensorType) -> list[TensorType]:
        sizes = self._sizes(a, b)
        return [TensorType(tuple(sizes[letter] for letter in self.terms[2]))]

    def mixes(self, a: TensorType, b: TensorType) -> Shape:
        return tuple(d for letter, d in self._sizes(a, b).items() if letter not in self.terms[2])

    @cached_property
    def _layout(self) -> tuple[list[int], list[int], list[int], int, int]:
        """The three terms' transpositions, and where the left one's rows start and end."""
        left, right, result = self.terms
        shared = [c for c in result if c in left and c in right]
        rows = [c for c in left if c not in right]
        columns = [c for c in right if c not in left]
        summed = [c for c in left if c not in result]
        return (
            [left.index(c) for c in shared + rows + summed],
            [right.index(c) for c in shared + summed + columns],
            [(shared + rows + columns).index(c) for c in result],
            len(shared),
            len(shared + rows),
        )

    def run(self, a: Array, b: Array) -> tuple[Array]:
        # As one batched matrix product; np.einsum would not reach BLAS for most equations.
        left, right, result, start, end = self._layout
        a, b = a.transpose(left), b.transpose(right)
        rows, columns = a.shape[start:end], b.shape[start + a.ndim - end :]
        depth = math.prod(a.shape[end:])
        a = a.reshape(*a.shape[:start], math.prod(rows), depth)
        y = a @ b.reshape(*b.shape[:start], depth, math.prod(columns))
        return (y.reshape(y.shape[:start] + rows + columns).transpose(result),)


@dataclass(frozen=True, eq=False)
class Attention(Op):
    """Inputs `(query, key, value, mask)`; outputs `(weights @ value, weights)`.

    The first three are (batch, heads, steps, width), and the weights are the softmax of
    `query @ key.T`. The optional mask is 4-D, broadcasts to them, and is true where a query may
    look. A query that may look nowhere attends to all keys alike.
    """

    causal: bool = False

    def infer(
        self, query: TensorType, key: TensorType, value: TensorType, mask: TensorType | None = None
    ) -> list[TensorType]:
        q, k, v = (x.expect("float", 4) for x in (query, key, value))
        same(q[3], k[3], "the query's and the key's widths")
        weights = (*broadcast(q[:2], k[:2], v[:2]), q[2], same(k[2], v[2], "key and value steps"))
        if mask is not None:
            for ours, theirs in zip(weights, mask.expect("bool", 4), strict=True):
                if theirs != 1:
                    same(ours, theirs, "the attention's and its mask's sizes")
        if 0 in weights[3:]:
            raise ShapeError("there are no keys to attend to")
        return [TensorType((*weights[:3], v[3])), TensorType(weights)]

    def mixes(self, query: TensorType, key: TensorType, *others: TensorType | None) -> Shape:
        return key.shape[2:] + (query.shape[2:] if self.causal else ())

    def run(
        self,
        query: Array,
        key: Array,
        value: Array,
        mask: Array | None = None,
        past: int = 0,
        softmax: Callable[[Array], Array] = softmax,
    ) -> tuple[Array, Array]:
        """`past` counts the keys that precede the first query, when streaming."""
        scores = query @ key.swapaxes(2, 3)
        if self.causal:
            earlier = np.tri(query.shape[2], key.shape[2], k=past, dtype=bool)
            mask = earlier if mask is None else mask & earlier
        scores = scores if mask is None else np.where(mask, scores, -1e9)
        weights = softmax(scores) if scores.size else scores  # a stream may have no keys yet
        return weights @ value, weights
