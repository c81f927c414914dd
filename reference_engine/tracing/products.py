"""NumPy's matrix products, traced. All of them come down to `Dense` or `Einsum`."""

from string import ascii_letters
from typing import Any

import numpy as np

from reference_engine.ir.tensor import Tensor, Traced, TraceError, apply, traces
from reference_engine.ops.linear import Dense, Einsum
from reference_engine.tracing.arithmetic import promoted
from reference_engine.tracing.axes import normalize_axis_tuple


def _rank(x: Any) -> int:
    return x.ndim if isinstance(x, Tensor) else np.ndim(x)


@traces("einsum")
def einsum(equation: str, *operands: Any, optimize: object = None) -> Any:
    terms, result = spell_out(equation, [_rank(x) for x in operands])
    if any(len(set(term)) < len(term) for term in terms):
        raise TraceError(f"the einsum {equation!r} takes a diagonal, which cannot be traced")
    x, term = operands[0], terms[0]
    for index, (y, other) in enumerate(zip(operands[1:], terms[1:], strict=True), 2):
        later = result + "".join(terms[index:])
        x, term = _sum_out(x, term, later + other)
        y, other = _sum_out(y, other, later + term)
        kept = "".join(c for c in dict.fromkeys(later) if c in term + other)
        pair = f"{term},{other}->{kept}"
        traced = isinstance(x, Traced) or isinstance(y, Traced)
        x = (
            apply(Einsum(pair), *promoted(x, y, at_least="float"))
            if traced
            else np.einsum(pair, x, y)
        )
        term = kept
    x, term = _sum_out(x, term, result)
    return np.transpose(x, [term.index(c) for c in result])


def spell_out(equation: str, ranks: list[int]) -> tuple[list[str], str]:
    """The terms and the result of an einsum, with letters for every `...`."""
    given, arrow, result = equation.replace(" ", "").partition("->")
    spare = "".join(c for c in ascii_letters if c not in equation)
    terms = given.split(",")
    hidden = [rank - len(t) + 3 if "..." in t else 0 for t, rank in zip(terms, ranks, strict=True)]
    dots = spare[: max(hidden)]
    if not arrow:
        result = "..." + "".join(sorted(c for c in given if c.isalpha() and given.count(c) == 1))
    terms = [t.replace("...", dots[len(dots) - n :]) for t, n in zip(terms, hidden, strict=True)]
    return terms, result.replace("...", dots)


def _sum_out(x: Any, term: str, needed: str) -> tuple[Any, str]:
    axes = tuple(axis for axis, letter in enumerate(term) if letter not in needed)
    return np.sum(x, axes) if axes else x, "".join(c for c in term if c in needed)


@traces("matmul")
def matmul(a: Any, b: Any) -> Any:
    if isinstance(a, Tensor) and not isinstance(b, Traced) and np.ndim(b) == 2:
        kernel = np.asarray(b)
        weights = {"kernel": kernel, "bias": np.zeros((1, kernel.shape[1]))}
        dtype: Any = "float32" if kernel.dtype == np.float32 else "float64"
        dense = Dense(len(kernel), kernel.shape[1], use_bias=False, weights=weights, dtype=dtype)
        return apply(dense, a.astype(float))
    rows, columns = "i" if _rank(a) > 1 else "", "k" if _rank(b) > 1 else ""
    return einsum(f"...{rows}j,...j{columns}->...{rows}{columns}", a, b)


@traces("tensordot")
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    ours, theirs = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    ours, theirs = normalize_axis_tuple(ours, _rank(a)), normalize_axis_tuple(theirs, _rank(b))
    if (ours, theirs) == ((_rank(a) - 1,), (0,)) and _rank(b) == 2:
        return matmul(a, b)
    left, right = ascii_letters[: _rank(a)], list(ascii_letters[_rank(a) :][: _rank(b)])
    for mine, other in zip(ours, theirs, strict=True):
        right[other] = left[mine]
    result = [c for c in [*left, *right] if (c in left) != (c in right)]
    return einsum(f"{left},{''.join(right)}->{''.join(result)}", a, b)


@traces("dot")
def _dot(a: Any, b: Any) -> Any:
    return tensordot(a, b, (-1, max(_rank(b) - 2, 0))) if _rank(a) and _rank(b) else a * b


@traces("inner")
def _inner(a: Any, b: Any) -> Any:
    return tensordot(a, b, (-1, -1))


@traces("outer")
def _outer(a: Any, b: Any) -> Any:
    return np.ravel(a)[:, None] * np.ravel(b)
