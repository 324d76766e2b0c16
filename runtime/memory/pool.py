"""Reusable memory for large CPU tensors.

The C allocator hands large blocks back to the system, so each step would fault all its pages in
again, which costs more than the arithmetic. A buffer here is lent again only once the storage
made from it has died, so tensors that a user keeps stay intact.
"""

import math
import weakref

import numpy as np
import torch
from torch import Tensor

from sagehop.runtime.limits import free_memory
from sagehop.runtime.process import forking

SMALLEST = 1 << 17  # glibc recycles smaller blocks by itself
IDLE_LIMIT = 1 << 30  # bytes that are always kept for reuse; the reference job needs about half
HEADROOM = 1.125  # so that a slightly larger batch fits the same buffer
LINE = 64

_idle: list[np.ndarray] = []  # oldest first
_limit = _dropped = 0  # bytes kept once `IDLE_LIMIT` has proved too few, and those dropped for it
_lock = forking.new_lock()  # re-entrant, as the garbage collector may return a buffer at any point


def empty(*shape: int, dtype: torch.dtype, device: torch.device | str = "cpu") -> Tensor:
    """An uninitialised tensor, like `torch.empty`."""
    size = math.prod(shape) * dtype.itemsize
    if size < SMALLEST or torch.device(device).type != "cpu":
        return torch.empty(shape, dtype=dtype, device=device)
    return _tensor(_lend(size), dtype, shape)


def array(*shape: int, dtype: type[np.generic]) -> np.ndarray:
    """The same for NumPy, whose small arrays cost a fraction of a tensor to make and to pass to a kernel."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    # Through a memoryview, or NumPy would make the buffer the base of each view, and the loan would die early.
    return np.empty(shape, dtype) if size < SMALLEST else np.frombuffer(_lend(size).data, dtype).reshape(shape)


def take(table: Tensor, rows: Tensor) -> Tensor:
    """`table[rows]`, for a table that needs no gradient."""
    out = empty(len(rows), *table.shape[1:], dtype=table.dtype, device=table.device)
    return torch.index_select(table, 0, rows, out=out)


def table(*shape: int, dtype: torch.dtype, device: torch.device | str = "cpu") -> Tensor:
    """An uninitialised tensor that is made once, and so is not kept for reuse."""
    size = math.prod(shape) * dtype.itemsize
    if size < SMALLEST or torch.device(device).type != "cpu":
        return torch.empty(shape, dtype=dtype, device=device)
    return _tensor(_aligned(np.empty(size + LINE, np.uint8), size), dtype, shape)


def release() -> None:
    """Hand the idle buffers back to the system."""
    global _limit, _dropped
    with _lock:
        _idle.clear()
        _limit = _dropped = 0


def _tensor(memory: np.ndarray, dtype: torch.dtype, shape: tuple[int, ...]) -> Tensor:
    # `data` is no view. Autograd forbids in-place edits of a custom function's view, and adds gradients into none.
    return torch.frombuffer(memory, dtype=dtype).view(shape).data


def _aligned(buffer: np.ndarray, size: int) -> np.ndarray:
    start = -buffer.ctypes.data % LINE
    return buffer[start : start + size]


def _lend(size: int) -> np.ndarray:
    loan = _aligned(buffer := _take(size + LINE), size)
    weakref.finalize(loan, _give_back, buffer).atexit = False
    return loan


def _take(size: int) -> np.ndarray:
    global _limit, _dropped
    with _lock:
        fitting = [buffer for buffer in _idle if size <= buffer.size <= 2 * size]
        if fitting:
            best = min(fitting, key=len)
            _idle[:] = [buffer for buffer in _idle if buffer is not best]
            return best
        # It is about to allocate after it has dropped: a step needs more than is kept.
        if _dropped:
            _limit, _dropped = (
                max(_limit, IDLE_LIMIT) + max(0, min(_dropped, size, free_memory() // 4)),
                max(0, _dropped - size),
            )
    return np.empty(int(size * HEADROOM), np.uint8)  # NumPy asks for huge pages


def _give_back(buffer: np.ndarray) -> None:
    global _dropped
    with _lock:
        _idle.append(buffer)
        while sum(map(len, _idle)) > max(_limit, IDLE_LIMIT):
            _dropped += len(_idle.pop(0))
