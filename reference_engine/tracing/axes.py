"""NumPy's checks of axis numbers, which NumPy 2 moved."""

from collections.abc import Sequence

try:
    from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
except ImportError:
    from numpy.core.numeric import (  # type: ignore[no-redef]
        normalize_axis_index,
        normalize_axis_tuple,
    )

Axes = int | Sequence[int]

__all__ = ["Axes", "normalize_axis_index", "normalize_axis_tuple"]
