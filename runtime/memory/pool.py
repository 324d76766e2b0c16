"""Reusable memory for large CPU tensors.

The C allocator hands large blocks back to the system, so each step would fault all its pages in again: with
`torch.empty` in the pool's place a reference step takes twice as long. A buffer here is lent again only once the
storage made from it has died, so tensors that a user keeps stay intact. Idle buffers go back to the system on
`release`, or by themselves once the work that used them has ended.
"""

import math
import os
import time
import weakref

import numpy as np
import torch
from torch import Tensor

from sagehop.runtime.limits import free_memory
from sagehop.runtime.process import allocator, forking
from sagehop.runtime.process.idle import IdleTimer

SMALLEST = 1 << 17  # bytes; glibc recycles smaller blocks by itself
IDLE_LIMIT = 1 << 30  # bytes that are kept for reuse, unless a step needs more; the reference job needs about half
HEADROOM = 1.125  # so that a slightly larger batch fits the same buffer
LINE = 64  # bytes in a cache line, at which each tensor starts


def empty(*shape: int, dtype: torch.dtype, device: torch.device | str = "cpu") -> Tensor:
    """An uninitialised tensor, like `torch.empty`."""
    size = math.prod(shape) * dtype.itemsize
    if size < SMALLEST or torch.device(device).type != "cpu":
        return torch.empty(shape, dtype=dtype, device=device)
    return _tensor(_lend(size), dtype, shape)


def array(*shape: int, dtype: type[np.generic]) -> np.ndarray:
    """The same for NumPy, whose small arrays cost a fraction of a tensor to make and to pass to a kernel."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size < SMALLEST:
        return np.empty(shape, dtype)
    # Through a memoryview, or NumPy would make the buffer the base of each view, and the loan would die early.
    return np.frombuffer(_lend(size).data, dtype).reshape(shape)


def take(table: Tensor, rows: Tensor) -> Tensor:
    """`table[rows]`, for a table that needs no gradient."""
    out = empty(len(rows), *table.shape[1:], dtype=table.dtype, device=table.device)
    return torch.index_select(table, 0, rows, out=out)


def table(*shape: int, dtype: torch.dtype, device: torch.device | str = "cpu") -> Tensor:
    """An uninitialised tensor that is made once, and so is not kept for reuse."""
    size = math.prod(shape) * dtype.itemsize
    if size < SMALLEST or torch.device(device).type != "cpu":
        return torch.empty(shape, dtype=dtype, device=device)
    return _tensor(table_bytes(size), dtype, shape)


def table_bytes(size: int) -> np.ndarray:
    """The memory of such a tensor. NumPy asks for huge pages."""
    buffer = np.empty(size + LINE, np.uint8)
    start = -buffer.ctypes.data % LINE
    return buffer[start : start + size]


def release() -> None:
    """Hand the idle buffers back to the system. Until the pool is next used, the lent ones follow as they die."""
    _buffers.release()


def idle_bytes() -> int:
    """The memory that waits for reuse."""
    return _buffers.idle_bytes()


def _tensor(memory: np.ndarray, dtype: torch.dtype, shape: tuple[int, ...]) -> Tensor:
    # Unlike the view, its `data` counts as a tensor of its own. Autograd forbids in-place edits of a view that a
    # custom function returns, and never adds gradients into a view in place.
    return torch.frombuffer(memory, dtype=dtype).view(shape).data


def _lend(size: int) -> np.ndarray:
    buffer = _buffers.take(size)
    loan = buffer[:size]
    weakref.finalize(loan, _buffers.give_back, buffer).atexit = False
    return loan


class _Buffers:
    """The idle buffers. They are kept only while a timer runs that will release them."""

    def __init__(self) -> None:
        self._lock = forking.new_lock()  # re-entrant, as the garbage collector may return a buffer at any point
        self.forget()

    def forget(self) -> None:
        self._timer: IdleTimer | None = None
        self._idle: list[np.ndarray] = []  # oldest first
        self._extra = 0  # bytes kept beyond `IDLE_LIMIT`, as that has proved too few
        self._dropped = 0  # bytes dropped to stay within the limit, and not yet asked for again

    def idle_bytes(self) -> int:
        return sum(map(len, self._idle))

    def take(self, size: int) -> np.ndarray:
        timer = self._timer or self._start_timer()
        timer.last_use = time.monotonic()
        with self._lock:
            fitting = [buffer for buffer in self._idle if size <= buffer.size <= 2 * size]
            if fitting:
                best = min(fitting, key=len)
                self._idle[:] = [buffer for buffer in self._idle if buffer is not best]
                return best
            if self._dropped:  # it must allocate after it has dropped, so a step needs more than is kept
                self._extra += min(self._dropped, size, free_memory() // 4)
                self._dropped = max(0, self._dropped - size)
        return table_bytes(int(size * HEADROOM))

    def give_back(self, buffer: np.ndarray) -> None:
        with self._lock:
            if self._timer is None:
                return
            self._idle.append(buffer)
            while self.idle_bytes() > IDLE_LIMIT + self._extra:
                self._dropped += len(self._idle.pop(0))

    def release(self) -> None:
        with self._lock:
            timer = self._timer
            had_buffers = bool(self._idle)
            self.forget()
        if timer:
            timer.cancel()
        if had_buffers:
            allocator.trim()

    def _start_timer(self) -> IdleTimer:
        with self._lock:
            if self._timer:  # another thread came first
                return self._timer
            timer = self._timer = IdleTimer(self.release)
        timer.start()  # outside the lock: it waits for the new thread, where the collector may return a buffer
        return timer


_buffers = _Buffers()
# A child has no timer thread, and would copy each page of its parent's buffers as it wrote to them.
os.register_at_fork(after_in_child=_buffers.forget)
