"""Two settings of the process that change only how fast training runs."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import numpy as np


def keep_freed_memory() -> None:
    """Have the allocator reuse one batch's tape for the next.

    glibc returns freed blocks to the system, and faulting them in again can take a third of a
    step. It stops that for sizes up to the largest block that it has seen freed, below 32 MiB.
    """
    np.empty(31 << 20, np.uint8)


def one_blas_thread() -> AbstractContextManager[Any]:
    """For products too small to repay waking other threads. It needs the optional threadpoolctl.

    On a busy machine, waiting for those threads makes a small model train many times slower.
    """
    pools = _thread_pools()
    return nullcontext() if pools is None else pools.limit(limits=1, user_api="blas")


@cache
def _thread_pools() -> Any:
    try:
        from threadpoolctl import ThreadpoolController
    except ImportError:
        return None
    return ThreadpoolController()
