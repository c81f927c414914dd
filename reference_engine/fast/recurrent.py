"""SimpleRNN, LSTM and GRU: packing their weights, dividing their work and calling the time loop."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import ascontiguousarray, empty, zeros

from reference_engine.errors import InputError
from reference_engine.fast import compiler
from reference_engine.fast.gates import apply_gates, grouped_columns, stages_of
from reference_engine.fast.native import FLOAT
from reference_engine.fast.product import TILE_ROWS, multiply, pack
from reference_engine.fast.scan import PackedStage, ScanJob, memory_size, move_count, scan
from reference_engine.fast.target import LANES, vectors
from reference_engine.fast.thread_pool import Schedule, runner, useful_threads
from reference_engine.ir.op import Weights
from reference_engine.ops import Recurrent
from reference_engine.utils import threads
from reference_engine.utils.arrays import Array
from reference_engine.utils.cache import remember

_PROJECTED_ROWS = 48  # multiplied at once: enough to use each weight well, few enough for the cache
_CACHED_WEIGHTS = 1 << 17  # floats that a core's own cache holds with ease
_WEIGHTS_A_BARRIER = 32_000  # recurrent weights that cost as much as a thread or row at a barrier


def recurrent_kernel(op: Recurrent) -> Callable[..., tuple[Array, ...]]:
    """A compiled stand-in for `op.run`."""
    has_c = len(op.state_names) == 2

    def run(x: Array, mask: Any = None, h0: Any = None, c0: Any = None) -> tuple[Array, ...]:
        weights: Any = op.weights
        key = x.shape, threads.limit
        compute, y_shape, shape = weights.cache.get(key) or _prepare(op, weights, *key)
        # The loop reads raw memory, so nothing of another size or layout may reach it.
        if mask is not None:
            if mask.shape != x.shape[:2]:
                raise InputError(f"a mask of shape {mask.shape} does not fit shape {x.shape}")
            mask = ascontiguousarray(mask, bool)
        if h0 is not None:
            if h0.shape != shape or (has_c and c0.shape != shape):
                raise InputError(f"the initial state must have shape {shape}")
            h0, c0 = ascontiguousarray(h0, FLOAT), ascontiguousarray(c0, FLOAT) if has_c else None
        y, h, c = empty(y_shape, FLOAT), empty(shape, FLOAT), empty(shape, FLOAT) if has_c else None
        compute(ascontiguousarray(x, FLOAT), mask, h0, c0, y, h, c)
        if mask is not None:
            y = op.masked(y, mask, h0 is not None)
        return (y, h) if c is None else (y, h, c)

    return run


def _prepare(
    op: Recurrent, weights: Weights, shape: tuple[int, ...], limit: int
) -> tuple[Any, ...]:
    """All that a call on inputs of this shape needs: a runner, and the outputs' shapes."""
    state_shape, (batch, steps, _) = op.state_shape(shape), shape
    cache = weights.cache
    stages, finite = cache.get("packed") or remember(cache, "packed", _pack(op, weights))
    schedule, rows, units = _divide(op, batch, steps, len(stages), limit)
    block = 1 << (max(min(_PROJECTED_ROWS // rows, 2 * steps - 1), 1).bit_length() - 1)
    job = ScanJob(
        schedule=schedule,
        multiply=compiler.routine(multiply),
        stages=len(stages),
        first=stages[0],
        last=stages[-1],
        counting=np.arange(max(rows, op.units, op.input_dim), dtype=np.int64),
        batch=batch,
        steps=steps,
        features=op.input_dim,
        units=op.units,
        zero_state_depth=1 if finite else op.units,
        reverse=op.reverse,
        sequences=op.return_sequences,
        task_rows=rows,
        task_units=units,
        block=block,
        padded_units=vectors(op.units) * LANES,
        gate_pitch=stages[-1].column + _width(stages[-1].gates * op.units),
    )
    y_shape = (batch, steps, op.units) if op.return_sequences else state_shape
    prepared = runner(compiler.kernel(scan), job, memory_size(job)), y_shape, state_shape
    return remember(cache, (shape, limit), prepared)


def _width(columns: int) -> int:
    """With a vector to spare, into which the narrow last group of gates reads."""
    return (vectors(columns) + 1) * LANES


def _pack(op: Recurrent, weights: Weights) -> tuple[list[PackedStage], bool]:
    """The stages, and whether the recurrent kernel is finite."""
    recurrent_bias = zeros(weights["bias"].size, FLOAT)
    if "recurrent_bias" in weights:
        recurrent_bias[-op.units :] = weights["recurrent_bias"][0]
    packed, column = [], 0
    for blocks, cell in stages_of(op):
        order = grouped_columns(op.units, blocks)
        routine = compiler.routine(apply_gates, len(blocks), cell, *op.activations)
        kernel = pack(weights["kernel"], weights["bias"][0], order)
        recurrent = pack(weights["recurrent_kernel"], recurrent_bias, order)
        packed.append(PackedStage(len(blocks), column, routine, kernel, recurrent))
        column += _width(len(order))
    return packed, bool(np.isfinite(weights["recurrent_kernel"]).all())


def _divide(
    op: Recurrent, batch: int, steps: int, stages: int, limit: int
) -> tuple[Schedule, int, int]:
    """The schedule, and the rows and units of each of its tasks."""
    size = (op.input_dim + op.units) * len(op.gates) * op.units
    # A single row is bound by loading its weights, and gates cost as much as 32 more inputs would.
    step = max(batch, 3) * (size + 32 * len(op.gates) * max(op.units, LANES))
    count = useful_threads(steps * step, limit)
    # Threads that divide the units wait after every stage, and exchange each row's state.
    # Those that divide the rows never wait, but each reads all the weights.
    affordable = len(op.gates) * op.units**2 // stages // _WEIGHTS_A_BARRIER
    sharing = min(count, vectors(op.units), affordable)
    if sharing > 1 and 0 < batch <= min(affordable, count * TILE_ROWS):
        units = math.ceil(vectors(op.units) / sharing) * LANES
        tasks = math.ceil(op.units / units)
        return Schedule(tasks, move_count(steps, stages), tasks), batch, units
    rows = 2 * TILE_ROWS if size <= _CACHED_WEIGHTS else _PROJECTED_ROWS
    rounds = max(1, round(batch / (count * rows)))  # so that every thread gets as many tasks
    rows = max(1, math.ceil(batch / (count * rounds)))
    tasks = max(1, math.ceil(batch / rows))
    return Schedule(min(count, tasks), 1, tasks), rows, op.units
