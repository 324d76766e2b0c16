"""A new dispatcher of the same function stands for a new process: it knows only what is on disk."""

import errno
import runpy
from pathlib import Path

import llvmlite
import numba
import numpy as np
import pytest
from numba.core.registry import cpu_target

from sagehop.runtime.cpu.jit import compiled
from tests.damage import DAMAGES


def double(value):
    return value + value


@pytest.fixture(autouse=True)
def _empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("SAGEHOP_CACHE", str(tmp_path / "cache"))


def compilations():
    """How many of two signatures a fresh start has to compile."""
    function = compiled(double)
    assert function(np.int32(3)) == 6
    assert function(0.25) == 0.5
    return function.stats.cache_misses.total()


def files():
    return [path for path in Path("cache").rglob("*") if path.is_file()]


@pytest.mark.parametrize("damage", DAMAGES.values(), ids=DAMAGES)
def test_damaged_code_is_compiled_again_and_then_kept(damage):
    assert compilations() == 2
    for path in files():
        damage(path)
    assert compilations() == 2
    assert compilations() == 0


def test_one_signatures_code_is_not_taken_for_anothers():
    compilations()
    first, second = files()
    first.write_bytes(second.read_bytes())
    assert compilations() == 1
    assert compilations() == 0


def test_an_edited_function_is_compiled_again(monkeypatch):
    monkeypatch.syspath_prepend(".")
    for constant in (1, 22):  # the bytecode is the same
        Path("edited.py").write_text(f"def constant():\n    return {constant}\n")
        assert compiled(runpy.run_path("edited.py", run_name="edited")["constant"])() == constant


def test_closures_of_one_function_do_not_share_code():
    def constant(value):
        return compiled(lambda: value)

    assert constant(1)() == 1
    assert constant(2)() == 2


def test_nothing_is_written_until_a_function_is_called():
    compiled(double)
    assert not Path("cache").exists()


def test_a_full_disk_stops_nothing_and_leaves_nothing(monkeypatch):
    def fail(path, content):
        path.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fail)
    assert compilations() == 2
    assert files() == []


def test_each_compiler_and_processor_has_a_folder_of_its_own(monkeypatch):
    codegen = cpu_target.target_context.codegen()
    system, processor, features = codegen.magic_tuple()
    compilations()
    for owner, name, value in [
        (numba, "__version__", "0.1"),
        (llvmlite, "__version__", "0.1"),
        (codegen, "magic_tuple", lambda: (system, "other", features)),
        (codegen, "magic_tuple", lambda: (system, processor, "+other")),
    ]:
        with monkeypatch.context() as patch:
            patch.setattr(owner, name, value)
            assert compilations() == 2
    assert len({path.parent for path in files()}) == 5
