"""The compiled loop over window positions, for convolutions, pooling and dense layers.

Windows are read where they lie, through tables of offsets. A dense layer has one window a row.
"""

from typing import NamedTuple

import numpy as np

from reference_engine.fast.emit import Local, chunks, each
from reference_engine.fast.native import Floats, Int, Ints, as_ints, call, helper, reader, workspace
from reference_engine.fast.product import Product, strip_size
from reference_engine.fast.rowwise import RowBlock
from reference_engine.fast.target import LANES
from reference_engine.fast.thread_pool import NO_TASK, Schedule, board_size, next_task

BLOCK = 48  # positions computed at a time


class ConvJob(NamedTuple):
    """The arguments of `conv_loop`, for inputs of one shape."""

    schedule: Schedule
    combine: Int  # a routine that takes a `Product`
    finish: Int  # one that takes `RowBlock`
    counting: Ints  # 0, 1, 2, ...
    rows: Int  # positions in the whole batch
    sample_size: Int
    lines: Int  # in one sample: runs of positions along the last axis of space
    starts: Ints  # of each line's first window, within a sample
    line_length: Int
    stride: Int  # from a window to the next in its line
    columns: Ints  # of each element, within a window
    depth: Int
    packed: Floats
    filters: Int
    task_rows: Int
    task_filters: Int  # whole vectors


def per_channel(p: Product, maximum: bool) -> None:
    """A depthwise convolution, which may be a mean, or a maximum."""
    with each(p.rows) as row, chunks(p.width, LANES) as (channel, count):
        window = p.left + p.left_rows[row] + channel
        strip = p.packed + channel // LANES * p.strip_pitch
        total = Local(strip.load())
        with each(p.depth) as k:
            value, weight = (window + p.columns[k]).load_first(count), strip + (k + 1) * LANES
            so_far = total.get()
            total.set(np.maximum(value, so_far) if maximum else so_far + value * weight.load())
        (p.out + row * p.out_pitch + channel).store(total.get())


@helper
def _scratch_size(job: ConvJob) -> int:
    return 2 * BLOCK + min(BLOCK, job.rows) * job.task_filters


@helper
def memory_size(job: ConvJob) -> int:
    """The floats of working memory that all threads need together."""
    return 16 + board_size(job.schedule) + job.schedule.threads * _scratch_size(job)


_read_job = reader(ConvJob)


def conv_loop(address: Int, me: Int, memory: Floats, x: Floats, y: Floats) -> bool:
    """The kernel that fills `y` from the windows of the padded `x`."""
    job = _read_job(address)
    board = workspace(memory, memory_size(job))
    scratch = board + (board_size(job.schedule) + me * _scratch_size(job))
    windows, sums = as_ints(scratch), scratch + 2 * BLOCK
    across = (job.filters + job.task_filters - 1) // job.task_filters
    phase, task = 0, NO_TASK
    while True:
        phase, task = next_task(job.schedule, as_ints(board), me, phase, task)
        if task == NO_TASK:
            return phase == job.schedule.phases
        first, column = task // across * job.task_rows, task % across * job.task_filters
        end, width = (
            min(first + job.task_rows, job.rows),
            min(job.task_filters, job.filters - column),
        )
        packed = job.packed + column // LANES * strip_size(job.depth)
        line, place = first // job.line_length, first % job.line_length
        sample, line = line // job.lines, line % job.lines
        for row in range(first, end, BLOCK):
            rows = min(BLOCK, end - row)
            for index in range(rows):
                windows[index] = sample * job.sample_size + job.starts[line] + place * job.stride
                place += 1
                if place == job.line_length:
                    line, place = line + 1, 0
                if line == job.lines:
                    sample, line = sample + 1, 0
            product = Product(
                *(rows, x, windows, 1, job.columns, job.depth),
                *(packed, strip_size(job.depth), width, sums, job.counting, job.task_filters, 0),
            )
            call(job.combine, product)
            out = y + (row * job.filters + column)
            call(job.finish, RowBlock(rows, width, sums, job.task_filters, out, job.filters, out))
