import os
import platform
import subprocess
import sys

import pytest

PROGRAM = """
import psutil, sys, time, torch
from sagehop.runtime.process import allocator

def kept():
    before = psutil.Process().memory_info().rss
    torch.ones(50_000_000)
    return psutil.Process().memory_info().rss - before > 150e6

start, seen = psutil.Process().memory_info().rss, [kept()]
with allocator.Recycler() as outer:
    outer.start()
    with allocator.Recycler() as inner:
        inner.start()
    seen.append(kept())
seen += [psutil.Process().memory_info().rss - start > 150e6, kept()]
with allocator.Recycler() as short:
    short.start()
    allocator.free_memory = lambda: 0
    time.sleep(allocator.RECHECK_SECONDS)
    short.start()
    seen.append(kept())
print(seen)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
@pytest.mark.parametrize("tuned", ["", "glibc.malloc.arena_max=2"])
def test_memory_is_kept_only_inside_the_loop_and_while_there_is_plenty(tuned):
    environment = os.environ | {"GLIBC_TUNABLES": tuned}
    out = subprocess.run([sys.executable, "-c", PROGRAM], env=environment, capture_output=True, text=True, check=True)
    assert out.stdout.strip() == str([False, not tuned, False, False, False])
