import copy

import pytest
import torch
import torch_geometric.nn as pyg
from torch.testing import assert_close

from sagehop.model import GraphSAGE, SAGEConv
from sagehop.runtime import InputError
from sagehop.runtime.cuda import devices
from sagehop.sampler import BlockLoader

CLOSE = {"atol": 2e-4, "rtol": 1e-3, "check_device": False}


def outcome(model, graph, learned):
    batch = next(iter(BlockLoader(graph, [4, 3], [0, 7, 7, 55, 3, 12], seed=0)))
    x = graph.x.clone().requires_grad_(learned)
    out = model(x, batch, dropout_key=(1, 2))
    return out, torch.autograd.grad(out.sin().sum(), [*model.parameters(), *[x] * learned]), list(model.buffers())


@pytest.mark.parametrize(
    ("options", "learned"),
    [
        ({"norm": "batch", "residual": True}, False),
        ({"aggr": "max", "project": True}, False),
        ({"normalize": True, "root_weight": False}, True),
        ({"aggr": "min", "norm": "batch"}, False),  # PyG's path, on exactly sized blocks
    ],
    ids=str,
)
def test_a_padded_batch_gives_the_cpus_output_and_gradients(gpu, awkward, poisoned, options, learned):
    model = GraphSAGE(9, 16, 2, 3, dropout=0.3, **options)
    twin = copy.deepcopy(model).to(gpu.device)
    with gpu.off():
        expected = outcome(model, awkward, learned)
    assert_close(outcome(twin, awkward.to(gpu.device), learned), expected, **CLOSE)


def test_a_hook_sees_no_padding(gpu, awkward):
    graph, model, rows = awkward.to(gpu.device), GraphSAGE(9, 8, 2, norm="layer").to(gpu.device), []
    model.norms[0].register_forward_hook(lambda module, inputs, out: rows.append(len(out)))
    batch = next(iter(BlockLoader(graph, [4, 3], [55, 3])))
    model(graph.x, batch)
    assert rows == [batch.blocks[0].num_dst] and rows[0] < batch.padded_hops[0].block.num_dst


def test_an_edited_block_is_checked_and_never_reaches_the_padded_one(gpu, awkward):
    graph, model = awkward.to(gpu.device), GraphSAGE(9, 8, 2).to(gpu.device)
    batch = next(iter(BlockLoader(graph, [4, 3], [0, 3])))
    before, block = model(graph.x, batch), batch.blocks[1]
    block.indices[0] = 10**9
    assert_close(model(graph.x, batch), before)
    with pytest.raises(InputError, match="out of range"):
        model.convs[1](torch.zeros(block.num_src, 8, device=gpu.device), block)


def test_inference_mode_and_a_default_device_change_nothing(gpu, awkward):
    """A tensor made with no device would land on `meta`, and fail or spoil the result."""
    gpu.hurry(4096)
    graph, model = awkward.to(gpu.device), GraphSAGE(9, 16, 2, 2, aggr="max", norm="batch").to(gpu.device)

    def run():
        batch = next(iter(BlockLoader(graph, [3, 3], graph.train, shuffle=True, seed=0)))
        return batch.n_id, copy.deepcopy(model)(graph.x, batch), model.inference(graph, graph.valid[:2])

    with torch.device("meta"), torch.inference_mode():
        guarded = run()
    assert_close(guarded, run())


@pytest.mark.parametrize("aggr", ["mean", "sum", "max"])
def test_a_layer_on_an_edge_index_matches_pyg(gpu, awkward, monkeypatch, aggr):
    monkeypatch.setattr("sagehop.model.conv.TINY", 0)
    ours, theirs, results = SAGEConv(9, 20, aggr).to(gpu.device), pyg.SAGEConv(9, 20, aggr), []
    theirs.load_state_dict(ours.state_dict())
    for conv, data in ((ours, awkward.to_pyg().to(gpu.device)), (theirs, awkward.to_pyg())):
        x = data.x.clone().requires_grad_()
        out = conv(x, data.edge_index)
        results.append((out, torch.autograd.grad(out.sin().sum(), [x, *conv.parameters()])))
    assert_close(*results, **CLOSE)


def test_a_broken_triton_is_one_clear_error(gpu, awkward, monkeypatch):
    def broken(*_):
        raise RuntimeError("Failed to find C compiler")

    devices.require_triton.cache_clear()
    monkeypatch.setattr("sagehop.runtime.cuda.triton_hashing.derive", broken)
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.raises(InputError, match=r"needs a C compiler: install gcc.*--device cpu"):
        next(iter(BlockLoader(awkward.to(gpu.device), [2])))
