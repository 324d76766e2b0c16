"""torch.distributed's process groups, which it registers for the whole process."""

import functools
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import torch.distributed as dist


@contextmanager
def default_group(store: dist.Store, rank: int, size: int, timeout: timedelta) -> Iterator[None]:
    """A default group, without which torch makes no other. The program must have none."""
    programs_hook = sys.excepthook
    dist.init_process_group("gloo", store=store, rank=rank, world_size=size, timeout=timeout)
    sys.excepthook = programs_hook  # torch has wrapped it, to print the rank before each line of a traceback
    try:
        yield
    finally:
        if dist.is_initialized():
            dist.destroy_process_group()


@contextmanager
def new_group(backend: str, timeout: timedelta, purpose: str) -> Iterator[dist.ProcessGroup]:
    """A group of all the ranks. Its threads and sockets go with the last reference to it."""
    group = dist.new_group(timeout=timeout, backend=backend, group_desc=f"sagehop {purpose}")
    try:
        yield group
    finally:
        if dist.is_initialized():  # else the program has destroyed its default group, and every other with it
            dist.destroy_process_group(group)


@functools.cache
def serve_store(host: str, port: int) -> dist.TCPStore:
    """Serve a store until the process ends. The program's own `init_process_group` on this port shares the server.

    It cannot end with a job: a faster rank may have connected to it already for the next job, or for the program's
    own group, and would lose the connection.
    """
    return dist.TCPStore(host, port, is_master=True, wait_for_workers=False, multi_tenant=True)
