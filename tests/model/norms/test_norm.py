"""The norms on the CPU, against PyG's modules in float64."""

import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from sagehop.model import ops
from sagehop.model.kernels import Activation
from sagehop.model.layers.layer import Finished, Product
from sagehop.model.norms.names import new_norm
from sagehop.model.norms.norm import norm_for
from sagehop.runtime.distributed.ranks import Ranks
from tests.model.comparing import gradients

ACTIVATION = Activation(0.3, key=5)
ROWS_READ = 40


def randomised(norm):
    for parameter in norm.parameters():
        torch.nn.init.normal_(parameter)
    return norm


def activated_like(ours, normalised):
    """The activation with the mask of our output, as rounding can flip a sign."""
    return torch.where(ours > 0, normalised * ACTIVATION.scale, 0)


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
    norm = randomised(new_norm(kind, width).train(training))
    oracle = copy.deepcopy(norm).double()
    grad = torch.randn(rows, width).to(dtype)
    mean = 30 if dtype == torch.float32 else 0  # far from zero, a careless variance loses its digits
    x = (torch.randn(rows, width) + mean).to(dtype).requires_grad_()

    out = norm_for(norm, Ranks()).activated(Finished(x), ACTIVATION)
    our_gradients = torch.autograd.grad(out, [x, *norm.parameters()], grad)

    exact_x = x.detach().double().requires_grad_()
    normalised = oracle(exact_x)
    exact_leaves = [exact_x, *oracle.parameters()]
    expected_gradients = torch.autograd.grad(activated_like(out, normalised), exact_leaves, grad.double())
    close = {"atol": 2e-3, "rtol": 1e-3} if dtype == torch.float32 else {"atol": 2e-2, "rtol": 2e-2}
    assert "Normalise" in out.grad_fn.name()  # so the kernels ran, and not the module
    assert_close(out.double(), ops.activate(normalised, ACTIVATION), **close)
    assert_close(our_gradients, expected_gradients, check_dtype=False, **close)
    assert_close(norm.state_dict(), oracle.state_dict(), check_dtype=False, **close)


@pytest.mark.parametrize("kind", ["layer", "batch"])
@pytest.mark.parametrize("rows", [0, 1, 17])
@pytest.mark.parametrize("training", [True, False])
def test_the_plain_norm_is_pygs(kind, rows, training):
    norm = randomised(new_norm(kind, 5).double().train(training))
    oracle = copy.deepcopy(norm)
    x = torch.randn(rows, 5, dtype=torch.float64, requires_grad=True)

    out = norm_for(norm, Ranks()).activated(Finished(x), Activation())

    expected = oracle(x).relu()
    assert_close(out, expected)
    assert_close(gradients(out, norm, x), gradients(expected, oracle, x))
    assert_close(norm.state_dict(), oracle.state_dict())


# Inputs made from standard normal ones: those for which a batch norm in training is folded, and the others.
FOLDED = {
    "plain": lambda x: x,
    "positive, of all sizes": lambda x: x.abs() * torch.logspace(-3, 3, x.size(1)),
    "two values": lambda x: torch.where(x > 0, 0.1, 0.0),
    "zeros": torch.zeros_like,
    "far from zero": lambda x: x + 300,
    "constant columns": lambda x: torch.where(torch.arange(x.size(1)) < 8, x, 1.1),
    "imputed rows": lambda x: torch.where(torch.rand(len(x), 1) < 0.05, x, 0.7),
}
NOT_FOLDED = {
    "rows of two kinds": lambda x: x / 10 + torch.where(x[:, :1] > 0, 0.1, 0.7),
    "all nearly equal": lambda x: x + 300 * x[:, :1],
    "few rows": lambda x: x[:50],
    "learned": lambda x: x.requires_grad_(),
}
INPUTS = FOLDED | NOT_FOLDED


def hard_linear_and_batch_norm(has_bias):
    linear = torch.nn.Linear(130, 70, bias=has_bias)
    norm = new_norm("batch", 70)
    with torch.no_grad():
        linear.weight[0] -= linear.weight[0].mean()  # this output sees only the differences between inputs
        linear.weight[1].abs_()  # and in this one, their rounding errors add up
        for tensor in (*norm.parameters(), norm.module.running_mean, norm.module.running_var):
            tensor.uniform_(0.5, 2)
    return torch.nn.Sequential(linear, norm)


def results_of(model, x, out, grad):
    """The output, all the gradients as one vector, and the running statistics."""
    leaves = list(model.parameters())
    if x.requires_grad:
        leaves.append(x)
    each_gradient = torch.autograd.grad(out, leaves, grad.to(x.dtype))
    return [out, torch.cat([gradient.flatten() for gradient in each_gradient]), *model.buffers()]


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("has_bias", [True, False])
@pytest.mark.parametrize("name", INPUTS)
def test_batch_norm_folded_into_a_product_is_as_exact_as_torchs(name, has_bias, training):
    x = INPUTS[name](torch.randn(10_000, 130))
    exact_x = x.detach().double().requires_grad_(x.requires_grad)
    model = hard_linear_and_batch_norm(has_bias).train(training)
    in_float32 = copy.deepcopy(model)
    in_float64 = copy.deepcopy(model).double()
    linear, norm = model
    grad = torch.randn(ROWS_READ, 70)

    out = norm_for(norm, Ranks()).activated(Product(x, linear.weight, linear.bias), ACTIVATION, rows_read=ROWS_READ)

    is_folded = name in FOLDED or not training
    assert len(out) == (ROWS_READ if is_folded else len(x))
    out = out[:ROWS_READ]
    exact_normalised = in_float64(exact_x)[:ROWS_READ]
    flipped_signs = (out > 0) != (ops.activate(exact_normalised, ACTIVATION) > 0)
    assert flipped_signs.sum() <= 2
    our_results = results_of(model, x, out, grad)
    torchs_results = results_of(in_float32, x, activated_like(out, in_float32(x)[:ROWS_READ]), grad)
    exact_results = results_of(in_float64, exact_x, activated_like(out, exact_normalised), grad)
    for ours, torchs, exact in zip(our_results, torchs_results, exact_results, strict=True):
        our_error = (ours - exact).abs().max()
        torchs_error = (torchs - exact).abs().max()
        assert our_error <= 4 * torchs_error + 2e-6 * exact.abs().max()
