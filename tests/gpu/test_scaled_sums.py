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


@pytest.mark.parametrize("fanout", [3, 300])  # with 300, a row and a source's reverse have whole segments
def test_the_kernels_scale_a_sum_and_its_gradient(gpu, fanout):
    degrees = torch.tensor([2, 0, 700, 5, 350, 1, 0, 9])
    indices = torch.randint(8, (int(degrees.sum()),)).clamp(max=3)
    graph = Graph.from_csr([0, *degrees.cumsum(0)], indices).to(gpu.device)
    (block,) = next(iter(BlockLoader(graph, [fanout]))).blocks
    x, grad = torch.randn(8, 7, device=gpu.device, requires_grad=True), torch.randn(8, 7, device=gpu.device)
    sources, targets = block.edge_index
    weights = (degrees / degrees.clamp(min=1, max=fanout)).to(gpu.device)[targets, None]
    expected = torch.zeros_like(x).index_add(0, targets, x[sources] * weights)
    out = ops.aggregate(x, block, "sum", None, None, torch.float32)
    assert_close(*([each, *torch.autograd.grad(each, x, grad)] for each in (out, expected)), atol=2e-3, rtol=1e-4)


def test_a_replayed_step_scales_as_the_cpus_does(gpu, awkward):
    def losses(device):
        trainer = trainer_for(awkward, Config(fanouts=(3, 2), hidden=8, batch_size=12, aggr="sum", device=device))
        assert (trainer.plan.replays.training is not None) == (device == "auto")
        steps = torch.stack(list(trainer.steps(0))).cpu()
        trainer.close()
        return steps

    gpu.hurry(4096)
    with gpu.off():
        expected = losses("cpu")
    assert_close(losses("auto"), expected, atol=0, rtol=2e-4)
