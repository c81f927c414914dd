"""Dense, Conv and pooling: packing their weights, dividing their work and calling the loop."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy import ascontiguousarray, empty

from reference_engine.fast import compiler
from reference_engine.fast.conv_loop import BLOCK, ConvJob, conv_loop, memory_size, per_channel
from reference_engine.fast.native import FLOAT
from reference_engine.fast.product import multiply, pack
from reference_engine.fast.rowwise import activation_routine, compiled_activation
from reference_engine.fast.target import LANES, vectors
from reference_engine.fast.thread_pool import Schedule, runner, useful_threads
from reference_engine.functions.activations import LINEAR, Activation
from reference_engine.ir.op import Weights
from reference_engine.ir.shapes import TensorType
from reference_engine.ops import Conv, Dense, Pool
from reference_engine.ops.windows import Window
from reference_engine.utils import threads
from reference_engine.utils.arrays import Array
from reference_engine.utils.buffers import MIN_BYTES, recycled
from reference_engine.utils.cache import remember
from reference_engine.utils.quiet import quietly

Feedforward = Dense | Conv | Pool
_TASK_FILTERS = 16 * LANES  # so that a block of sums stays in the cache
_TASKS_A_THREAD = 16  # enough to even out a helper's late start


class _Prepared(NamedTuple):
    """All that a call on inputs of one shape needs."""

    compute: Callable[[Array, Array], Any]  # from the padded input into the output
    y_shape: tuple[int, ...]
    allocate: Callable[..., Array] = empty
    pad: Callable[[Array], Array] | None = None
    activate: Callable[[Array], Array] | None = None  # unless `compute` has done so


def feedforward_kernel(op: Feedforward) -> Callable[[Array], tuple[Array, ...]]:
    """A compiled stand-in for `op.run`."""

    def run(x: Array) -> tuple[Array, ...]:
        weights: Any = op.weights
        key = x.shape, threads.limit
        prepared = weights.cache.get(key) or _prepare(op, weights, *key)
        compute, shape, allocate, pad, activate = prepared
        y = allocate(shape, FLOAT)
        compute(ascontiguousarray(pad(x) if pad else x, FLOAT), y)
        return (activate(y) if activate else y,)

    return run


def _prepare(op: Feedforward, weights: Weights, shape: tuple[int, ...], limit: int) -> _Prepared:
    y_shape: Any = op.infer(TensorType(shape))[0].shape
    rows, filters = math.prod(y_shape[:-1]), y_shape[-1]
    if not rows * filters:
        return _Prepared(lambda x, y: None, y_shape)
    apart = isinstance(op, Pool) or (isinstance(op, Conv) and op.groups > 1)
    pad = None
    if isinstance(op, Dense):
        starts, columns, sample_size = np.zeros(1), np.arange(op.input_dim), op.input_dim
        line_length, stride = 1, 0
    else:
        starts, columns, sample_size = _offsets(op.window, shape, 1 if apart else shape[-1])
        line_length, stride = y_shape[-2], op.strides[-1] * shape[-1]
        if sample_size > math.prod(shape[1:]):
            window = op.window._replace(padding=op.window.pads(shape[1:-1]))
            pad = partial(window.pad, fill=-np.inf if _is_maximum(op) else 0)
    packed = weights.cache.get("packed")
    if packed is None or isinstance(op, Pool):
        packed = remember(weights.cache, "packed", _pack(op, weights, filters))
    padded = vectors(filters) * LANES
    # A single row is bound by loading its weights, and each result costs as much as 16 terms.
    count = useful_threads(max(rows, 3) * (len(columns) * (4 if apart else 1) + 16) * padded, limit)
    task_rows = BLOCK * math.ceil(rows / (BLOCK * _TASKS_A_THREAD * count))
    task_filters = padded if apart else min(padded, _TASK_FILTERS)
    if not apart and rows <= BLOCK:
        task_filters = min(task_filters, math.ceil(padded / LANES / count) * LANES)
    tasks = math.ceil(rows / task_rows) * math.ceil(filters / task_filters)
    finish, activate = _finish(getattr(op, "activation", LINEAR), task_filters >= filters)
    combine = (per_channel, _is_maximum(op)) if apart else (multiply,)
    job = ConvJob(
        schedule=Schedule(min(count, tasks), 1, tasks),
        combine=compiler.routine(*combine),
        finish=finish,
        counting=np.arange(BLOCK, dtype=np.int64),
        rows=rows,
        sample_size=sample_size,
        lines=len(starts),
        starts=starts.astype(np.int64),
        line_length=line_length,
        stride=stride,
        columns=columns.astype(np.int64),
        depth=len(columns),
        packed=packed,
        filters=filters,
        task_rows=task_rows,
        task_filters=task_filters,
    )
    compute = runner(compiler.kernel(conv_loop), job, memory_size(job))
    allocate = recycled if 4 * rows * filters > MIN_BYTES else empty
    prepared = _Prepared(compute, y_shape, allocate, pad, activate)
    return remember(weights.cache, (shape, limit), prepared)


def _finish(activation: Activation, whole_rows: bool) -> tuple[int | None, Any]:
    """The routine for a task's sums, and any function that must follow on the whole output."""
    routine = activation_routine(activation)
    if routine and (activation.elementwise or whole_rows):
        return routine, None
    afterwards = compiled_activation(activation) or quietly(activation.function)
    return activation_routine(LINEAR), afterwards


def _is_maximum(op: Feedforward) -> bool:
    return isinstance(op, Pool) and op.function == "max"


def _pack(op: Feedforward, weights: Weights, filters: int) -> Array:
    if isinstance(op, Pool):
        matrix = np.broadcast_to(1 / math.prod(op.size), (math.prod(op.size), filters))
        bias = np.full(filters, -np.inf if _is_maximum(op) else 0)
    else:
        matrix, bias = weights["kernel"].reshape(-1, filters), weights["bias"].ravel()
    return pack(matrix, bias, np.arange(filters))


def _offsets(window: Window, shape: tuple[int, ...], depth: int) -> tuple[Array, Array, int]:
    """In a padded sample: where each line of windows starts, a window's elements, and the size."""
    space = [n + sum(pad) for n, pad in zip(shape[1:-1], window.pads(shape[1:-1]), strict=True)]
    pitches = np.cumprod([shape[-1], *space[:0:-1]])[::-1]

    def grid(counts: Any, steps: tuple[int, ...]) -> Array:
        return (pitches * steps) @ np.indices(counts).reshape(len(steps), -1)

    starts = grid((*window.output_space(shape[1:-1])[:-1], 1), window.strides)
    columns = np.add.outer(grid(window.size, window.dilation), np.arange(depth)).ravel()
    return starts, columns, math.prod(space) * shape[-1]
