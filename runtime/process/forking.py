"""Keeping torch and Numba usable in a forked child, which has none of its parent's other threads.

Python cannot take a fork hook back. They are set at import because a later moment would be too late: any torch
operation may start OpenMP's threads, and any thread may be compiling with Numba, before our first kernel runs.
"""

import ctypes
import os
import threading
from contextlib import AbstractContextManager

import torch
from numba.core.compiler_lock import global_compiler_lock

OMP_PAUSE_SOFT = 1

_importer = os.getpid()


def is_child() -> bool:
    """Whether this process was forked from the one that imported sagehop."""
    return os.getpid() != _importer


def new_lock() -> AbstractContextManager[bool]:
    """A re-entrant lock that is free in a child, whichever thread held it at the fork."""
    lock = threading.RLock()
    os.register_at_fork(after_in_child=lock._at_fork_reinit)  # type: ignore[attr-defined]  # noqa: SLF001
    return lock


def _protect_openmp() -> None:
    """GNU OpenMP would have the child's first parallel loop wait for ever for its parent's threads."""
    # A symbol is looked for in the libraries that torch's extension links, too.
    openmp = ctypes.CDLL(torch._C.__file__)  # noqa: SLF001
    if hasattr(openmp, "omp_pause_resource_all"):  # ends the idle threads; each side starts its own when it needs them
        os.register_at_fork(before=lambda: openmp.omp_pause_resource_all(OMP_PAUSE_SOFT))
    else:  # before OpenMP 5
        os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


_protect_openmp()
# A fork waits for another thread's compilation, or the child could never compile or load a kernel.
os.register_at_fork(
    before=global_compiler_lock.acquire,
    after_in_parent=global_compiler_lock.release,
    after_in_child=global_compiler_lock.release,
)
