import itertools

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chi2
from torch.testing import assert_close

from sagehop.model import ops
from sagehop.model.kernels import Activation, cpu, cpu_aggregate, cpu_linear, plain
from sagehop.runtime.hashing import Purpose, derive
from sagehop.sampler import Block

ALPHA = 1e-4


@settings(max_examples=150)
@given(
    rows=st.sampled_from([0, 1, 63, 65, 700, 2100, 4500]),
    widths=st.tuples(*[st.sampled_from([1, 47, 64, 104, 113, 200, 257])] * 2),
    rate=st.sampled_from([None, 0.0, 0.5, 1.0]),
    dtype=st.sampled_from([torch.float32, torch.bfloat16]),
    density=st.sampled_from([1, 0.05]),
    native=st.booleans(),
    threads=st.sampled_from([1, 3]),
)
def test_linear_matches_torch(monkeypatch, set_threads, rows, widths, rate, dtype, density, native, threads):
    monkeypatch.setattr(cpu_linear, "AMX", native)
    set_threads(threads)
    torch.manual_seed(rows)
    x, grad = torch.randn(rows, widths[0]).to(dtype), torch.randn(rows, widths[1]).to(dtype)
    x *= torch.rand(x.shape) < density
    weight, bias = (torch.randn(widths[::-1]) / widths[0] ** 0.5).to(dtype).float(), torch.randn(widths[1])
    activation = None if rate is None else Activation(rate, 5, torch.randperm(rows).int())
    leaves = [tensor.requires_grad_() for tensor in (x, weight, bias)]
    incoming = grad.clone()
    out = ops.linear(*leaves, activation)
    got = torch.autograd.grad(out, leaves, incoming)
    assert torch.equal(incoming, grad)

    exact = [leaf.detach().double().requires_grad_() for leaf in leaves]
    expected = torch.nn.functional.linear(*exact)
    tolerance = {"atol": 2e-3, "rtol": 1e-4} if dtype == torch.float32 else {"atol": 5e-2, "rtol": 2e-2}
    if activation:
        assert_close(out.double(), plain.activate(expected, activation), **tolerance)
        expected = expected * (out > 0) * activation.scale  # our own mask, as rounding can flip a sign
    assert_close(out.double(), expected, **tolerance)
    wanted = torch.autograd.grad(expected, exact, grad.double())
    assert_close(tuple(g.double() for g in got), wanted, **tolerance)

    # With no gradient for x, a sparse x drives the product, and a gated bf16 gradient is rounded first.
    got = torch.autograd.grad(ops.linear(x.detach(), weight, bias, activation), [weight, bias], grad)
    assert_close(tuple(g.double() for g in got), wanted[1:], **tolerance)


