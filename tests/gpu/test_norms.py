"""The GPU's norms on rows with padding, against PyG's in float64 on the real rows alone."""

import copy

import pytest
import torch
from torch.testing import assert_close

from sagehop.model.kernels import Activation, kernels_for, plain
from sagehop.model.layers.layer import Finished
from sagehop.model.norms.names import new_norm
from sagehop.model.norms.norm import norm_for
from sagehop.runtime.distributed.ranks import Ranks

pytestmark = pytest.mark.usefixtures("poisoned")

WIDTH = 10
PADDING_ROWS = 6
CLOSE = {"atol": 1e-4, "rtol": 1e-4, "check_dtype": False, "check_device": False}


def with_padding(rows):
    """Rows of padding hold finite values, which here are far from the real ones."""
    return torch.cat([rows, 100 + 50 * torch.randn(PADDING_ROWS, WIDTH)])


def padded_ids(nodes):
    return torch.nn.functional.pad(nodes, (0, PADDING_ROWS), value=-1)


@pytest.mark.parametrize("count", [0, 1, 17])
def test_the_moments_are_those_of_the_real_rows(gpu, count):
    real_rows = torch.randn(count, WIDTH)
    x = with_padding(real_rows).to(gpu.device)
    nodes = padded_ids(torch.arange(count, dtype=torch.int32)).to(gpu.device)

    counts, sums, squares = kernels_for(x).column_moments(x, nodes)

    assert counts.tolist() == [count] * WIDTH
    assert_close(sums, real_rows.sum(0), **CLOSE)
    assert_close(squares, real_rows.square().sum(0), **CLOSE)


@pytest.mark.parametrize("count", [1, 17])
@pytest.mark.parametrize(("kind", "training"), [("layer", True), ("batch", True), ("batch", False)])
def test_padding_reaches_no_output_gradient_or_running_statistic(gpu, kind, training, count):
    norm = new_norm(kind, WIDTH).train(training)
    for parameter in norm.parameters():
        torch.nn.init.normal_(parameter)
    oracle = copy.deepcopy(norm).double()
    norm.to(gpu.device)
    real_rows, real_grad = torch.randn(2, count, WIDTH)
    nodes = torch.randperm(50)[:count].int()

    x = with_padding(real_rows).to(gpu.device).requires_grad_()
    activation = Activation(0.3, key=5, nodes=padded_ids(nodes).to(gpu.device))
    out = norm_for(norm, Ranks()).activated(Finished(x), activation)
    grad_x, *grad_parameters = torch.autograd.grad(out, [x, *norm.parameters()], with_padding(real_grad).to(gpu.device))

    exact_x = real_rows.double().requires_grad_()
    mask = plain.activate(torch.ones(count, WIDTH), Activation(0.3, key=5, nodes=nodes))
    expected = oracle(exact_x).relu() * mask
    expected_x, *expected_parameters = torch.autograd.grad(
        expected, [exact_x, *oracle.parameters()], real_grad.double()
    )
    assert gpu.launches
    assert_close(out[:count], expected, **CLOSE)
    assert_close(grad_x[:count], expected_x, **CLOSE)
    assert_close(grad_parameters, expected_parameters, **CLOSE)
    assert_close(norm.state_dict(), oracle.state_dict(), **CLOSE)
    assert not out[count:].any()
    assert not grad_x[count:].any()
