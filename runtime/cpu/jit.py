"""Compiling and launching Numba kernels.

A kernel is a serial function `body(start, stop, *args)` over a range of items. `Kernel` spreads
chunks of the range over torch's OpenMP threads, so there is one pool and `torch.set_num_threads`
governs it. Small jobs and forked children, where Numba refuses OpenMP, call the body directly.
"""

import functools
import threading
from collections.abc import Callable

import numba
import numpy as np
import torch
from numba.core.dispatcher import Dispatcher
from torch import Tensor

from sagehop.runtime.cpu import addresses
from sagehop.runtime.cpu.code_cache import keep_on_disk
from sagehop.runtime.cpu.intrinsics import take_ticket
from sagehop.runtime.limits import cpu_limit
from sagehop.runtime.process import forking
from sagehop.runtime.process.threads import swap_numba_threads

PLAIN = {np.ndarray, int, bool, np.uint64, np.float32}  # `isinstance` is slow to say that these are no tensors

_launching = threading.Lock()  # Numba's `workqueue` layer aborts when two threads enter it


def thread_count() -> int:
    """The threads that a kernel launched now would use."""
    if forking.is_child():
        return 1
    return min(torch.get_num_threads(), cpu_limit(), numba.config.NUMBA_NUM_THREADS)


def compiled(function: Callable[..., object], *, parallel: bool = False) -> Dispatcher:
    """Compile on first use, and keep the machine code on disk if there is anywhere to keep it."""
    # Of the fast-math licences only fused multiply-add: NaN must survive, and sums keep their order.
    dispatcher = numba.njit(nogil=True, error_model="numpy", fastmath={"contract"}, parallel=parallel)(function)
    keep_on_disk(dispatcher)
    return dispatcher


class Kernel:
    """Decorates `body(start, stop, *args)`, whose result must not depend on the order of its chunks.

    Attributes:
        serial: The compiled body.
    """

    def __init__(self, body: Callable[..., None]) -> None:
        self.serial = compiled(body)
        self._entries = np.empty((0, 2), np.int64)  # `addresses.entry_for` each form that has run on threads

    def __call__(self, count: int, chunk: int, *args: object) -> None:
        """Run over `range(count)` in chunks of `chunk` items. Tensors arrive as NumPy arrays."""
        if count == 0:
            return
        args = tuple([arg if type(arg) in PLAIN or not isinstance(arg, Tensor) else as_array(arg) for arg in args])
        if 0 < count <= chunk:
            self.serial(0, count, *args)
            return
        threads = thread_count()
        if threads == 1:
            for start in range(0, count, chunk):
                self.serial(start, min(start + chunk, count), *args)
            return
        with _launching:
            programs_threads = swap_numba_threads(threads)
            try:
                self._on_threads(threads, count, chunk, args)
            finally:
                if programs_threads != threads:
                    numba.set_num_threads(programs_threads)

    def _on_threads(self, threads: int, count: int, chunk: int, args: tuple[object, ...]) -> None:
        tickets = np.zeros(1, np.int64)
        if not spread(self._entries, threads, count, chunk, tickets, args):
            self._entries = np.vstack([self._entries, addresses.entry_for(self.serial, args)])
            has_run = spread(self._entries, threads, count, chunk, tickets, args)
            assert has_run


def as_array(tensor: Tensor) -> np.ndarray:
    """A CPU tensor's memory as kernels see it, with bfloat16 as uint16 and float16 as int16."""
    if tensor.requires_grad:
        tensor = tensor.detach()
    if tensor.dtype == torch.bfloat16:
        tensor = tensor.view(torch.uint16)
    elif tensor.dtype == torch.float16:
        tensor = tensor.view(torch.int16)
    return tensor.numpy()


@functools.partial(compiled, parallel=True)
def spread(
    entries: np.ndarray, threads: int, count: int, chunk: int, tickets: np.ndarray, args: tuple[object, ...]
) -> bool:
    """Each thread calls a body on one chunk after another. False if `entries` has none for the types of `args`."""
    body = 0
    for entry in range(len(entries)):
        if entries[entry, 0] == addresses.fingerprint(args):
            body = entries[entry, 1]
    if body == 0:
        return False
    for _ in numba.prange(threads):
        start = take_ticket(tickets) * chunk
        while start < count:
            addresses.call_at(body, start, min(start + chunk, count), args)
            start = take_ticket(tickets) * chunk
    return True
