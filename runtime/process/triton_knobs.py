"""Triton's cache settings, changed only while one of our kernels is compiled or launched."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from triton import knobs

from sagehop.runtime.process import forking

_lock = forking.new_lock()  # or a thread that ends its launch would take the manager from one that is compiling


@contextmanager
def cache_manager(manager: type) -> Iterator[None]:
    """Inside, Triton keeps its files through `manager`, unless the program has chosen one."""
    with _lock:
        if knobs.cache.manager_class is not None:
            yield
            return
        try:
            knobs.cache.manager_class = manager
            yield
        finally:
            del knobs.cache.manager_class


@contextmanager
def cache_dir(folder: Callable[[], str]) -> Iterator[None]:
    """Inside, a new cache manager keeps its files in `folder()`, unless the program has chosen a folder."""
    if "TRITON_CACHE_DIR" in os.environ or "TRITON_HOME" in os.environ:
        yield
        return
    with _lock, knobs.cache.scope():
        knobs.cache.dir = folder()
        yield
