import json
import os
import platform
import subprocess
import sys

import pytest

PROGRAM = """
import json, psutil, time, torch
from sagehop.runtime.process import allocator

def resident():
    return psutil.Process().memory_info().rss

def keeps_freed_memory(floats=50_000_000):
    before = resident()
    torch.ones(floats)
    return resident() - before > 150e6

LARGER = 60_000_000  # than a hole that the loop may have left in the heap, which glibc would fill again

start = resident()
kept = {"before": keeps_freed_memory()}
with allocator.Recycler() as outer:
    outer.start()
    with allocator.Recycler() as inner:
        inner.start()
    kept["inside"] = keeps_freed_memory()
kept["from inside"] = resident() - start > 150e6
kept["after"] = keeps_freed_memory(LARGER)
with allocator.Recycler() as recycler:
    recycler.start()
    allocator.free_memory = lambda: 0
    time.sleep(allocator.RECHECK_SECONDS)
    recycler.start()
    kept["when memory is short"] = keeps_freed_memory(LARGER)
print(json.dumps([moment for moment in kept if kept[moment]]))
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
@pytest.mark.parametrize(("tunables", "moments"), [("", ["inside"]), ("glibc.malloc.arena_max=2", [])])
def test_memory_is_kept_only_inside_the_loop_and_while_there_is_plenty(tunables, moments):
    output = subprocess.check_output([sys.executable, "-c", PROGRAM], env=os.environ | {"GLIBC_TUNABLES": tunables})
    assert json.loads(output) == moments
