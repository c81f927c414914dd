"""Running a list of routine calls for many steps, on several threads, without Python between."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from reference_engine.fast import compiler
from reference_engine.fast.native import Floats, Int, Ints, as_ints, call, reader, words, workspace
from reference_engine.fast.product import Product
from reference_engine.fast.thread_pool import NO_TASK, Schedule, board_size, next_task, runner

RoutineCall = tuple[
    int, NamedTuple
]  # a routine and its arguments, which are no longer than a `Product`
_WORDS = len(Product._fields)
_PITCH = 1 + 3 * _WORDS  # a call's routine; its first arguments, their strides, its present ones


class ReplayJob(NamedTuple):
    """The arguments of `replay`."""

    schedule: Schedule
    steps: Int
    calls: Int  # in each step
    table: Ints
    table_address: Int
    owners: Ints  # keeps the table's arrays alive for a helper whose caller was interrupted


_read_replay, _read_arguments = reader(ReplayJob), reader(Product)


def replay(address: Int, me: Int, memory: Floats) -> bool:
    """The kernel that makes the table's calls at every step."""
    job = _read_replay(address)
    board = as_ints(workspace(memory, 16 + board_size(job.schedule)))
    phase, task = 0, NO_TASK
    while True:
        phase, task = next_task(job.schedule, board, me, phase, task)
        if task == NO_TASK:
            return phase == job.schedule.phases
        for step in range(job.steps):
            for index in range(task * job.calls, (task + 1) * job.calls):
                entry, present = job.table + index * _PITCH, 1 + 2 * _WORDS
                for word in range(_WORDS):
                    entry[present + word] = entry[1 + word] + step * entry[1 + _WORDS + word]
                call(entry[0], _read_arguments(job.table_address + 8 * (index * _PITCH + present)))


def replayer(
    calls: Callable[[int, int], list[RoutineCall]], tasks: int, steps: int
) -> Callable[[], None]:
    """A function that makes `calls(task, step)` step after step, with a thread for each task.

    Each argument must be linear in the step.
    """
    lists = [(calls(task, 0), calls(task, min(1, steps - 1))) for task in range(tasks)]
    pairs = [pair for first, second in lists for pair in zip(first, second, strict=True)]
    table = np.zeros((len(pairs), _PITCH), np.int64)
    for entry, ((routine, first), (_, second)) in zip(table, pairs, strict=True):
        entry[: 1 + len(first)] = routine, *words(first)
        entry[1 + _WORDS :][: len(first)] = words(second) - entry[1 : 1 + len(first)]
    schedule = Schedule(tasks, 1, tasks)
    job = ReplayJob(
        schedule, steps, len(pairs) // tasks, table, table.ctypes.data, np.fromiter(pairs, object)
    )
    return runner(compiler.kernel(replay), job, 16 + board_size(schedule))
