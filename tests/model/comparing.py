"""Our modules beside PyG's with the same weights, and the comparison of their results."""

import torch
import torch_geometric.nn as pyg
from torch.testing import assert_close

from sagehop.model import GraphSAGE, SAGEConv

SEEDS = [0, 7, 7, 55, 3, 0, 12]  # of the awkward graph: a hub, repeats and an isolated node


def twin_convs(*args, **kwargs):
    """Our layer and PyG's."""
    ours = SAGEConv(*args, **kwargs)
    theirs = pyg.SAGEConv(*args, **kwargs)
    theirs.load_state_dict(ours.state_dict())
    return ours, theirs


def twin_models(num_layers, **options):
    """Our model and PyG's for the awkward graph, in evaluation mode, with norms that are far from the identity."""
    ours = GraphSAGE(9, 16, num_layers, 3, **options)
    theirs = pyg.GraphSAGE(9, 16, num_layers, 3, **options)
    for tensor in ours.norms.state_dict().values():
        if tensor.is_floating_point():
            tensor.uniform_(0.5, 1.5)
    theirs.load_state_dict(ours.state_dict())
    return ours.eval(), theirs.eval()


def gradients(out, module, *inputs):
    """Of a loss that weighs each output differently: those of the inputs, and then of the module's parameters."""
    return torch.autograd.grad(out.sin().sum(), [*inputs, *module.parameters()])


def assert_same(ours, theirs, inputs, run, run_theirs=None):
    """`run(module, *inputs)` gives the same output for both, and the same gradients of inputs and parameters."""
    results = _output_and_gradients(ours, inputs, run)
    expected = _output_and_gradients(theirs, inputs, run_theirs or run)
    assert_close(results, expected, atol=2e-4, rtol=1e-4)


def _output_and_gradients(module, inputs, run):
    leaves = [x.clone().requires_grad_() for x in inputs]
    out = run(module, *leaves)
    grad = torch.randn(out.shape, generator=torch.Generator().manual_seed(1), dtype=out.dtype)
    return out, torch.autograd.grad(out, [*leaves, *module.parameters()], grad, materialize_grads=True)
