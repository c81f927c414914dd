"""Masking and merging, as both a Keras file's layers and a Sequential's do them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from reference_engine.ir.tensor import Tensor
from reference_engine.utils.arrays import Array

# How a Bidirectional layer joins its two directions.
MERGES: dict[str, Callable[[Any, Any], Any]] = {
    "concat": lambda a, b: np.concatenate([a, b], -1),
    "sum": lambda a, b: a + b,
    "mul": lambda a, b: a * b,
    "ave": lambda a, b: (a + b) * 0.5,
}


def masking(x: Any, value: Array) -> Tensor:
    """`x` with a mask that leaves out the steps whose features all equal `value`."""
    mask = (x != value).any(-1)
    # Masked steps become zeros, which they already are under the usual mask value.
    y: Any = np.where(mask[..., None], x, 0) if value.any() else x
    return y.with_mask(mask)
