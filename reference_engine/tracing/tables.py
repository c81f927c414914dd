"""Constant arrays whose sizes come from a file's settings, and so need a limit."""

import math

import numpy as np

from reference_engine.errors import TooLargeError

MAX_TABLE_ELEMENTS = 2**24


def require_table(*sizes: int) -> None:
    """Raise TooLargeError if an array of these sizes is past the limit."""
    if min(sizes, default=0) < 0 or math.prod(sizes) > MAX_TABLE_ELEMENTS:
        raise TooLargeError(
            f"it needs a table of {' x '.join(map(str, sizes)):.80} numbers, "
            f"and the limit is {MAX_TABLE_ELEMENTS:,}"
        )


def counting(count: int) -> np.ndarray:
    """`np.arange(count)`, within the limit."""
    require_table(count)
    return np.arange(count)
