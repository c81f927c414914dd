"""The short cuts that the NumPy ops take on large arrays, against the plain formulas."""

import numpy as np
import pytest

from reference_engine.functions.activations import softmax, sparsemax
from reference_engine.ops import Conv, Math, Reduce, Resize
from reference_engine.utils.arrays import packed_copy, per_channel
from tests.fast.layers import blank, randomised


@pytest.mark.parametrize("shape", [(8, 32, 32, 3), (1031, 17), (3, 2003, 5), (4, 3)])
def test_short_rows(shape, rng):
    x, values = rng.standard_normal(shape), rng.standard_normal(shape[-1])
    np.testing.assert_array_equal(per_channel(np.add, x, values), x + values)
    np.testing.assert_array_equal(packed_copy(x[::2, ..., 1:]), x[::2, ..., 1:])
    np.testing.assert_allclose(softmax(x), np.exp(x) / np.exp(x).sum(-1, keepdims=True))
    for function, keepdims in (("mean", True), ("max", False), ("argmin", True), ("any", False)):
        operand = x > 1 if function == "any" else x
        (y,) = Reduce(function, (x.ndim - 1,), keepdims).run(operand)
        expected = getattr(np, function)(operand, -1, keepdims=keepdims)
        np.testing.assert_allclose(y, expected, atol=1e-14)
        assert (y.shape, y.dtype) == (expected.shape, expected.dtype)


@pytest.mark.parametrize(
    ("channels", "groups", "filters"), [(40, 1, 7), (3, 3, 6), (8, 8, 16), (12, 3, 6)]
)
def test_convolution_in_blocks(channels, groups, filters, rng):
    window = {"size": (3,), "strides": (1,), "dilation": (2,), "padding": ((0, 0),)}
    op = randomised(blank(Conv, **window, channels=channels, groups=groups, filters=filters), rng)
    x = rng.standard_normal((2, 3004, channels), np.float32)
    kernel, bias = op.get_weights()
    taps = np.stack([x[:, k : k + 3000] for k in (0, 2, 4)]).reshape(3, 2, 3000, groups, -1)
    y = np.einsum("knsgc,kcgf->nsgf", taps, kernel.reshape(3, channels // groups, groups, -1))
    np.testing.assert_allclose(op.run(x)[0], y.reshape(2, 3000, filters) + bias, atol=1e-5)


@pytest.mark.parametrize("method", ["nearest", "area", "bilinear", "bicubic", "lanczos5"])
@pytest.mark.parametrize("antialias", [False, True])
def test_resizing_is_the_product_with_its_matrix(method, antialias, rng):
    for length, size in ((1, 4), (5, 1), (90, 200), (399, 200), (700, 11)):
        op = Resize(1, size=size, method=method, antialias=antialias)
        x = rng.standard_normal((2, length, 3), np.float32)
        expected = np.einsum("nsc,st->ntc", x, op.matrix(length))
        (y,) = op.run(x)
        np.testing.assert_allclose(y, expected, atol=1e-6)
        assert (y.shape, y.dtype) == (expected.shape, expected.dtype)


def test_resizing_keeps_a_nan_local():
    (y,) = Resize(0, size=12).run(np.float32([1, 1, np.nan, 1, 1, 1]))
    assert np.flatnonzero(np.isnan(y)).tolist() == [3, 4, 5, 6]


def test_sparsemax_of_a_wide_row():
    y = sparsemax(np.r_[np.zeros(100_000), 3, 2.5])
    assert (y[-2:].tolist(), y.sum()) == ([0.75, 0.25], 1)


def test_cubes():
    x = np.float32([-2.5, 0, 3, -np.inf, np.nan])
    np.testing.assert_array_equal(Math("power").run(x, np.float32(3))[0], x**3, strict=True)
