import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from sagehop.model import norms
from sagehop.model.kernels import Activation, cpu_gram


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


@given(
    rows=st.sampled_from([0, 1, 95, 769, 5000]),
    width=st.sampled_from([0, 1, 6, 64, 65, 200]),
    threads=st.sampled_from([1, 3]),
)
def test_the_gram_matrix(set_threads, rows, width, threads):
    set_threads(threads)
    x = torch.randint(-9, 10, (rows, width)).double()
    x[rows // 3 :, : width * 2 // 3] = 0
    assert torch.equal(cpu_gram.gram(x.float()), torch.cat([x.T @ x, x.sum(0, keepdim=True)]))


INPUTS = {  # and whether a norm in training is folded
    "plain": (lambda x: x, True),
    "positive, of all sizes": (lambda x: x.abs() * torch.logspace(-3, 3, 20), True),
    "two values": (lambda x: (x > 0) * 0.1, True),
    "zeros": (lambda x: 0 * x, True),
    "far from zero": (lambda x: x + 300, False),
    "all nearly equal": (lambda x: x + 300 * x[:, :1], False),
    "few rows": (lambda x: x[:50], False),
    "learned": (lambda x: x.requires_grad_(), False),
}


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("biased", [True, False])
@pytest.mark.parametrize("name", INPUTS)
def test_batch_norm_folded_into_a_product_is_torchs_in_float64(name, biased, training):
    make, folds = INPUTS[name]
    x, linear = make(torch.randn(30_000, 20)), torch.nn.Linear(20, 33, bias=biased)
    norm, activation = norms.NORMS["batch"](33).train(training), Activation(0.3, 5)
    with torch.no_grad():
        linear.weight[0] -= linear.weight[0].mean()  # this output sees only the differences between inputs
        for tensor in (*norm.parameters(), norm.module.running_mean, norm.module.running_var):
            tensor.uniform_(0.5, 2)
    ours = torch.nn.Sequential(linear, norm)
    oracle, exact = copy.deepcopy(ours).double(), x.detach().double().requires_grad_(x.requires_grad)
    out = norms.after_linear(norm, x, linear.weight, linear.bias, activation, False, 40)
    assert len(out) == (40 if folds or not training else len(x))

    out, expected, grad = out[:40], oracle(exact)[:40], torch.randn(40, 33)
    got = torch.autograd.grad(out, [x] * x.requires_grad + [*ours.parameters()], grad)
    leaves = [exact] * x.requires_grad + [*oracle.parameters()]
    wanted = torch.autograd.grad(expected * (out > 0) * activation.scale, leaves, grad.double())
    share = 1e-5 if folds else 1e-2  # float32 loses that much on such inputs, in torch too
    largest = expected.abs().max().item()
    assert_close(out.double(), norms.ops.activate(expected, activation), atol=share * largest, rtol=0)
    largest = max(gradient.abs().max().item() for gradient in wanted)
    assert_close(got, wanted, atol=share * largest, rtol=0, check_dtype=False)
    assert_close(norm.state_dict(), oracle[1].state_dict(), atol=1e-4, rtol=1e-4, check_dtype=False)
