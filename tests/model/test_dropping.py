"""The `dropout` that users call in a model of their own."""

import pytest
import torch
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from sagehop.model import dropout


@pytest.mark.parametrize("shape", [(50_000,), (500, 100), (50, 10, 100), (50_000, 1)], ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
def test_it_drops_at_the_rate_and_scales_the_rest_and_their_gradient(shape, dtype):
    reversed_x = torch.randn(shape[::-1], dtype=dtype, requires_grad=True)
    x = reversed_x.permute(*reversed(range(len(shape))))  # not contiguous
    grad = torch.randn(shape, dtype=dtype)

    out = dropout(x, 0.75)

    factors = torch.where(out != 0, 4, 0)
    assert out.dtype == dtype
    assert factors.float().mean() == pytest.approx(1, abs=0.04)  # 5 standard deviations
    assert_close(out, x * factors)
    (grad_x,) = torch.autograd.grad(out.mul_(2), x, grad)  # the output may be edited in place
    assert_close(grad_x, 2 * grad * factors)


def test_masks_follow_torchs_seed_but_are_not_torchs():
    x = torch.ones(100, 100)

    def two_masks(function):
        torch.manual_seed(3)
        return function(x), function(x)

    first, second = two_masks(dropout)
    first_again, second_again = two_masks(dropout)

    assert torch.equal(first, first_again)
    assert torch.equal(second, second_again)
    for other in (second, *two_masks(torch.nn.functional.dropout)):
        assert not torch.equal(first, other)


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpointed_call_repeats_its_mask(reentrant):
    x = torch.ones(100, 100, requires_grad=True)

    out = checkpoint(lambda x: dropout(x).square(), x, use_reentrant=reentrant)
    out.sum().backward()

    assert torch.equal(x.grad, 2 * out)


def test_evaluation_and_extreme_rates_are_as_in_torch():
    x = torch.ones(100, 100)

    assert dropout(x, training=False) is x
    assert dropout(x, 0.0) is x
    assert not dropout(x, 1.0).any()
    with pytest.raises(ValueError, match="between 0 and 1"):
        dropout(x, 1.5)


def test_it_compiles():
    compiled = torch.compile(dropout, backend="eager", fullgraph=True)

    assert compiled(torch.ones(100, 100)).unique().tolist() == [0, 2]


def test_it_works_in_place():
    x = torch.ones(100, 100)

    assert dropout(x, inplace=True) is x
    assert x.unique().tolist() == [0, 2]
