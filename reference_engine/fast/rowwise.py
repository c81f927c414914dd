"""Activations, attention's softmax and batch normalisation: each a single sweep over the rows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy import ascontiguousarray, empty

from reference_engine.fast import compiler
from reference_engine.fast.emit import Local, chunks, each
from reference_engine.fast.native import FLOAT, Floats, Int, call
from reference_engine.fast.target import LANES
from reference_engine.fast.vector import ACTIVATIONS
from reference_engine.functions.activations import Activation
from reference_engine.ops import Attention, BatchNorm
from reference_engine.utils.arrays import Array
from reference_engine.utils.buffers import MIN_BYTES, recycled
from reference_engine.utils.quiet import quietly


class RowBlock(NamedTuple):
    """The arguments of a routine that maps the rows of `x` to those of `y`."""

    height: Int
    width: Int
    x: Floats
    x_pitch: Int
    y: Floats
    y_pitch: Int
    other: Floats  # a second operand, for the routines that have one


def _activate(r: RowBlock, activation: Activation) -> None:
    with each(r.height) as row, chunks(r.width, LANES) as (column, count):
        value = activation.function((r.x + row * r.x_pitch + column).load_first(count))
        (r.y + row * r.y_pitch + column).store_first(count, value)


def _affine(r: RowBlock) -> None:
    """`other` is a row of scales, then a row of shifts."""
    with each(r.height) as row, chunks(r.width, LANES) as (column, count):
        starts = r.x + row * r.x_pitch, r.other, r.other + r.width
        x, scale, shift = ((start + column).load_first(count) for start in starts)
        (r.y + row * r.y_pitch + column).store_first(count, x * scale + shift)


def _softmax(r: RowBlock) -> None:
    with each(r.height) as row:
        x, y = r.x + row * r.x_pitch, r.y + row * r.y_pitch
        highest, total, lost = (Local(x.constant(value)) for value in (-np.inf, 0, 0))
        with chunks(r.width, LANES) as (column, count):
            highest.set(np.maximum(highest.get(), (x + column).load_first(count, -np.inf)))
        shift = highest.get().across(np.maximum)
        with chunks(r.width, LANES) as (column, count):
            raised = np.exp((x + column).load_first(count, -np.inf) - shift)
            (y + column).store_first(count, raised)
            # Kahan's sum: one likely word must not swallow a vocabulary of unlikely ones.
            before, term = total.get(), raised + lost.get()
            total.set(before + term)
            lost.set(term - (total.get() - before))
        divisor = total.get().across(np.add)
        with chunks(r.width, LANES) as (column, count):
            (y + column).store_first(count, (y + column).load_first(count) / divisor)


def sweep(routine: Int, height: Int, width: Int, x: Floats, y: Floats, other: Floats) -> None:
    """The kernel that calls such a routine on contiguous arrays."""
    call(routine, RowBlock(height, width, x, width, y, width, other))


def _sweeper(routine: int) -> Callable[..., Array]:
    kernel = compiler.kernel(sweep)

    def run(x: Array, width: int, other: Array | None = None) -> Array:
        y = recycled(x.shape, FLOAT) if x.nbytes > MIN_BYTES else empty(x.shape, FLOAT)
        kernel(routine, x.size // (width or 1), width, ascontiguousarray(x, FLOAT), y, other)
        return y

    return run


def activation_routine(activation: Activation) -> int | None:
    """The address of the activation's routine, if it has one."""
    if activation.name in ACTIVATIONS:
        return compiler.routine(_activate, activation)
    return compiler.routine(_softmax) if activation.name == "softmax" else None


def compiled_activation(activation: Activation) -> Callable[[Array], Array] | None:
    """The activation as a compiled function of an array, if it has a routine."""
    if not (routine := activation_routine(activation)):
        return None
    run, flat = _sweeper(routine), activation.elementwise
    return lambda x: run(x, x.size if flat else x.shape[-1])


def attention_kernel(op: Attention) -> Callable[..., tuple[Array, ...]]:
    """`op.run` with a compiled softmax."""
    compiled: Any = compiled_activation(Activation("softmax"))

    @quietly
    def run(query: Array, key: Array, value: Array, mask: Array | None = None) -> tuple[Array, ...]:
        y, weights = op.run(query, key, value, mask, softmax=compiled)
        return ascontiguousarray(y, FLOAT), weights

    return run


def batch_norm_kernel(op: BatchNorm) -> Callable[[Array], tuple[Array]]:
    """`op.run`, compiled where the weights lie along the last axis."""
    affine = _sweeper(compiler.routine(_affine))

    @quietly
    def run(x: Array) -> tuple[Array]:
        if (op.axes, op.shape) != ((x.ndim - 1,), x.shape[-1:]):
            return (np.asarray(op.run(x)[0], order="C"),)
        return (affine(x, x.shape[-1], ascontiguousarray(op.folded(x.ndim), FLOAT)),)

    return run
