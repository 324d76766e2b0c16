import pytest
import torch
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from sagehop.model import dropout


@pytest.mark.parametrize("shape", [(50_000,), (500, 100), (50, 10, 100), (50_000, 1)], ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
def test_the_rate_the_scale_and_the_gradient(shape, dtype):
    x = torch.randn(shape[::-1], dtype=dtype, requires_grad=True)
    strided, grad = x.permute(*reversed(range(x.dim()))), torch.randn(shape, dtype=dtype)
    out = dropout(strided, 0.75)
    factors = (out != 0) * 4
    assert out.dtype == dtype and factors.float().mean() == pytest.approx(1, abs=0.04)  # 5 deviations
    assert_close(out, strided * factors)
    assert_close(torch.autograd.grad(out.mul_(2), strided, grad)[0], 2 * grad * factors)


def test_masks_follow_torchs_seed_and_are_its_own():
    x, masks = torch.ones(100, 100), []
    for function in (dropout, dropout, torch.nn.functional.dropout):
        torch.manual_seed(3)
        masks += [function(x), function(x)]
    assert [torch.equal(masks[0], mask) for mask in masks] == [True, False, True, False, False, False]


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpointed_call_repeats_its_mask(reentrant):
    x = torch.ones(100, 100, requires_grad=True)
    (out := checkpoint(lambda x: dropout(x).square(), x, use_reentrant=reentrant)).sum().backward()
    assert torch.equal(x.grad, 2 * out)


def test_the_rest_is_torchs():
    x = torch.ones(100, 100)
    assert dropout(x, training=False) is x and dropout(x, 0.0) is x and not dropout(x, 1.0).any()
    assert torch.compile(dropout, backend="eager", fullgraph=True)(x).unique().tolist() == [0, 2]
    assert dropout(x, inplace=True) is x and x.unique().tolist() == [0, 2]
    with pytest.raises(ValueError, match="between 0 and 1"):
        dropout(x, 1.5)
