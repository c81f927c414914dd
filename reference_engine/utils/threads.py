"""How many threads one call of the `fast` backend may use."""

import os

from reference_engine.errors import ConfigError


def _default() -> int:
    """The usable cores, or fewer if asked: joblib and Dask set OMP_NUM_THREADS in their workers."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    asked = [os.environ.get(name, "") for name in ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS")]
    return min([usable or 1, *(int(text) for text in asked if text.isdecimal() and int(text))])


limit = _default()


def set_threads(count: int) -> int:
    """Let each call use up to `count` threads, its own included. Returns the previous limit."""
    global limit
    if not isinstance(count, int) or count < 1:
        raise ConfigError(f"the number of threads must be at least 1, not {count!r}")
    previous, limit = limit, count
    return previous
