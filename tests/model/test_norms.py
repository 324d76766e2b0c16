import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from sagehop.model import norms
from sagehop.model.kernels import Activation


@pytest.mark.parametrize("kind", ["layer", "batch"])
@given(
    rows=st.sampled_from([0, 1, 3, 17, 2100]),
    width=st.sampled_from([3, 64, 101]),
    dtype=st.sampled_from([torch.float32, torch.bfloat16]),
    training=st.booleans(),
    threads=st.sampled_from([1, 3]),
)
def test_the_fused_norm_is_pygs_in_float64(set_threads, kind, rows, width, dtype, training, threads):
    set_threads(threads)
    torch.manual_seed(rows)
    norm, activation = norms.NORMS[kind](width).train(training), Activation(0.3, 5)
    for parameter in norm.parameters():
        torch.nn.init.normal_(parameter)
    oracle, grad = copy.deepcopy(norm).double(), torch.randn(rows, width).to(dtype)
    x = (torch.randn(rows, width) + 30 * (dtype == torch.float32)).to(dtype).requires_grad_()
    exact, out = x.detach().double().requires_grad_(), norms.activated(norm, x, activation, padded=False)
    assert "Fused" in out.grad_fn.name()
    expected = oracle(exact)
    tolerance = {"atol": 2e-3, "rtol": 1e-3} if dtype == torch.float32 else {"atol": 2e-2, "rtol": 2e-2}
    assert_close(out.double(), norms.ops.activate(expected, activation), **tolerance)
    wanted = torch.autograd.grad(expected * (out > 0) * activation.scale, [exact, *oracle.parameters()], grad.double())
    got = torch.autograd.grad(out, [x, *norm.parameters()], grad)
    assert_close((got, norm.state_dict()), (wanted, oracle.state_dict()), check_dtype=False, **tolerance)
