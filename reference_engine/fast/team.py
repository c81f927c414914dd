"""Sharing a kernel's work among threads without ever depending on them.

A job is a run of phases, each of some tasks that may run side by side. Every thread runs the same
kernel, and claims tasks on a shared board. So the caller needs no helper to turn up: it does
whatever is left. A thread that waits long for another's task leaves the job to that other one, so
a crowded machine gets one thread's speed and no spinning.
"""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, NamedTuple

from reference_engine.fast.native import (
    LINE,
    Int,
    Ints,
    Pinned,
    atomic_increment,
    atomic_read,
    helper,
    increment_from,
    pause,
)

NO_TASK = -1
_PATIENCE = 1 << 14  # pauses; about 0.3 ms
_SPACING = LINE // 8  # between the board's counters: tasks done, then each task's next phase
_WORTH_A_THREAD = 3e6  # multiply-adds, or some 40 µs: about what it takes to wake one


class Team(NamedTuple):
    threads: Int
    phases: Int
    tasks: Int  # in each phase


def useful_threads(work: float, limit: int) -> int:
    return max(1, min(limit, int(work / _WORTH_A_THREAD)))


@helper
def board_size(team: Team) -> int:
    """In floats. The board must start as zeros."""
    return (1 + team.tasks) * LINE // 4


@helper
def next_task(team: Team, board: Ints, me: int, phase: int, task: int) -> tuple[int, int]:
    """Report a task as done, unless it is `NO_TASK`, and claim another or leave with `NO_TASK`."""
    if task != NO_TASK:
        atomic_increment(board)
    while True:
        current = atomic_read(board) // team.tasks
        if current == team.phases:
            return current, NO_TASK
        # A thread starts each phase with the same task, whose weights are still in its cache.
        first = (
            task + 1 if current == phase and task != NO_TASK else me * team.tasks // team.threads
        )
        for candidate in range(first, first + team.tasks):
            claims = board + (1 + candidate % team.tasks) * _SPACING
            if atomic_read(claims) == current and increment_from(claims, current):
                return current, candidate % team.tasks
        waited = 0
        while atomic_read(board) < (current + 1) * team.tasks:
            if waited == _PATIENCE:
                return current, NO_TASK
            waited += 1
            pause()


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
    def _help(kernel: Any, job: Pinned, me: int, arrays: Any, finished: Any) -> None:
        if kernel(job.address, me, *arrays):
            finished.put(None)


_helpers = _Helpers()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_helpers.__init__)  # type: ignore[misc]


def run_together(kernel: Callable[..., bool], job: Pinned, arrays: tuple[Any, ...]) -> None:
    """Run `kernel(job's address, thread number, *arrays)`, which tells if the job is complete."""
    wanted = job.record.team.threads - 1
    if not wanted:
        kernel(job.address, 0, *arrays)
        return
    if _helpers.count < wanted:
        _helpers.grow(wanted)
    finished: SimpleQueue[None] = SimpleQueue()
    # Requests that already wait mean busy helpers; more would only keep their arrays alive.
    for me in range(1, 1 + min(wanted, _helpers.count - _helpers.requests.qsize())):
        _helpers.requests.put((kernel, job, me, arrays, finished))
    if not kernel(job.address, 0, *arrays):
        finished.get()
