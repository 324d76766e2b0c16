"""Sampled sums in the Triton kernels, and in a padded, replayed step."""

import pytest
import torch
from torch.testing import assert_close

from sagehop.graph import Graph
from sagehop.model import ops
from sagehop.sampler import BlockLoader
from sagehop.train import Config
from tests.jobs import trainer_for

pytestmark = pytest.mark.usefixtures("poisoned")


@pytest.mark.parametrize("fanout", [3, 300])  # with 300, rows of the block and of its transpose hold whole segments
def test_the_kernels_scale_a_sum_and_its_gradient(gpu, fanout):
    degrees = torch.tensor([2, 0, 700, 5, 350, 1, 0, 9])
    indices = torch.randint(8, (int(degrees.sum()),)).clamp(max=3)
    graph = Graph.from_csr([0, *degrees.cumsum(0)], indices).to(gpu.device)
    (block,) = next(iter(BlockLoader(graph, [fanout]))).blocks
    x = torch.randn(8, 7, device=gpu.device, requires_grad=True)
    grad = torch.randn(8, 7, device=gpu.device)

    out = ops.aggregate(x, block, "sum", None, None, torch.float32)

    sources, targets = block.edge_index
    sample_sizes = degrees.clamp(min=1, max=fanout)
    scales = (degrees / sample_sizes).to(gpu.device)
    expected = torch.zeros_like(x).index_add(0, targets, x[sources] * scales[targets, None])
    assert_close(out, expected, atol=2e-3, rtol=1e-4)
    assert_close(torch.autograd.grad(out, x, grad), torch.autograd.grad(expected, x, grad), atol=2e-3, rtol=1e-4)


def test_a_replayed_step_scales_as_the_cpus_does(gpu, awkward):
    def losses(device):
        trainer = trainer_for(awkward, Config(fanouts=(3, 2), hidden=8, batch_size=12, aggr="sum", device=device))
        steps = torch.stack(list(trainer.steps(0))).cpu()
        trainer.close()
        return steps

    gpu.hurry(4096)
    with gpu.off():
        expected = losses("cpu")

    assert_close(losses("auto"), expected, atol=0, rtol=2e-4)
    assert gpu.replays == [2]  # all but the first of the GPU's three steps
