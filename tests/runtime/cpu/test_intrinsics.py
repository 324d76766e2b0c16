import numba
import numpy as np
import pytest

from sagehop.runtime.cpu.intrinsics import trailing_zeros


@numba.njit
def count_trailing_zeros(bits):
    return trailing_zeros(bits)


@pytest.mark.parametrize(("bits", "zeros"), [(0b1, 0), (0b101000, 3), (2**63, 63), (0, 64)])
def test_trailing_zeros(bits, zeros):
    assert count_trailing_zeros(np.uint64(bits)) == zeros
