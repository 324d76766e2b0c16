"""Huge pages for a mapped file. With small ones, each random read of a large table misses the TLB."""

import ctypes
import errno
import mmap

from torch import Tensor

MADV_COLLAPSE = 25  # since Linux 6.1
STRIDE = 1 << 28  # bytes at a time, so that signals are heard


def collapse(tensor: Tensor) -> bool:
    """Read a mapped tensor into huge pages of the file cache, which processes share. False if that cannot be done."""
    libc = ctypes.CDLL(None, use_errno=True)
    low = tensor.data_ptr() // mmap.PAGESIZE * mmap.PAGESIZE
    high = tensor.data_ptr() + tensor.nbytes
    for boundary in range(low // STRIDE * STRIDE, high, STRIDE):  # so that no huge page lies across two calls
        start = max(boundary, low)
        stop = min(boundary + STRIDE, high)
        failed = libc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(stop - start), MADV_COLLAPSE)
        if failed and ctypes.get_errno() != errno.EAGAIN:  # EAGAIN says only that a page was busy
            return False
    return True
