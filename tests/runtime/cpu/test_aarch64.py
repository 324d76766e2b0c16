"""The check that `tests/compile_for_aarch64.py` makes of every kernel, on two that are quick to compile."""

import numba
import numpy as np
import pytest

from sagehop.runtime.cpu import simd
from sagehop.runtime.cpu.intrinsics import narrow, prefetch, take_ticket, trailing_zeros, widen
from tests.compile_for_aarch64 import CannotCompile, code_of, machine_code, recording

WITH_AN_X86_INTRINSIC = """
declare <4 x float> @llvm.x86.sse.rcp.ps(<4 x float>)
define <4 x float> @reciprocal(<4 x float> %x) {
  %result = call <4 x float> @llvm.x86.sse.rcp.ps(<4 x float> %x)
  ret <4 x float> %result
}
"""
ELF_MACHINE = slice(18, 20)
AARCH64 = 183


def every_portable_intrinsic(halves, floats, counter):
    prefetch(halves, 0)
    whole = simd.load(halves, 0, 64)
    some = simd.load_some(floats, 0, 64, take_ticket(counter))
    total = simd.add_scaled(simd.filled(64, floats[0]), widen(halves[0]), whole)
    larger = simd.where_larger(total, some, total, simd.zeros(64))
    simd.store(floats, 0, simd.where_same(larger, some, whole))
    simd.store_some(halves, 0, larger, counter[0])
    halves[0] = narrow(floats[1], halves)
    return trailing_zeros(simd.nonzero_bits(larger))


def test_our_intrinsics_compile_for_aarch64():
    function = numba.njit(every_portable_intrinsic, _nrt=False)  # Numba has optimised its runtime for this machine
    with recording() as modules:
        function(np.zeros(64, np.uint16), np.zeros(64, np.float32), np.zeros(1, np.int64))
    (code,) = code_of(function, modules)
    assert int.from_bytes(machine_code(code)[ELF_MACHINE], "little") == AARCH64


def test_an_x86_intrinsic_does_not():
    with pytest.raises(CannotCompile, match=r"llvm\.x86\.sse\.rcp\.ps"):
        machine_code(WITH_AN_X86_INTRINSIC)
