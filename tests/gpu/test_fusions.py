"""The operations that only a GPU fuses, against the same in plain torch and float64."""

import pytest
import torch
from torch.nn.functional import cross_entropy, pad
from torch.testing import assert_close

from sagehop.model import GraphSAGE, gpu_ops
from sagehop.model.kernels import Activation, plain
from sagehop.runtime.hashing import Purpose, derive
from sagehop.sampler import Block, BlockLoader

pytestmark = pytest.mark.usefixtures("poisoned")

CLOSE = {"atol": 1e-4, "rtol": 1e-4}


def on(gpu, *tensors):
    return [tensor.detach().to(gpu.device).requires_grad_() for tensor in tensors]


def in_float64(*tensors):
    return [tensor.detach().double().requires_grad_() for tensor in tensors]


def with_gradients(out, grad, inputs):
    gradients = torch.autograd.grad(out, inputs, grad.to(out))
    return [each.detach().cpu().double() for each in (out, *gradients)]


@pytest.mark.parametrize(("width", "fanout", "rate"), [(3, 1, 0.0), (47, 7, 0.5), (300, 8, 0.3), (8, 31, 0.5)])
def test_a_mean_that_activates_what_it_reads_is_the_mean_of_the_activated(gpu, width, fanout, rate):
    gpu.hurry(4096 if fanout > 8 else 1024)
    num_src, num_dst = 90, 24
    degrees = torch.randint(fanout + 1, (num_dst,)).index_fill_(0, torch.arange(12), fanout)
    degrees[-1] = 0
    indptr = pad(degrees.cumsum(0), (1, 0))
    indices = torch.randint(num_src - 5, (int(indptr[-1]),), dtype=torch.int32)  # the last sources are never read
    indices[torch.rand(len(indices)) < 0.7] = 30  # with the largest fanout, a hub of the transposed block
    nodes = torch.randperm(1000)[:num_src].int()
    tensors = torch.randn(num_src, 5), torch.randn(width, 5), torch.randn(width)
    grad = torch.randn(num_dst, 2 * width)

    x, weight, bias = inputs = in_float64(*tensors)
    mask = plain.activate(torch.ones(num_src, width), Activation(rate, derive(Purpose.DROPOUT, 1, 7, 2), nodes))
    h = (x @ weight.T + bias).relu() * mask
    sums = h.new_zeros(num_dst, width).index_add(0, torch.repeat_interleave(degrees), h[indices])
    expected = with_gradients(torch.cat([sums / degrees.clamp(min=1)[:, None], h[:num_dst]], 1), grad, inputs)

    key = derive(Purpose.DROPOUT, 1, torch.tensor([7], device=gpu.device), 2)
    block = Block.trusted(indptr, indices, num_src, fanout).to(gpu.device)
    inputs = on(gpu, *tensors)
    out = gpu_ops.aggregate_of_product(*inputs, Activation(rate, key, nodes.to(gpu.device)), block)

    assert_close(with_gradients(out, grad, inputs), expected, **CLOSE)


@pytest.mark.parametrize(
    ("options", "is_deferred"), [({}, True), ({"aggr": "max"}, False), ({"residual": True}, False)], ids=str
)
def test_a_hidden_output_is_written_only_where_it_must_be(gpu, awkward, options, is_deferred):
    gpu.hurry()
    graph = awkward.to(gpu.device)
    model = GraphSAGE(graph.num_features, 8, 2, 3, dropout=0.5, **options).to(gpu.device)

    model(graph.x, next(iter(BlockLoader(graph, [2, 2], batch_size=4)))).sum().backward()

    assert ("_gate" in [launch.name for launch in gpu.launches]) != is_deferred


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_joined_weights_and_their_gradients_are_cats(gpu, dtype):
    tensors = torch.randn(9, 100), torch.randn(9, 201)
    grad = torch.randn(9, 301).to(dtype)
    inputs = on(gpu, *tensors)

    whole, *gradients = with_gradients(gpu_ops.joined(*inputs, dtype), grad, inputs)

    assert torch.equal(whole, torch.cat(tensors, 1).to(dtype).double())
    assert torch.equal(torch.cat(gradients, 1), grad.double())


@pytest.mark.parametrize("classes", [2, 47, 700])
def test_the_loss_and_its_gradient_are_torchs_and_leave_padding_out(gpu, classes):
    labels = torch.randint(classes, (30,))
    seeds = torch.tensor([4, 29, 4, 0, 17, -1, -1])
    logits = 30 * torch.randn(7, classes)
    logits[1, : classes // 2] = -torch.inf
    labels[29] = classes - 1
    logits[5:] = torch.nan
    grad = torch.tensor(0.25)

    (exact,) = inputs = in_float64(logits)
    expected = with_gradients(cross_entropy(exact[:5], labels[seeds[:5]], reduction="sum"), grad, inputs)

    inputs = on(gpu, logits)
    loss = gpu_ops.summed_cross_entropy(*inputs, labels.to(gpu.device), seeds.to(gpu.device))

    assert_close(with_gradients(loss, grad, inputs), expected, **CLOSE)


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_diverged_output_gives_a_loss_that_is_not_finite(gpu, value):
    logits = torch.tensor([[0.0, value, 1.0]], device=gpu.device)
    zero = torch.zeros(1, dtype=torch.int64, device=gpu.device)
    assert not gpu_ops.summed_cross_entropy(logits, zero, zero).isfinite()
