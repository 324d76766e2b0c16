"""The differentiable operations on the CPU, against torch in float64."""

import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from sagehop.model import ops
from sagehop.model.kernels import Activation, cpu_aggregate, cpu_linear, plain
from sagehop.sampler import Block

WIDTHS = st.sampled_from([1, 47, 64, 104, 113, 200, 257])
DTYPES = st.sampled_from([torch.float32, torch.bfloat16])


def in_float64(tensors):
    return [tensor.double() for tensor in tensors]


@settings(max_examples=150)
@given(
    rows=st.sampled_from([0, 1, 63, 65, 700, 2100, 4500]),
    widths=st.tuples(WIDTHS, WIDTHS),
    rate=st.sampled_from([None, 0.0, 0.5, 1.0]),
    dtype=DTYPES,
    density=st.sampled_from([1, 0.05]),
    amx=st.booleans(),
    threads=st.sampled_from([1, 3]),
)
def test_linear_matches_torch(monkeypatch, set_threads, rows, widths, rate, dtype, density, amx, threads):
    monkeypatch.setattr(cpu_linear, "AMX", amx)
    set_threads(threads)
    torch.manual_seed(rows)
    in_channels, out_channels = widths
    x = torch.randn(rows, in_channels).to(dtype)
    grad = torch.randn(rows, out_channels).to(dtype)
    x = torch.where(torch.rand(x.shape) < density, x, 0)
    weight = (torch.randn(out_channels, in_channels) / in_channels**0.5).to(dtype).float()
    bias = torch.randn(out_channels)
    activation = None if rate is None else Activation(rate, key=5, nodes=torch.randperm(rows).int())
    leaves = [tensor.requires_grad_() for tensor in (x, weight, bias)]
    grad_before = grad.clone()

    out = ops.linear(x, weight, bias, activation)
    gradients = torch.autograd.grad(out, leaves, grad)
    # With no gradient for x, a sparse x drives the product, and a gated bf16 gradient is rounded first.
    parameter_gradients = torch.autograd.grad(ops.linear(x.detach(), weight, bias, activation), [weight, bias], grad)

    exact_leaves = [leaf.detach().double().requires_grad_() for leaf in leaves]
    expected = torch.nn.functional.linear(*exact_leaves)
    close = {"atol": 2e-3, "rtol": 1e-4} if dtype == torch.float32 else {"atol": 5e-2, "rtol": 2e-2}
    if activation is not None:
        assert_close(out.double(), plain.activate(expected, activation), **close)
        expected = torch.where(out > 0, expected * activation.scale, 0)  # our own mask, as rounding can flip a sign
    expected_gradients = torch.autograd.grad(expected, exact_leaves, grad.double())
    assert_close(out.double(), expected, **close)
    assert_close(in_float64(gradients), expected_gradients, **close)
    assert_close(in_float64(parameter_gradients), expected_gradients[1:], **close)
    assert torch.equal(grad, grad_before)


def test_a_layer_with_no_inputs_is_its_bias():
    x = torch.empty(3, 0, requires_grad=True)
    weight = torch.empty(56, 0, requires_grad=True)
    bias = torch.randn(56, requires_grad=True)

    out = ops.linear(x, weight, bias)
    out.sum().backward()

    assert torch.equal(out, bias.expand(3, 56))
    assert (bias.grad == 3).all()


@settings(max_examples=100)
@given(
    width=st.integers(1, 31),
    root_width=st.sampled_from([None, 3, 8, 50]),  # with None, the targets are the first sources
    reduce=st.sampled_from(["sum", "mean", "max"]),
    dtype=DTYPES,
)
def test_narrow_strips_aggregate_as_plain_torch_does(monkeypatch, width, root_width, reduce, dtype):
    monkeypatch.setattr(cpu_aggregate, "NARROW_EDGES", 0)
    sources = torch.randint(50, (300,))
    targets = (torch.rand(300) ** 3 * 38).long()  # of very uneven degrees
    block = Block.from_edge_index(torch.stack([sources, targets]), 50, 40)
    x = (torch.rand(50, width).argsort(0) / 16 - 1).to(dtype).requires_grad_()  # no column has a tie
    roots = None if root_width is None else torch.randn(40, root_width).to(dtype)
    grad = torch.randn(40, width + (root_width or width)).to(dtype)

    def output_and_gradient(x_src):
        x_dst = x_src if roots is None else roots.to(x_src.dtype)
        out = ops.aggregate(x_src, block, reduce, x_dst, None, x_src.dtype)
        return out, torch.autograd.grad(out, x_src, grad.to(x_src.dtype))

    tolerance = 1e-5 if dtype == torch.float32 else 1e-2
    expected = output_and_gradient(x.double())
    assert_close(output_and_gradient(x), expected, atol=tolerance, rtol=tolerance, check_dtype=False)
