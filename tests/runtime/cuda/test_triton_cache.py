"""Triton's real compilers, which need no GPU, on a cache that gets damaged."""

import functools
import os
from pathlib import Path
from unittest import mock

import pytest
import torch

from tests.damage import DAMAGES

triton = pytest.importorskip("triton")

KERNEL = """
module {
  tt.func public @store_one(%out: !tt.ptr<i32>) {
    %one = arith.constant 1 : i32
    tt.store %out, %one : !tt.ptr<i32>
    tt.return
  }
}
"""
LAUNCHER = """
#include <Python.h>
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "launcher", "It loaded.", -1};
PyMODINIT_FUNC PyInit_launcher(void) { return PyModule_Create(&definition); }
"""


@pytest.fixture(autouse=True)
def _empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture
def our_cache():
    from sagehop.runtime.cuda import triton_cache

    with triton_cache.in_use():
        yield


def cached(pattern):
    (path,) = Path("cache").glob(f"*/{pattern}")
    return path


@pytest.mark.parametrize("pattern", ["*.cubin", "*.ptx", "[!_]*.json", "__grp__*.json"])
def test_a_damaged_kernel_is_compiled_again_and_then_kept(our_cache, pattern):
    from triton.backends.compiler import GPUTarget

    Path("store_one.ttir").write_text(KERNEL)
    compile_kernel = functools.partial(triton.compile, "store_one.ttir", GPUTarget("cuda", 80, 32))
    sound = compile_kernel().asm["cubin"]
    whole = cached(pattern).read_bytes()
    for name, damage in DAMAGES.items():
        damage(cached(pattern))
        assert compile_kernel().asm["cubin"] == sound, name
        assert cached(pattern).read_bytes() == whole, name
    written = cached("*.cubin").stat().st_ino
    compile_kernel()
    assert cached("*.cubin").stat().st_ino == written


def test_a_damaged_launcher_is_built_again(our_cache):
    from triton.runtime import build

    with mock.patch.object(build, "_load_module_from_path"):  # a loaded file must not be edited
        build.compile_module_from_src(LAUNCHER, "launcher")
    DAMAGES["flipped"](cached("*.so"))
    damaged = cached("*.so").read_bytes()
    assert build.compile_module_from_src(LAUNCHER, "launcher").__doc__ == "It loaded."
    assert cached("*.so").read_bytes() != damaged


def manager_in_a_launch():
    """The cache manager that Triton would get if it had to compile during a launch of one of our kernels."""
    from triton.runtime.cache import get_cache_manager

    from sagehop.runtime.cuda.triton_jit import Kernel

    def body(out):
        pass

    managers = []
    kernel = Kernel(body)
    kernel.compiled = {(1,): lambda *args, **constants: managers.append(get_cache_manager("00"))}
    kernel((1,), torch.zeros(1))
    return managers[0]


def test_our_manager_and_folder_serve_only_our_launches(monkeypatch, tmp_path):
    from sagehop.runtime.cuda.triton_cache import CheckedFiles

    monkeypatch.delenv("TRITON_CACHE_DIR")
    monkeypatch.delenv("TRITON_HOME", raising=False)
    monkeypatch.setenv("SAGEHOP_CACHE", str(tmp_path))
    environment = dict(os.environ)
    knobs = triton.knobs.cache.knobs

    manager = manager_in_a_launch()

    assert isinstance(manager, CheckedFiles)
    assert Path(manager.cache_dir).parent == tmp_path / "triton"
    assert dict(os.environ) == environment
    assert triton.knobs.cache.knobs == knobs


def test_with_nowhere_to_write_a_temporary_folder_serves(monkeypatch, tmp_path):
    monkeypatch.delenv("TRITON_CACHE_DIR")
    Path("file").touch()
    monkeypatch.setenv("SAGEHOP_CACHE", str(tmp_path / "file/cache"))
    assert Path(manager_in_a_launch().put(b"code", "kernel.cubin")).read_bytes() == b"code"


def test_the_programs_own_manager_stays(monkeypatch):
    from triton.runtime.cache import FileCacheManager

    monkeypatch.setenv("TRITON_CACHE_MANAGER", "triton.runtime.cache:FileCacheManager")
    assert type(manager_in_a_launch()) is FileCacheManager
