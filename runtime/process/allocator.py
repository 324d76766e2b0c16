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
from contextlib import ExitStack

import psutil

from sagehop.runtime.limits import free_memory
from sagehop.runtime.process import forking, idle

# The options of `mallopt`.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
M_MMAP_MAX = -4

KEEPING = {M_MMAP_MAX: 0, M_TRIM_THRESHOLD: -1}
# What glibc's self-tuning reaches in a program with large blocks. Any `mallopt` ends the self-tuning.
USUAL = {M_MMAP_MAX: 65536, M_MMAP_THRESHOLD: 32 << 20, M_TRIM_THRESHOLD: 64 << 20}
LARGE_BATCH = 10_000  # nodes, from which a step's temporaries are too large for glibc to keep by itself
RECHECK_SECONDS = 0.1  # reading the limits takes a twentieth of a small step

_keepers: set[int] = set()  # the ids of the recyclers that have started
_lock = forking.new_lock()  # re-entrant, as the garbage collector may end a loop at any point


class Recycler:
    """Around a pass over batches. The pool keeps its buffers for the whole block, even through a step that waits.

    From `start` until the block ends, or until memory gets short, glibc keeps freed memory for reuse too.
    """

    def __init__(self) -> None:
        self._given_up = False
        self._checked_at = -math.inf
        self._undo = ExitStack()

    def __enter__(self) -> "Recycler":
        self._undo.enter_context(idle.looping())
        self._undo.callback(self._stop)
        return self

    def __exit__(self, *exception: object) -> None:
        self._undo.close()

    def start(self) -> None:
        """Call it for each large batch. Gaps in the heap cost memory, so it wants as much free as is in use."""
        if self._given_up or _glibc() is None or time.monotonic() - self._checked_at < RECHECK_SECONDS:
            return
        self._checked_at = time.monotonic()
        if free_memory() < psutil.Process().memory_info().rss:
            self._given_up = True
            self._stop()
            return
        with _lock:
            if not _keepers:
                _set_options(KEEPING)
            _keepers.add(id(self))

    def _stop(self) -> None:
        with _lock:
            if id(self) not in _keepers:
                return
            _keepers.remove(id(self))
            if not _keepers:
                _set_options(USUAL)
                trim()


def trim() -> None:
    """Hand the free parts of the heap back to the system. By itself glibc does so only for the heap's end."""
    libc = _glibc()
    if libc is not None:
        libc.malloc_trim(0)


def _set_options(options: dict[int, int]) -> None:
    libc = _glibc()
    assert libc is not None
    for option, value in options.items():
        libc.mallopt(option, value)


@functools.cache
def _glibc() -> ctypes.CDLL | None:
    """None if the allocator is another's, or if the user has tuned it."""
    has_tunables = "glibc.malloc" in os.environ.get("GLIBC_TUNABLES", "")
    has_variables = any(name.startswith(("MALLOC_MMAP_", "MALLOC_TRIM_")) for name in os.environ)
    if platform.libc_ver()[0] != "glibc" or has_tunables or has_variables:
        return None
    return ctypes.CDLL(None)
