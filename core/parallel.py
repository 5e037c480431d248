"""A thread pool for serial `nogil` kernels.

Numba's `parallel=True` is avoided: its fallback threading layer aborts the process when two threads enter it.
"""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager

import numba
from threadpoolctl import threadpool_limits

THREAD_COUNT: int = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]


def map_in_threads[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Apply `function` to `items` on all cores, preserving order. An exception or Ctrl-C cancels the pending items."""
    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        return list(pool.map(function, items))


def limit_blas_threads() -> AbstractContextManager:
    """Limit BLAS to one thread, for code that already runs on every core."""
    return threadpool_limits(1, "blas")


def split_range(count: int, chunk_size: int) -> list[slice]:
    """Split `range(count)` into slices of at most `chunk_size`."""
    return [slice(start, min(start + chunk_size, count)) for start in range(0, count, chunk_size)]
