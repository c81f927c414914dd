"""The two ways in which the engine touches its process. Both change only how fast it runs."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import numpy as np

_lock, _limit = threading.Lock(), ExitStack()
_holders = 0


@cache
def keep_freed_memory() -> None:
    """Have the allocator reuse one batch's arrays for the next.

    glibc returns large freed blocks to the system, and faulting them in again can take a third of
    a step. It stops that for sizes up to the largest block that it has seen freed, below 32 MiB.
    So this sets no option and touches no page: it does what freeing any such array does, and a
    host that has fixed the thresholds through `mallopt` or `MALLOC_*` keeps them.
    """
    np.empty(31 << 20, np.uint8)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """For products too small to repay waking other threads, above all on a busy machine.

    The limit is the process's, so the last of several concurrent callers restores it.
    """
    global _holders
    with _lock:
        if not _holders:
            _limit.enter_context(_thread_pools().limit(limits=1, user_api="blas"))
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if not _holders:
                _limit.close()


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
