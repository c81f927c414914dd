"""Which rows to train on, and which to keep for measuring the error.

Windows that slide over a series nearly repeat each other, so measuring on scattered rows would
flatter the copy. The rows are put back into their series, whatever order they came in; whole
stretches are held out, and the windows that reach into those are not trained on.
"""

import numpy as np

from kerasbridge.errors import ConversionError
from reference_engine.utils.arrays import Array

MIN_ROWS = 20
MAX_HELD_OUT = 2000
_STRETCHES = 4
_BASE = np.uint64(0x9E3779B97F4A7C15)  # of the polynomial fingerprints, which wrap at 2**64


def split(inputs: list[Array]) -> tuple[Array, Array]:
    """The numbers of the training rows and of the held-out ones, a fifth. Repeats count once."""
    prints = [_running_fingerprints(x) for x in inputs]
    whole = np.stack([running[:, -1] for running in prints], axis=1)
    distinct = np.sort(np.unique(whole, axis=0, return_index=True)[1])
    if len(distinct) < MIN_ROWS:
        raise ConversionError(
            f"Refit needs at least {MIN_ROWS} different rows of input, to train on some and measure"
            f" on others, but got {len(distinct)}. Hundreds or more, like those in use, work best."
        )
    longest = max(prints, key=lambda running: running.shape[1])[distinct]
    steps = longest.shape[1] - 1
    order, starts = _in_series(*_successors(longest), steps)
    for stretches in (_STRETCHES, 1):  # every stretch costs the windows around it
        held = np.zeros(len(order), bool)
        for part in np.array_split(held, stretches):
            part[-(min(len(order) // 5, MAX_HELD_OUT) // stretches) :] = True
        before, after = (np.searchsorted(starts[held], starts + n) for n in (1 - steps, steps))
        if (apart := before == after).sum() >= 0.7 * len(order):
            break
    if apart.sum() < MIN_ROWS // 2:
        raise ConversionError(
            f"These {len(order)} windows of {steps} steps overlap so much that none can be held "
            "out to measure the error.\nGive refit a longer series."
        )
    return distinct[order[apart]], distinct[order[held]]


def split_batches(rows: int, batch: int) -> tuple[Array, Array]:
    """The same for a stateful model, whose rows must stay in order: it holds out the last ones."""
    if rows < max(MIN_ROWS, 2 * batch) or rows % batch:
        raise ConversionError(
            f"This stateful model needs whole batches of {batch} rows, at least two and "
            f"{MIN_ROWS} rows in all, but got {rows} rows."
        )
    first = rows - max(1, min(rows // 5, MAX_HELD_OUT) // batch) * batch
    return np.arange(first), np.arange(first, rows)


def _running_fingerprints(x: Array) -> Array:
    """For each row, a fingerprint of its first 0, 1, 2, ... steps."""
    x = np.ascontiguousarray(x).reshape(len(x), x.shape[1] if x.ndim > 1 else 1, -1)
    words: Array = x.view(f"u{min(x.itemsize, 4)}")
    factors: Array = np.random.PCG64(0).random_raw(words.shape[2]) | 1
    steps = np.einsum("rsw,w->rs", words, factors, dtype=np.uint64)
    steps *= _BASE ** np.arange(x.shape[1], dtype=np.uint64)
    return np.pad(steps.cumsum(axis=1), ((0, 0), (1, 0)))


def _successors(running: Array) -> tuple[Array, Array]:
    """For each row, the nearest one that begins as it ends, or -1; and how many steps later."""
    rows, steps = len(running), running.shape[1] - 1
    successors, shifts, taken = np.full(rows, -1), np.full(rows, steps), np.zeros(rows, bool)
    powers = _BASE ** np.arange(steps, dtype=np.uint64)
    for shift in range(1, steps):
        earlier, later = np.flatnonzero(successors < 0), np.flatnonzero(~taken)
        ends = running[earlier, steps] - running[earlier, shift]
        beginnings = running[later, steps - shift] * powers[shift]
        _, i, j = np.intersect1d(ends, beginnings, return_indices=True)
        successors[earlier[i]], shifts[earlier[i]], taken[later[j]] = later[j], shift, True
    return successors, shifts


def _in_series(successors: Array, shifts: Array, steps: int) -> tuple[Array, Array]:
    """The rows in order, one series after another, and the step at which each then starts."""
    rows = np.arange(len(successors))
    starts: dict[int, int] = {}
    position = 0
    for row in [
        *np.setdiff1d(rows, successors).tolist(),
        *rows.tolist(),
    ]:  # first rows, then cycles
        while row >= 0 and row not in starts:
            starts[row] = position
            position, row = position + int(shifts[row]), int(successors[row])
        position += steps
    return np.array(list(starts)), np.array(list(starts.values()))
