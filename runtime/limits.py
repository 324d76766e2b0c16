"""The cores and memory that this process may use, a container's or scheduler's limits included."""

import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

if TYPE_CHECKING:
    from torch import Tensor

CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
MAPS = Path("/proc/self/maps")

NO_LIMIT = 2**62  # cgroup v1 spells it as a number just below 2**63
# The entries of memory.stat that the kernel frees when it must. Shared memory and tmpfs are in none of them.
RECLAIMABLE_V2 = ("active_file", "inactive_file", "slab_reclaimable")
RECLAIMABLE_V1 = ("total_active_file", "total_inactive_file")  # `total_` includes the groups below


@functools.cache
def cpu_limit() -> int:
    """Cores allowed by affinity and by CPU quota. Neither torch nor Numba reads the quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for group in _groups("cpu"):
        numbers = _numbers(group, "cpu.max") or _numbers(group, "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if len(numbers) == 2:  # with no limit there is only the period
            quota, period = numbers
            cores = min(cores, math.ceil(quota / period))
    return cores


def free_memory() -> int:
    """Bytes that this process can still allocate before it is killed or throttled. The page cache counts as free."""
    free = psutil.virtual_memory().available
    for group in _groups("memory"):
        limit = min(_memory_limits(group), default=NO_LIMIT)
        if limit < NO_LIMIT:
            free = min(free, limit - _memory_in_use(group))
    return max(0, free)


def mapped_bytes(tensor: "Tensor") -> int:
    """The tensor's bytes if they are those of a mapped file, else 0."""
    if not MAPS.exists():
        return 0
    for line in MAPS.read_text().splitlines():
        span, _, _, _, inode = line.split()[:5]
        low, high = (int(end, 16) for end in span.split("-"))
        if low <= tensor.data_ptr() < high and inode != "0":
            return int(tensor.nbytes)
    return 0


def _memory_limits(group: Path) -> list[int]:
    limits = _numbers(group, "memory.max", "memory.high", "memory.limit_in_bytes")
    # A container sees its own group as the root, and v1 tells it the limit above. The true root has a release_agent.
    if group == CGROUP_ROOT / "memory" and not (group / "release_agent").exists():
        limits.append(_memory_stat(group).get("hierarchical_memory_limit", NO_LIMIT))
    return limits


def _memory_in_use(group: Path) -> int:
    """By all the processes in the group and below it, less what the kernel can reclaim."""
    for file, reclaimable in (("memory.current", RECLAIMABLE_V2), ("memory.usage_in_bytes", RECLAIMABLE_V1)):
        usage = _numbers(group, file)
        if usage:
            stat = _memory_stat(group)
            return max(0, usage[0] - sum(stat.get(name, 0) for name in reclaimable))
    own = psutil.Process().memory_info()  # a sandbox may show a limit and no usage
    return own.rss - own.shared


def _memory_stat(group: Path) -> dict[str, int]:
    file = group / "memory.stat"
    lines = file.read_text().splitlines() if os.access(file, os.R_OK) else []
    return {name: int(value) for name, value in map(str.split, filter(None, lines))}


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
