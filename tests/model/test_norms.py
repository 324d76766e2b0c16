import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from sagehop.model import ops
from sagehop.model.kernels import Activation, cpu_gram
from sagehop.model.layers.layer import Finished, Product
from sagehop.model.norms.names import new_norm
from sagehop.model.norms.norm import norm_for
from sagehop.runtime.distributed.ranks import Ranks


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
    norm, activation = new_norm(kind, width).train(training), Activation(0.3, 5)
    for parameter in norm.parameters():
        torch.nn.init.normal_(parameter)
    oracle, grad = copy.deepcopy(norm).double(), torch.randn(rows, width).to(dtype)
    x = (torch.randn(rows, width) + 30 * (dtype == torch.float32)).to(dtype).requires_grad_()
    exact, out = x.detach().double().requires_grad_(), norm_for(norm, Ranks()).activated(Finished(x), activation)
    assert "Normalise" in out.grad_fn.name()
    expected = oracle(exact)
    tolerance = {"atol": 2e-3, "rtol": 1e-3} if dtype == torch.float32 else {"atol": 2e-2, "rtol": 2e-2}
    assert_close(out.double(), ops.activate(expected, activation), **tolerance)
    wanted = torch.autograd.grad(expected * (out > 0) * activation.scale, [exact, *oracle.parameters()], grad.double())
    got = torch.autograd.grad(out, [x, *norm.parameters()], grad)
    assert_close((got, norm.state_dict()), (wanted, oracle.state_dict()), check_dtype=False, **tolerance)


@pytest.mark.parametrize("kind", ["layer", "batch"])
@pytest.mark.parametrize("rows", [0, 1, 17])
@pytest.mark.parametrize("training", [True, False])
def test_the_plain_norm_is_pygs(kind, rows, training):
    norm = new_norm(kind, 5).double().train(training)
    for parameter in norm.parameters():
        torch.nn.init.normal_(parameter)
    oracle = copy.deepcopy(norm)
    x = torch.randn(rows, 5, dtype=torch.float64, requires_grad=True)

    def outcome(module, out):
        return out, torch.autograd.grad(out.sin().sum(), [x, *module.parameters()]), module.state_dict()

    ours = norm_for(norm, Ranks()).activated(Finished(x), Activation())
    assert_close(outcome(norm, ours), outcome(oracle, oracle(x).relu()))


@given(
    rows=st.sampled_from([0, 1, 95, 769, 5000]),
    width=st.sampled_from([0, 1, 6, 64, 65, 200]),
    threads=st.sampled_from([1, 3]),
)
def test_the_gram_matrix(set_threads, rows, width, threads):
    set_threads(threads)
    x = torch.randint(-9, 10, (rows, width)).double()
    x[rows // 3 :, : width * 2 // 3] = 0
    centre = torch.randint(-99, 99, (width,)).float()
    assert torch.equal(cpu_gram.gram(x.float() + centre, centre), torch.cat([x.T @ x, x.sum(0, keepdim=True)]))


INPUTS = {  # and whether a norm in training is folded
    "plain": (lambda x: x, True),
    "positive, of all sizes": (lambda x: x.abs() * torch.logspace(-3, 3, x.size(1)), True),
    "two values": (lambda x: (x > 0) * 0.1, True),
    "zeros": (lambda x: 0 * x, True),
    "far from zero": (lambda x: x + 300, True),
    "constant columns": (lambda x: torch.where(torch.arange(x.size(1)) < 8, x, 1.1), True),
    "imputed rows": (lambda x: torch.where(torch.rand(len(x), 1) < 0.05, x, 0.7), True),
    "rows of two kinds": (lambda x: x / 10 + torch.where(x[:, :1] > 0, 0.1, 0.7), False),
    "all nearly equal": (lambda x: x + 300 * x[:, :1], False),
    "few rows": (lambda x: x[:50], False),
    "learned": (lambda x: x.requires_grad_(), False),
}


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("biased", [True, False])
@pytest.mark.parametrize("name", INPUTS)
def test_batch_norm_folded_into_a_product_is_as_exact_as_torchs(name, biased, training):
    make, folds = INPUTS[name]
    x, linear = make(torch.randn(10_000, 130)), torch.nn.Linear(130, 70, bias=biased)
    norm, activation = new_norm("batch", 70).train(training), Activation(0.3, 5)
    with torch.no_grad():
        linear.weight[0] -= linear.weight[0].mean()  # this output sees only the differences between inputs
        linear.weight[1].abs_()  # and in this one, their rounding errors add up
        for tensor in (*norm.parameters(), norm.module.running_mean, norm.module.running_var):
            tensor.uniform_(0.5, 2)
    ours, grad = torch.nn.Sequential(linear, norm), torch.randn(40, 70)
    single, double = copy.deepcopy(ours), copy.deepcopy(ours).double()
    out = norm_for(norm, Ranks()).activated(Product(x, linear.weight, linear.bias), activation, rows_read=40)
    assert len(out) == (40 if folds or not training else len(x))

    def results(model, x, result):
        grads = torch.autograd.grad(result, [x] * x.requires_grad + [*model.parameters()], grad.to(x.dtype))
        return result, torch.cat([each.flatten() for each in grads]), *model[1].buffers()

    def torchs(model, x):
        return results(model, x, model(x)[:40] * (out[:40] > 0) * activation.scale)

    exact = torchs(double, x.detach().double().requires_grad_(x.requires_grad))
    kept = ops.activate(torch.ones(40, 70), activation) > 0
    assert ((out[:40] > 0) != (kept & (copy.deepcopy(double)(x.double())[:40] > 0))).sum() <= 2
    for got, rounded, wanted in zip(results(ours, x, out[:40]), torchs(single, x), exact, strict=True):
        assert (got - wanted).abs().max() <= 4 * (rounded - wanted).abs().max() + 2e-6 * wanted.abs().max()