@settings(max_examples=100)
@given(
    width=st.sampled_from([10, 66, 141, 200]),
    outputs=st.sampled_from([5, 47, 130]),
    zeros=st.floats(0, 1),
    full=st.integers(0, 400),
    dtype=st.sampled_from([torch.float32, torch.bfloat16]),
    dense=st.booleans(),
)
def test_rows_that_start_with_zeros_or_have_no_gradient(monkeypatch, width, outputs, zeros, full, dtype, dense):
    """Small whole numbers, so that the sums are exact."""
    monkeypatch.setattr(cpu_linear, "SPARSE_BELOW", 0)
    monkeypatch.setattr(cpu_linear, "DENSE_ABOVE", -1 if dense else 1)
    x, weight, grad = (torch.randint(-1, 2, size).float() for size in ((400, width), (outputs, width), (400, outputs)))
    x[full:, : round(zeros * width)], grad[100:330] = 0, 0
    x[377, width // 3 & ~1] = grad[222, -1] = 1
    torch.set_flush_denormal(True)
    try:
        out = cpu.linear(x.to(dtype), weight, None, None)
        grads = cpu.linear_backward(grad.to(dtype), x.to(dtype), weight, None, 1.0, True)
    finally:
        torch.set_flush_denormal(False)
    expected = x @ weight.T, grad @ weight, grad.T @ x, grad.sum(0)
    assert_close((out, *grads), expected, atol=0, rtol=0, check_dtype=False)


@settings(max_examples=100)
@given(
    width=st.integers(1, 31),
    own=st.sampled_from([None, 3, 8, 50]),
    reduce=st.sampled_from(["sum", "mean", "max"]),
    dtype=st.sampled_from([torch.float32, torch.bfloat16]),
)
def test_narrow_strips_aggregate_as_plain_torch_does(monkeypatch, width, own, reduce, dtype):
    monkeypatch.setattr(cpu_aggregate, "NARROW_EDGES", 0)
    block = Block.from_edge_index(torch.stack([torch.randint(50, (300,)), (torch.rand(300) ** 3 * 38).long()]), 50, 40)
    x = (torch.rand(50, width).argsort(0) / 16 - 1).to(dtype).requires_grad_()  # no ties
    root, grad = torch.randn(40, own or 1).to(dtype), torch.randn(40, width + (own or width)).to(dtype)

    def results(x):
        out = ops.aggregate(x, block, reduce, root.to(x.dtype) if own else x, None, x.dtype)
        return out, *torch.autograd.grad(out, x, grad.to(x.dtype))

    tolerance = 1e-5 if dtype == torch.float32 else 1e-2
    assert_close(results(x), results(x.double()), atol=tolerance, rtol=tolerance, check_dtype=False)


def test_a_layer_with_no_inputs_is_its_bias():
    x, weight, bias = (torch.randn(shape, requires_grad=True) for shape in ((3, 0), (56, 0), (56,)))
    (out := ops.linear(x, weight, bias)).sum().backward()
    assert torch.equal(out, bias.expand(3, 56)) and (bias.grad == 3).all()


def test_bf16_rounds_as_torch_does():
    x = torch.cat([torch.randn(4000), 1 + torch.arange(8) * 2.0**-8, torch.tensor([torch.inf, torch.nan, 3.4e38, 0])])
    ours = cpu.linear(torch.ones(1, 1).bfloat16(), torch.zeros(len(x), 1), x, None)
    assert_close(ours[0], x.bfloat16(), atol=0, rtol=0, equal_nan=True)


def mask(rate, step=0, layer=0, seed=0, nodes=None, width=256):
    ones = torch.ones(20_000 if nodes is None else len(nodes), width)
    return ops.activate(ones, Activation(rate, derive(Purpose.DROPOUT, seed, step, layer), nodes))


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_dropout_is_uniform_and_every_pair_of_channels_is_independent(rate):
    out = mask(rate)
    assert out.unique().tolist() == pytest.approx([0, 1 / (1 - rate)])
    z = ((out == 0).double() - rate) / (rate * (1 - rate)) ** 0.5
    assert ALPHA < chi2.sf(float((z.sum(0) ** 2).sum()) / len(z), 256) < 1 - ALPHA
    assert ALPHA < chi2.sf(float((z.sum(1) ** 2).sum()) / 256, len(z)) < 1 - ALPHA
    pairs = (z.T @ z)[*torch.triu_indices(256, 256, 1)] ** 2 / len(z)
    assert ALPHA < chi2.sf(float(pairs.sum()), len(pairs)) < 1 - ALPHA
    assert chi2.sf(float(pairs.max()), 1) > ALPHA / len(pairs)


def test_dropout_is_independent_over_steps_layers_seeds_and_nodes():
    signs = [mask(0.5, width=64, **fields) - 1 for fields in ({}, {"step": 1}, {"layer": 1}, {"seed": 1})]
    for one, other in itertools.combinations([*signs, signs[0].roll(1, 0), signs[0].roll(256, 0)], 2):
        assert chi2.sf(float(((one.T @ other) ** 2).sum()) / len(one), 64 * 64) > ALPHA


def test_dropout_follows_the_node_on_every_backend(backend):
    nodes = torch.tensor([19_999, 3, 3], dtype=torch.int32)
    everyone = cpu.activate(torch.ones(20_000, 50), Activation(0.3, derive(Purpose.DROPOUT, 0, 0, 0)))
    assert_close(mask(0.3, nodes=nodes, width=50), everyone[nodes])
