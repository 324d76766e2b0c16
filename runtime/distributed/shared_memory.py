"""Memory that the ranks on one machine share.

It is a file with no name, which the others open through /proc. So it is not held to the size of /dev/shm, which in a
container is small, and it vanishes with the job however that ends.
"""

import mmap
import os
import secrets
from contextlib import ExitStack

from sagehop.runtime.distributed.ranks import Ranks


def can_share(ranks: Ranks) -> bool:
    """Whether any ranks are neighbours, and all can. In containers of their own they cannot. Every rank calls it."""
    return max(ranks.gather(ranks.neighbours)) > 1 and mapped(ranks, mmap.PAGESIZE) is not None


def mapped(ranks: Ranks, size: int) -> mmap.mmap | None:
    """`size` bytes for each machine, or on every rank None if any has failed. Every rank calls it."""
    name = f"sagehop-{secrets.token_hex(8)}"
    with ExitStack() as files:
        own = os.memfd_create(name)
        files.callback(os.close, own)
        os.ftruncate(own, size)  # which takes no memory, so each rank can offer one
        path, name = ranks.gather((f"/proc/{os.getpid()}/fd/{own}", name))[ranks.on_this_machine[0]]
        mapping = _opened(path, name, size)
        return mapping if all(ranks.gather(mapping is not None)) else None


def _opened(path: str, name: str, size: int) -> mmap.mmap | None:
    try:
        if name not in os.readlink(path):  # in another container, that is some other process
            return None
        with open(path, "r+b") as file:
            return mmap.mmap(file.fileno(), size)
    except OSError:
        return None
