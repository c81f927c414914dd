"""Sharing a kernel's work among threads without ever depending on them.

A job is a run of phases, each of some tasks that may run side by side. Every thread runs the same
kernel, and claims tasks on a shared board. The caller does whatever tasks are left, so it never
waits for a helper to start. A thread that has waited long for another's task leaves the job, so a
busy machine gets one thread's speed and no endless spinning.
"""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any, NamedTuple

from numpy import zeros

from reference_engine.fast.native import (
    FLOAT,
    LINE,
    Int,
    Ints,
    Pinned,
    aligned_zeros,
    atomic_increment,
    atomic_read,
    helper,
    increment_from,
    pause,
)
from reference_engine.utils.arrays import Array

NO_TASK = -1
_WORTH_A_THREAD = 1e6  # multiply-adds, or some 10 µs
_STACK_FLOATS = 1 << 12
_PATIENCE = 1 << 14  # pauses to wait for another thread's task: about 0.3 ms
_LINGER = 1 << 12  # pauses that a helper stays awake after a job, since the next layer is near

# The board's counters. From its second cache line on, each line holds one task's next phase.
_DONE, _GAVE_UP, _JOB_NUMBER = range(3)
_SPACING = LINE // 8
_JOBS_STARTED = aligned_zeros(LINE // 4)


class Schedule(NamedTuple):
    """How a job is divided."""

    threads: Int
    phases: Int
    tasks: Int  # in each phase
    jobs_started: Ints = _JOBS_STARTED


def useful_threads(work: float, limit: int) -> int:
    """How many threads pay for `work` multiply-adds, from 1 up to `limit`."""
    return max(1, min(limit, int(work / _WORTH_A_THREAD)))


@helper
def board_size(schedule: Schedule) -> int:
    """In floats. The board must start as zeros."""
    return (1 + schedule.tasks) * LINE // 4


@helper
def next_task(schedule: Schedule, board: Ints, me: int, phase: int, task: int) -> tuple[int, int]:
    """Report a task as done, unless it is `NO_TASK`, and claim another or leave with `NO_TASK`."""
    if task != NO_TASK:
        atomic_increment(board + _DONE)
    elif me == 0 and schedule.threads > 1:
        board[_JOB_NUMBER] = atomic_increment(schedule.jobs_started) + 1
    while True:
        current = atomic_read(board + _DONE) // schedule.tasks
        if current == schedule.phases:
            if me and not atomic_read(board + _GAVE_UP):
                _wait_while_below(
                    schedule.jobs_started, atomic_read(board + _JOB_NUMBER) + 1, _LINGER
                )
            return current, NO_TASK
        # A thread starts each phase with the same task, whose weights are still in its cache.
        first = me * schedule.tasks // schedule.threads
        if current == phase and task != NO_TASK:
            first = task + 1
        for candidate in range(first, first + schedule.tasks):
            claims = board + (1 + candidate % schedule.tasks) * _SPACING
            if atomic_read(claims) == current and increment_from(claims, current):
                return current, candidate % schedule.tasks
        if not _wait_while_below(board + _DONE, (current + 1) * schedule.tasks, _PATIENCE):
            atomic_increment(board + _GAVE_UP)
            return current, NO_TASK


@helper
def _wait_while_below(counter: Ints, goal: int, pauses: int) -> bool:
    for _ in range(pauses):
        if atomic_read(counter) >= goal:
            return True
        pause()
    return False


class _Helpers:
    def __init__(self) -> None:
        self.requests: SimpleQueue[tuple[Any, ...]] = SimpleQueue()
        self.count = 0
        self.lock = threading.Lock()

    def grow(self, count: int) -> None:
        with self.lock, suppress(RuntimeError):  # no new threads: at exit, or past a system limit
            while self.count < count:
                threading.Thread(target=self._serve, name="reference_engine", daemon=True).start()
                self.count += 1

    def _serve(self) -> None:
        while True:
            self._help(*self.requests.get())

    @staticmethod
    def _help(
        kernel: Callable[..., bool],
        job: Pinned,
        me: int,
        arrays: tuple[Array | None, ...],
        finished: SimpleQueue[None],
    ) -> None:
        if kernel(job.address, me, *arrays):
            finished.put(None)


_helpers = _Helpers()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_helpers.__init__)  # type: ignore[misc]


def runner(kernel: Callable[..., bool], record: Any, size: int) -> Callable[..., Any]:
    """A function of arrays that runs `kernel(address of record, thread number, memory, *arrays)`.

    The memory is `size` zeros, or None where the kernel's stack will do. The kernel returns whether
    the job was complete when it left.
    """
    job = Pinned(record)
    if record.schedule.threads > 1 or size > _STACK_FLOATS:
        return partial(_run_together, kernel, job, size)
    alone = partial(kernel, job.address, 0, None)
    vars(alone)["job"] = job  # must outlive its address
    return alone


def _run_together(
    kernel: Callable[..., bool], job: Pinned, size: int, *arrays: Array | None
) -> None:
    arrays = zeros(size, FLOAT), *arrays
    wanted = job.record.schedule.threads - 1
    if _helpers.count < wanted:
        _helpers.grow(wanted)
    finished: SimpleQueue[None] = SimpleQueue()
    # Requests that already wait mean busy helpers; more would only keep their arrays alive.
    for me in range(1, 1 + min(wanted, _helpers.count - _helpers.requests.qsize())):
        _helpers.requests.put((kernel, job, me, arrays, finished))
    if not kernel(job.address, 0, *arrays):
        finished.get()
