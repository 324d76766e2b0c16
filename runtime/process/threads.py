"""The threads of torch and Numba."""

import functools
import multiprocessing
from collections.abc import Iterator
from contextlib import contextmanager

import numba
import torch

OPENMP_FIRST = ["omp", "tbb", "workqueue"]


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Inside, torch and our kernels use `count` threads."""
    before = torch.get_num_threads()
    try:
        torch.set_num_threads(count)
        yield
    finally:
        torch.set_num_threads(before)


def swap_numba_threads(count: int) -> int:
    """Set the threads of the calling thread's parallel loops, and return the count to set again afterwards."""
    _start_numba()
    before: int = numba.get_num_threads()
    if before != count:
        numba.set_num_threads(count)
    return before


@functools.cache
def _start_numba() -> None:
    """Start Numba on OpenMP, which torch already runs, unless the program has started it or chosen another layer."""
    programs_priority = numba.config.THREADING_LAYER_PRIORITY
    start_method = multiprocessing.get_start_method(allow_none=True)
    numba.config.THREADING_LAYER_PRIORITY = OPENMP_FIRST
    try:
        with torch_threads(torch.get_num_threads()):  # Numba's start resets OpenMP's count, which is torch's
            numba.get_num_threads()
    finally:
        numba.config.THREADING_LAYER_PRIORITY = programs_priority
        # Numba makes a lock, which settles on the default method. The program could then no longer choose another.
        multiprocessing.set_start_method(start_method, force=True)
