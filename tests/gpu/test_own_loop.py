"""The loader, the model and the layer on a GPU, as a user's own training loop calls them."""

import copy

import pytest
import torch
import torch_geometric.nn as pyg
from torch.testing import assert_close

from sagehop.graph.types import NODE
from sagehop.model import GraphSAGE, SAGEConv
from sagehop.runtime import InputError
from sagehop.runtime.cuda import devices
from sagehop.sampler import BlockLoader

CLOSE = {"atol": 2e-4, "rtol": 1e-3, "check_device": False}


def results_of_a_step(model, graph, learned_features):
    batch = next(iter(BlockLoader(graph, [4, 3], [0, 7, 7, 55, 3, 12], seed=0)))
    x = graph.x.clone().requires_grad_(learned_features)
    leaves = list(model.parameters())
    if learned_features:
        leaves.append(x)
    out = model(x, batch, dropout_key=(1, 2))
    return {"out": out, "gradients": torch.autograd.grad(out.sin().sum(), leaves), "buffers": list(model.buffers())}


@pytest.mark.parametrize(
    ("options", "learned_features"),
    [
        ({"norm": "batch", "residual": True}, False),
        ({"aggr": "max", "project": True}, False),
        ({"normalize": True, "root_weight": False}, True),
        ({"aggr": "min", "norm": "batch"}, False),  # PyG's path, on exactly sized blocks
    ],
    ids=str,
)
def test_a_padded_batch_gives_the_cpus_output_and_gradients(gpu, awkward, poisoned, options, learned_features):
    cpu_model = GraphSAGE(9, 16, 2, 3, dropout=0.3, **options)
    gpu_model = copy.deepcopy(cpu_model).to(gpu.device)
    with gpu.off():
        expected = results_of_a_step(cpu_model, awkward, learned_features)

    results = results_of_a_step(gpu_model, awkward.to(gpu.device), learned_features)

    assert_close(results, expected, **CLOSE)


def test_a_hook_sees_no_padding(gpu, awkward):
    graph = awkward.to(gpu.device)
    model = GraphSAGE(9, 8, 2, norm="layer").to(gpu.device)
    rows_seen = []
    model.norms[0].register_forward_hook(lambda module, inputs, out: rows_seen.append(len(out)))
    batch = next(iter(BlockLoader(graph, [4, 3], [55, 3])))

    model(graph.x, batch)

    assert rows_seen == [batch.blocks[0].num_dst]
    assert rows_seen[0] < len(batch.padded_hops[0].targets[NODE])


def test_an_edited_block_is_checked_and_never_reaches_the_padded_one(gpu, awkward):
    graph = awkward.to(gpu.device)
    model = GraphSAGE(9, 8, 2).to(gpu.device)
    batch = next(iter(BlockLoader(graph, [4, 3], [0, 3])))
    before = model(graph.x, batch)

    block = batch.blocks[1]
    block.indices[0] = 10**9

    assert_close(model(graph.x, batch), before)
    with pytest.raises(InputError, match="out of range"):
        model.convs[1](torch.zeros(block.num_src, 8, device=gpu.device), block)


def test_inference_mode_and_a_default_device_change_nothing(gpu, awkward):
    """A tensor made with no device would land on `meta`, and fail or spoil the result."""
    gpu.hurry(4096)
    graph = awkward.to(gpu.device)
    model = GraphSAGE(9, 16, 2, 2, aggr="max", norm="batch").to(gpu.device)

    def sample_and_compute():
        batch = next(iter(BlockLoader(graph, [3, 3], graph.train, shuffle=True, seed=0)))
        sampled = copy.deepcopy(model)(graph.x, batch)  # a copy, as this moves the running statistics
        return batch.n_id, sampled, model.inference(graph, graph.valid[:2])

    with torch.device("meta"), torch.inference_mode():
        results = sample_and_compute()

    assert_close(results, sample_and_compute())


@pytest.mark.parametrize("aggr", ["mean", "sum", "max"])
def test_a_layer_on_an_edge_index_matches_pyg(gpu, awkward, monkeypatch, aggr):
    monkeypatch.setattr("sagehop.model.conv.TINY", 0)
    ours = SAGEConv(9, 20, aggr).to(gpu.device)
    theirs = pyg.SAGEConv(9, 20, aggr)
    theirs.load_state_dict(ours.state_dict())

    def output_and_gradients(conv, data):
        x = data.x.clone().requires_grad_()
        out = conv(x, data.edge_index)
        return out, torch.autograd.grad(out.sin().sum(), [x, *conv.parameters()])

    results = output_and_gradients(ours, awkward.to_pyg().to(gpu.device))

    assert_close(results, output_and_gradients(theirs, awkward.to_pyg()), **CLOSE)


def test_a_broken_triton_is_one_clear_error(gpu, awkward, monkeypatch):
    def fail_to_compile(*_):
        raise RuntimeError("Failed to find C compiler")

    devices.require_triton.cache_clear()
    monkeypatch.setattr("sagehop.runtime.cuda.triton_hashing.as_tensor", fail_to_compile)
    monkeypatch.setenv("CC", "no-such-compiler")

    with pytest.raises(InputError, match=r"needs a C compiler: install gcc.*--device cpu"):
        next(iter(BlockLoader(awkward.to(gpu.device), [2])))
