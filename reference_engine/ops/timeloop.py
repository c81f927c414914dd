"""The one NumPy time loop: direction, masks and sequences for every cell."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from reference_engine.shapes import Array

State = tuple[Array, ...]
_BLOCK_ELEMENTS = 1 << 18  # of projected input held at once: it fits the cache, at any length


class Cell(Protocol):
    @property
    def reverse(self) -> bool: ...
    @property
    def return_sequences(self) -> bool: ...
    def project(self, x: Array) -> Array: ...
    def stepper(self) -> Callable[[Array, State], State]: ...


def scan(cell: Cell, x: Array, mask: Array | None, state: State) -> tuple[Array | None, State]:
    """Return `h` after every step, in input order, if the cell wants it, and the final state.

    A masked step leaves the state as it is.
    """
    h, steps = state[0], x.shape[1]
    sequence = np.empty((len(h), steps, *h.shape[1:]), h.dtype) if cell.return_sequences else None
    order = slice(None, None, -1 if cell.reverse else 1)
    x, written = x[:, order], None if sequence is None else sequence[:, order]
    if mask is not None:
        mask = mask[:, order]
        everyone = np.logical_and.reduce(mask).tolist()
        mask = np.expand_dims(mask, tuple(range(2, h.ndim + 1)))
    step = cell.stepper()
    block = max(1, _BLOCK_ELEMENTS // max(1, 4 * h.size, x[:, :1].size))
    for start in range(0, steps, block):
        projected = cell.project(x[:, start : start + block].swapaxes(0, 1))
        for t, a in enumerate(projected, start):
            new = step(a, state)
            if mask is not None and not everyone[t]:
                new = tuple(np.where(mask[:, t], *pair) for pair in zip(new, state, strict=True))
            state = new
            if written is not None:
                written[:, t] = state[0]
    return sequence, state
