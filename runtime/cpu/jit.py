"""Compiling and launching Numba kernels.

A kernel is a serial function `body(start, stop, *args)` over a range of items. `Kernel` spreads
chunks of the range over torch's OpenMP threads, so there is one pool and `torch.set_num_threads`
governs it. Small jobs and forked children, where Numba refuses OpenMP, call the body directly.
"""

import functools
import threading
import types
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from sagehop.runtime.cpu.code_cache import cache_for
from sagehop.runtime.cpu.intrinsics import take_ticket
from sagehop.runtime.limits import cpu_limit
from sagehop.runtime.process import forking

PLAIN = {np.ndarray, int, bool, np.uint64, np.float32}  # `isinstance` is slow to say that these are no tensors

_launching = threading.Lock()  # Numba's `workqueue` layer aborts when two threads enter it


def thread_count() -> int:
    """The threads that a kernel launched now would use."""
    if forking.is_child():
        return 1
    return min(torch.get_num_threads(), cpu_limit(), numba.config.NUMBA_NUM_THREADS)


def compiled(function: Callable[..., Any], *, parallel: bool = False) -> Callable[..., Any]:
    """Compile on first use, and keep the machine code on disk if there is anywhere to keep it."""
    # Of the fast-math licences only fused multiply-add: NaN must survive, and sums keep their order.
    dispatcher = numba.njit(nogil=True, error_model="numpy", fastmath={"contract"}, parallel=parallel)(function)
    dispatcher._cache = cache_for(function)
    return dispatcher


class Kernel:
    """Decorates `body(start, stop, *args)`, whose result must not depend on the order of its chunks."""

    def __init__(self, body: Callable[..., None]) -> None:
        self._body = compiled(body)
        # A copy of `_spread` bound to this body. Numba cannot cache a closure over a compiled
        # function, and judges a cache by its function's name and source file.
        code = _spread.__code__.replace(co_filename=body.__code__.co_filename)
        spread = types.FunctionType(code, {**globals(), "_body": self._body})
        spread.__qualname__ = f"{body.__qualname__}_spread"
        self._spread = compiled(spread, parallel=True)

    def __call__(self, count: int, chunk: int, *args: Any) -> None:
        """Run over `range(count)` in chunks of `chunk` items. Tensors arrive as NumPy arrays."""
        args = tuple([arg if type(arg) in PLAIN or not isinstance(arg, Tensor) else as_array(arg) for arg in args])
        if 0 < count <= chunk:
            self._body(0, count, *args)
            return
        if (threads := thread_count() if count else 1) == 1:
            for start in range(0, count, chunk):
                self._body(start, min(start + chunk, count), *args)
            return
        with _launching:
            _start_threads()
            users_threads = numba.get_num_threads()
            numba.set_num_threads(threads)
            try:
                self._spread(threads, count, chunk, np.zeros(1, np.int64), args)
            finally:
                numba.set_num_threads(users_threads)


def as_array(tensor: Tensor) -> np.ndarray:
    """A CPU tensor's memory as kernels see it, with bfloat16 as uint16."""
    tensor = tensor.detach() if tensor.requires_grad else tensor
    return (tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


def _spread(threads: int, count: int, chunk: int, tickets: np.ndarray, args: tuple[Any, ...]) -> None:
    for _ in numba.prange(threads):
        start = take_ticket(tickets) * chunk
        while start < count:
            _body(start, min(start + chunk, count), *args)  # type: ignore[name-defined]  # noqa: F821
            start = take_ticket(tickets) * chunk


@functools.cache
def _start_threads() -> None:
    """Start Numba on OpenMP, which torch already runs, and undo its reset of torch's thread count."""
    threads = torch.get_num_threads()
    numba.config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]
    numba.get_num_threads()
    torch.set_num_threads(threads)
