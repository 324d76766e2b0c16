"""Having the C allocator keep freed memory while a loop over large batches runs.

glibc maps each block over 32 MB afresh, so every large temporary of a user's script faults all its
pages in again at every step. That can be half of the step. `pool` spares only our own tensors this.
"""

import ctypes
import functools
import math
import os
import platform
import time
from types import TracebackType

import psutil

from sagehop.runtime.limits import free_memory
from sagehop.runtime.process import forking

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX = -1, -3, -4
KEEPING = {M_MMAP_MAX: 0, M_TRIM_THRESHOLD: -1}
# What glibc's self-tuning reaches in a program with large blocks. Any `mallopt` ends the self-tuning.
USUAL = {M_MMAP_MAX: 65536, M_MMAP_THRESHOLD: 32 << 20, M_TRIM_THRESHOLD: 64 << 20}
LARGE_BATCH = 10_000  # nodes, from which a step's temporaries are too large for glibc to keep by itself
RECHECK_SECONDS = 0.1  # reading the limits takes a twentieth of a small step

_keepers: set[int] = set()
_lock = forking.new_lock()  # re-entrant, as the garbage collector may end a loop at any point


class Recycler:
    """From `start` until the `with` block ends, or until memory gets short, freed memory is kept for reuse."""

    def __init__(self) -> None:
        self._given_up, self._checked = False, -math.inf

    def __enter__(self) -> "Recycler":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._stop()

    def start(self) -> None:
        """Call it for each large batch. Gaps in the heap cost memory, so it wants as much free as is in use."""
        if self._given_up or not (libc := _glibc()) or time.monotonic() - self._checked < RECHECK_SECONDS:
            return
        self._checked = time.monotonic()
        if free_memory() < psutil.Process().memory_info().rss:
            self._given_up = True
            self._stop()
            return
        with _lock:
            if not _keepers:
                for option, value in KEEPING.items():
                    libc.mallopt(option, value)
            _keepers.add(id(self))

    def _stop(self) -> None:
        with _lock:
            if id(self) in _keepers and (libc := _glibc()):
                _keepers.remove(id(self))
                if not _keepers:
                    for option, value in USUAL.items():
                        libc.mallopt(option, value)
                    libc.malloc_trim(0)


@functools.cache
def _glibc() -> ctypes.CDLL | None:
    """None if the allocator is another's, or if the user has tuned it."""
    tuned = "glibc.malloc" in os.environ.get("GLIBC_TUNABLES", "") or any(
        name.startswith(("MALLOC_MMAP_", "MALLOC_TRIM_")) for name in os.environ
    )
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" and not tuned else None
