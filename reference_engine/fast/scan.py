"""The compiled time loop: direction, masks and sequences for every cell.

The work is a run of moves: load the state, each stage of each step, save the state. Threads divide
either the rows, each making all moves on its own, or the units, with a phase for each move.
"""

from typing import NamedTuple

from reference_engine.fast.gates import Gates
from reference_engine.fast.native import (
    Flags,
    Floats,
    Int,
    Ints,
    as_ints,
    call,
    copy,
    given,
    helper,
    reader,
    workspace,
)
from reference_engine.fast.product import Product, strip_size
from reference_engine.fast.target import LANES
from reference_engine.fast.thread_pool import NO_TASK, Schedule, board_size, next_task

# The parts of a row of working state. `h` alternates between the first two, because other threads
# still read the old one while the new one is written.
_C, _RESET_H, STATE_PARTS = 2, 3, 4


class PackedStage(NamedTuple):
    """A `Stage` with its routine and its packed weights."""

    gates: Int
    column: Int  # where its pre-activations start
    routine: Int
    kernel: Floats
    recurrent_kernel: Floats


class ScanJob(NamedTuple):
    """The arguments of `scan`, for inputs of one shape."""

    schedule: Schedule
    multiply: Int
    stages: Int
    first: PackedStage
    last: PackedStage
    counting: Ints  # 0, 1, 2, ...
    batch: Int
    steps: Int
    features: Int
    units: Int
    zero_state_depth: Int  # terms of a zero state's product to sum: one, if no weight is infinite
    reverse: Int
    sequences: Int
    task_rows: Int
    task_units: Int
    block: Int  # steps whose input is projected at once; a power of two
    padded_units: Int
    gate_pitch: Int


class _Data(NamedTuple):
    x: Floats
    mask: Flags
    h0: Floats
    c0: Floats
    y: Floats
    h: Floats
    c: Floats


class _Task(NamedTuple):
    """A rectangle of rows and units, and its working memory."""

    row: Int
    rows: Int
    unit: Int
    units: Int
    state: Floats
    product: Floats
    projected: Floats
    tables: Ints


