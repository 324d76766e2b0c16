"""The cores and memory that this process may use, a container's or scheduler's limits included."""

import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
MAPS = Path("/proc/self/maps")


@functools.cache
def cpu_limit() -> int:
    """Cores allowed by affinity and by CPU quota. Neither torch nor Numba reads the quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for group in _groups("cpu"):
        quota = _numbers(group, "cpu.max") or _numbers(group, "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if len(quota) == 2:
            cores = min(cores, math.ceil(quota[0] / quota[1]))
    return cores


def free_memory() -> int:
    """Bytes that this process can still allocate."""
    free = psutil.virtual_memory().available
    for group in _groups("memory"):
        for limit in _numbers(group, "memory.max", "memory.limit_in_bytes"):
            own = psutil.Process().memory_info()
            free = min(free, limit - own.rss + own.shared)  # the pages of mapped files give way
    return free


def mapped_bytes(tensor: Any) -> int:
    """The tensor's bytes if they are those of a mapped file, else 0."""
    for line in MAPS.read_text().splitlines() if MAPS.exists() else ():
        span, _, _, _, inode = line.split()[:5]
        low, high = (int(end, 16) for end in span.split("-"))
        if low <= tensor.data_ptr() < high and inode != "0":
            return int(tensor.nbytes)
    return 0


def _groups(controller: str) -> Iterator[Path]:
    """This process's control groups and their ancestors, in both cgroup versions."""
    if not CGROUP_MEMBERSHIP.exists():
        return
    for line in CGROUP_MEMBERSHIP.read_text().splitlines():
        _, controllers, member = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(member.lstrip("/"))
            yield from (CGROUP_ROOT / controllers / level for level in (group, *group.parents))


def _numbers(group: Path, *names: str) -> list[int]:
    """The numbers in these files. "No limit" is spelled `max` or -1, and is left out."""
    files = [group / name for name in names if os.access(group / name, os.R_OK)]
    return [int(word) for file in files for word in file.read_text().split() if word.isdigit()]
