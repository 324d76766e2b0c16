"""Triton's real compilers, which need no GPU, on a cache that gets damaged."""

import functools
from pathlib import Path

import pytest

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
    import sagehop.runtime.cuda.triton_jit  # noqa: F401  (it sets the cache up)

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))


def cached(pattern):
    (path,) = Path("cache").glob(f"*/{pattern}")
    return path


@pytest.mark.parametrize("pattern", ["*.cubin", "*.ptx", "[!_]*.json", "__grp__*.json"])
def test_a_damaged_kernel_is_compiled_again_and_then_kept(pattern):
    from triton.backends.compiler import GPUTarget

    Path("store_one.ttir").write_text(KERNEL)
    compile_kernel = functools.partial(triton.compile, "store_one.ttir", GPUTarget("cuda", 80, 32))
    sound = compile_kernel().asm["cubin"]
    whole = cached(pattern).read_bytes()
    for name, damage in DAMAGES.items():
        damage(cached(pattern))
        assert compile_kernel().asm["cubin"] == sound and cached(pattern).read_bytes() == whole, name
    written = cached("*.cubin").stat().st_ino
    compile_kernel()
    assert cached("*.cubin").stat().st_ino == written


def test_a_damaged_launcher_is_built_again(monkeypatch):
    from triton.runtime import build

    with monkeypatch.context() as patch:
        patch.setattr(build, "_load_module_from_path", lambda name, path: None)  # a loaded file must not be edited
        build.compile_module_from_src(LAUNCHER, "launcher")
    DAMAGES["flipped"](cached("*.so"))
    damaged = cached("*.so").read_bytes()
    assert build.compile_module_from_src(LAUNCHER, "launcher").__doc__ == "It loaded."
    assert cached("*.so").read_bytes() != damaged