@helper
def _scratch_offsets(job: ScanJob) -> tuple[int, int, int, int]:
    """Where a thread's product, projection and tables start, after its state, and their end."""
    product = job.task_rows * STATE_PARTS * job.padded_units
    projected = product + job.task_rows * job.gate_pitch
    tables = projected + job.block * job.task_rows * job.gate_pitch
    return product, projected, tables, tables + (job.block * job.task_rows // 4 + 2) * 16


@helper
def memory_size(job: ScanJob) -> int:
    """The floats of working memory that all threads need together."""
    return 16 + board_size(job.schedule) + job.schedule.threads * _scratch_offsets(job)[-1]


@helper
def _task(job: ScanJob, index: int, me: int, scratch: Floats) -> _Task:
    product, projected, tables, size = _scratch_offsets(job)
    mine = scratch + me * size
    if job.schedule.phases == 1:
        row, unit, work = index * job.task_rows, 0, mine
    else:
        row, unit, work = 0, index * job.task_units, scratch
    rows, units = min(job.task_rows, job.batch - row), min(job.task_units, job.units - unit)
    return _Task(
        row, rows, unit, units, work, work + product, work + projected, as_ints(mine + tables)
    )


@helper
def _state(job: ScanJob, task: _Task, row: int, part: int) -> Floats:
    return task.state + ((row * STATE_PARTS + part) * job.padded_units + task.unit)


@helper
def _load(job: ScanJob, task: _Task, part: int, initial: Floats) -> None:
    for row in range(task.rows):
        state = _state(job, task, row, part)
        if given(initial):
            copy(state, initial + ((task.row + row) * job.units + task.unit), task.units)
        else:
            for unit in range(task.units):
                state[unit] = 0


@helper
def _save(job: ScanJob, task: _Task, part: int, target: Floats, pitch: int) -> None:
    for row in range(task.rows):
        at = (task.row + row) * pitch + task.unit
        copy(target + at, _state(job, task, row, part), task.units)


@helper
def _time(job: ScanJob, step: int) -> int:
    return job.steps - 1 - step if job.reverse else step


@helper
def _project(
    job: ScanJob, task: _Task, stage: PackedStage, step: int, x: Floats, mask: Flags
) -> None:
    """The input's share of the pre-activations, for the real steps of one block."""
    count, sources, targets = 0, task.tables, task.tables + job.block * task.rows
    for ahead in range(min(job.block, job.steps - step)):
        for row in range(task.rows):
            source = (task.row + row) * job.steps + _time(job, step + ahead)
            if not given(mask) or mask[source]:
                sources[count], targets[count] = source, ahead * task.rows + row
                count += 1
    strip, width = task.unit * stage.gates // LANES, task.units * stage.gates
    pitch = strip_size(job.features)
    product = Product(
        count,
        *(x, sources, job.features, job.counting, job.features),
        *(stage.kernel + strip * pitch, pitch, width),
        *(task.projected + (stage.column + strip * LANES), targets, job.gate_pitch),
        0,
    )
    call(job.multiply, product)


@helper
def _live_rows(job: ScanJob, task: _Task, step: int, mask: Flags) -> int:
    """List the rows for which this step is real. The others keep their state."""
    count = 0
    for row in range(task.rows):
        if mask[(task.row + row) * job.steps + _time(job, step)]:
            task.tables[count] = row
            count += 1
        else:
            old, new = _state(job, task, row, step & 1), _state(job, task, row, ~step & 1)
            copy(new, old, task.units)
    return count


@helper
def _advance(job: ScanJob, task: _Task, step: int, index: int, data: _Data) -> None:
    """One stage of one step."""
    stage, ahead = job.last if index else job.first, step & (job.block - 1)
    if ahead == 0:
        _project(job, task, stage, step, data.x, data.mask)
    rows, live = task.rows, job.counting
    if given(data.mask):
        rows, live = _live_rows(job, task, step, data.mask), task.tables
    strip, width = task.unit * stage.gates // LANES, task.units * stage.gates
    column, state_pitch = stage.column + strip * LANES, STATE_PARTS * job.padded_units
    source = task.state + (_RESET_H if index else step & 1) * job.padded_units
    depth = job.zero_state_depth if step == index == 0 and not given(data.h0) else job.units
    pitch = strip_size(job.units)
    product = Product(
        rows,
        *(source, live, state_pitch, job.counting, depth),
        *(stage.recurrent_kernel + strip * pitch, pitch, width),
        *(task.product + column, live, job.gate_pitch),
        step & 1,
    )
    call(job.multiply, product)
    result = _RESET_H if index + 1 < job.stages else ~step & 1
    gates = Gates(
        *(rows, live, task.units),
        task.projected + (ahead * task.rows * job.gate_pitch + column),
        *(task.product + column, job.gate_pitch),
        *(_state(job, task, 0, step & 1), _state(job, task, 0, result), _state(job, task, 0, _C)),
        state_pitch,
    )
    call(stage.routine, gates)


@helper
def _run(job: ScanJob, task: _Task, moves: range, data: _Data) -> None:
    for move in moves:
        step, stage = (move - 1) >> (job.stages - 1), (move - 1) & (job.stages - 1)
        if move == 0:
            _load(job, task, 0, data.h0)
            _load(job, task, _C, data.c0)
        elif step < job.steps:
            _advance(job, task, step, stage, data)
            if job.sequences and stage == job.stages - 1:
                target = data.y + _time(job, step) * job.units
                _save(job, task, ~step & 1, target, job.steps * job.units)
        else:
            _save(job, task, step & 1, data.h, job.units)
            if given(data.c):
                _save(job, task, _C, data.c, job.units)
            if not job.sequences:
                _save(job, task, step & 1, data.y, job.units)


@helper
def move_count(steps: int, stages: int) -> int:
    """Each stage of each step, and loading and saving the state."""
    return steps * stages + 2


_read_job = reader(ScanJob)


def scan(
    address: Int,
    me: Int,
    memory: Floats,
    x: Floats,
    mask: Flags,
    h0: Floats,
    c0: Floats,
    y: Floats,
    h: Floats,
    c: Floats,
) -> bool:
    """None stands for no mask, a zero initial state, or a cell without `c`."""
    job, data = _read_job(address), _Data(x, mask, h0, c0, y, h, c)
    board = workspace(memory, memory_size(job))
    phase, index = 0, NO_TASK
    while True:
        phase, index = next_task(job.schedule, as_ints(board), me, phase, index)
        if index == NO_TASK:
            return phase == job.schedule.phases
        end = move_count(job.steps, job.stages) if job.schedule.phases == 1 else phase + 1
        _run(job, _task(job, index, me, board + board_size(job.schedule)), range(phase, end), data)
