import os

import pytest

from sagehop.runtime import limits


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
def test_cpu_quota(tmp_path, monkeypatch, membership, files, cores):
    pretend(tmp_path, monkeypatch, membership, files)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    assert limits.cpu_limit.__wrapped__() == cores


def test_memory_limit(tmp_path, monkeypatch):
    pretend(tmp_path, monkeypatch, "0::/", {"memory.max": "1000"})
    assert limits.free_memory() < 1000


def pretend(root, monkeypatch, membership, files):
    for name, text in {**files, "membership": membership}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")
    monkeypatch.setattr(limits, "CGROUP_ROOT", root)
    monkeypatch.setattr(limits, "CGROUP_MEMBERSHIP", root / "membership")
