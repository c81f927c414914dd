"""Overflow and NaN pass on silently, as in TensorFlow."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar

import numpy as np

P = ParamSpec("P")
T = TypeVar("T")


def quietly(function: Callable[P, T]) -> Callable[P, T]:
    """In NumPy 1, `errstate` as a decorator hands one thread's settings to another."""
    if not np.__version__.startswith("1."):
        return np.errstate(all="ignore")(function)  # which is quicker than a `with`

    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        with np.errstate(all="ignore"):
            return function(*args, **kwargs)

    return run
