import os
from types import SimpleNamespace

import pytest

from sagehop.runtime import limits


def pretend(root, monkeypatch, membership, files):
    """Put the process in control groups that have these files."""
    for name, text in {**files, "membership": membership}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")
    monkeypatch.setattr(limits, "CGROUP_ROOT", root)
    monkeypatch.setattr(limits, "CGROUP_MEMBERSHIP", root / "membership")


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "max 100000"}, 8),
        ("0::/job/step", {"job/cpu.max": "100000 100000", "job/step/cpu.max": "max 100000"}, 1),
        ("3:cpu,cpuacct:/x", {"cpu,cpuacct/cpu.cfs_quota_us": "200", "cpu,cpuacct/cpu.cfs_period_us": "100"}, 2),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, 8),
    ],
)
def test_the_cores_are_the_fewest_that_any_group_allows(tmp_path, monkeypatch, membership, files, cores):
    pretend(tmp_path, monkeypatch, membership, files)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    assert limits.cpu_limit.__wrapped__() == cores


def v2(group, current, stat="", **limits):
    files = {f"{group}/memory.{name}": str(value) for name, value in {"max": "max", "high": "max", **limits}.items()}
    return files | {f"{group}/memory.current": str(current), f"{group}/memory.stat": stat}


def v1(group, usage, stat="", limit=9223372036854771712):
    files = {"limit_in_bytes": limit, "usage_in_bytes": usage, "stat": stat}
    return {f"memory/{group}/memory.{name}": str(value) for name, value in files.items()}


# 100 of processes' own, 200 of shared memory, 300 of page cache and, in v2, 10 of the kernel's caches.
STAT_V2 = "anon 100\nfile 500\nshmem 200\nactive_file 120\ninactive_file 180\nslab_reclaimable 10"
STAT_V1 = "active_file 1\ninactive_file 1\ntotal_cache 500\ntotal_active_file 120\ntotal_inactive_file 180"


@pytest.mark.parametrize(
    ("membership", "files", "free"),
    [
        ("0::/job", v2("job", 900), 5000),
        ("0::/job", v2("job", 900, max=1000), 100),
        ("0::/job", v2("job", 300, max=1000, high=700), 400),
        ("0::/job", v2("job", 800, high=700), 0),
        ("0::/job", v2("job", 610, STAT_V2, max=1000), 700),
        ("0::/job", v2("job", 100, max=9000), 5000),
        ("0::/job/step", v2("job", 900, max=1000) | v2("job/step", 100, max=800), 100),
        ("0::/job/step", v2("job", 200, max=1000) | v2("job/step", 100, high=300), 200),
        ("4:memory:/job", v1("job", 900), 5000),
        ("4:memory:/job", v1("job", 600, STAT_V1, limit=1000), 700),
        ("4:memory:/job/step\n0::/", v1("job", 900, limit=1000) | v1("job/step", 100), 100),
        ("4:memory:/pod/container", v1(".", 300, "hierarchical_memory_limit 1000"), 700),
        ("0::/", {"memory.max": "1000"}, 960),
    ],
)
def test_free_memory_is_the_least_that_any_group_has_left(tmp_path, monkeypatch, membership, files, free):
    pretend(tmp_path, monkeypatch, membership, files)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=5000))
    monkeypatch.setattr("psutil.Process.memory_info", lambda _: SimpleNamespace(rss=50, shared=10))
    assert limits.free_memory() == free
