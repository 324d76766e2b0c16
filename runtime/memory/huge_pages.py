"""Huge pages for a mapped file. With small ones, each random read of a large table misses the TLB."""

import ctypes
import errno
import mmap

from torch import Tensor

MADV_COLLAPSE = 25  # since Linux 6.1
STRIDE = 1 << 28  # bytes at a time, so that signals are heard


def collapse(tensor: Tensor) -> bool:
    """Read a mapped tensor into huge pages of the file cache, which processes share. False if that cannot be done."""
    libc, low, high = ctypes.CDLL(None, use_errno=True), tensor.data_ptr(), tensor.data_ptr() + tensor.nbytes
    for start in range(low // STRIDE * STRIDE, high, STRIDE):
        first = max(start, low // mmap.PAGESIZE * mmap.PAGESIZE)
        span = ctypes.c_void_p(first), ctypes.c_size_t(min(start + STRIDE, high) - first)
        if libc.madvise(*span, MADV_COLLAPSE) and ctypes.get_errno() != errno.EAGAIN:  # that is a busy page
            return False
    return True
