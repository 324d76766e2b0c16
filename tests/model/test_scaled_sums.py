"""A sum over a `BlockLoader`'s sample, against plain torch with the degrees counted from the graph."""

import copy
import dataclasses
import pickle

import pytest
import torch
import torch_geometric.nn as pyg
from torch.testing import assert_close

from sagehop.graph import SparseRows
from sagehop.model import GraphSAGE, SAGEConv
from sagehop.model.layers.sage import FusedSAGE, MultiplyFirst
from sagehop.runtime import InputError
from sagehop.sampler import Block, BlockLoader
from sagehop.sampler.block import Origin

SEEDS = [0, 7, 7, 55, 3]  # a hub, a repeat and an isolated node


def sampled(graph, fanouts=(3, 2)):
    return next(iter(BlockLoader(graph, fanouts, SEEDS, seed=0)))


def estimated_sums(graph, batch, block, h):
    """The mean of the sample, times the degree."""
    sources, targets = block.edge_index
    degrees = graph.indptr.diff()[batch.n_id[: block.num_dst]]
    return pyg.MeanAggregation()(h[sources], targets, dim_size=block.num_dst) * degrees[:, None]


def plain_forward(model, graph, batch, x):
    h = x[batch.n_id]
    for conv, block in zip(model.convs, batch.blocks, strict=True):
        messages = conv.lin(h).relu() if conv.project else h
        h = conv.lin_l(estimated_sums(graph, batch, block, messages)) + conv.lin_r(h[: block.num_dst])
        h = h if conv is model.convs[-1] else h.relu()
    return h


def with_gradients(out, model):
    return out, torch.autograd.grad(out.square().mean(), list(model.parameters()))


@pytest.mark.parametrize("aggr", ["sum", "add", "Sum", pyg.SumAggregation()], ids=str)
def test_each_spelling_is_scaled(awkward, aggr):
    model, batch = GraphSAGE(9, 8, 2, 3, aggr=aggr), sampled(awkward)
    assert_close(model(awkward.x, batch), plain_forward(model, awkward, batch, awkward.x), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "way", ["fused", "multiplied first", "sparse", "normalised", "projected", "hooked", "explained", "compiled"]
)
def test_each_way_through_the_model_is_scaled(backend, awkward, monkeypatch, way):
    order = MultiplyFirst if way == "multiplied first" else FusedSAGE
    monkeypatch.setattr(FusedSAGE, "suited_to", lambda layer, size: order(layer.weights))
    model = GraphSAGE(9, 8, 2, 3, aggr="sum", project=way == "projected", normalize_features=way == "normalised")
    batch, x = sampled(awkward), awkward.x
    inputs = torch.nn.functional.normalize(x, p=1) if way == "normalised" else x
    expected = with_gradients(plain_forward(model, awkward, batch, inputs), model)
    for conv, block in zip(model.convs, batch.blocks, strict=True):
        if way == "hooked":
            conv.register_message_forward_hook(lambda *_: None)
        if way == "explained":
            conv.explain, conv._apply_sigmoid, conv._edge_mask = True, False, torch.ones(block.num_edges)  # noqa: SLF001
    if way == "compiled":
        first, second = (torch.compile(conv, backend="eager") for conv in model.convs)
        out = second(first(x[batch.n_id], batch.blocks[0]).relu(), batch.blocks[1])
    else:
        out = model(SparseRows.from_matrix(x) if way == "sparse" else x, batch)
    assert_close(with_gradients(out, model), expected, atol=1e-3, rtol=1e-4)


def test_a_sum_among_several_aggregators_is_scaled_or_refused(awkward):
    batch = sampled(awkward, [3])
    (block,), h, conv = batch.blocks, awkward.x[batch.n_id], SAGEConv(9, 4, ["max", "add"])
    sources, targets = block.edge_index
    maxima = pyg.MaxAggregation()(h[sources], targets, dim_size=block.num_dst)
    both = torch.cat([maxima, estimated_sums(awkward, batch, block, h)], 1)
    assert_close(conv(h, block), conv.lin_l(both) + conv.lin_r(h[: block.num_dst]))
    with pytest.raises(InputError, match="before it can be scaled"):
        SAGEConv(9, 4, ["max", "add"], aggr_kwargs={"mode": "max"})(h, block)


def test_an_edge_index_and_a_block_made_from_it_keep_pygs_sums(backend, awkward):
    batch = sampled(awkward, [3])
    (block,), h, conv = batch.blocks, awkward.x[batch.n_id], SAGEConv(9, 4, "sum")
    pair, edges = (h, h[: block.num_dst]), block.edge_index
    expected = pyg.SAGEConv.forward(conv, pair, edges)
    assert_close([conv(pair, edges), conv(pair, Block.from_edge_index(edges, *block.size))], [expected] * 2)


def test_the_scale_is_degree_over_sample_size_also_in_a_copy(awkward):
    batch = sampled(awkward, [3])
    degrees = awkward.indptr.diff()[SEEDS]
    expected = (degrees / 3).clamp(min=1)
    for each in (pickle.loads(pickle.dumps(batch)), copy.deepcopy(batch), batch):
        assert_close([each.blocks[0].to("cpu").scale, each.blocks[0].scale], [expected] * 2)
    assert sampled(awkward, [-1]).blocks[0].scale is None


@pytest.mark.parametrize("aggr", ["mean", "max", "min"])
def test_other_aggregators_never_look_up_the_degrees(backend, awkward, monkeypatch, aggr):
    looked_up = []
    monkeypatch.setattr(Origin, "degrees", looked_up.append)
    GraphSAGE(9, 8, 2, 3, aggr=aggr)(awkward.x, sampled(awkward)).sum().backward()
    assert not looked_up


def test_with_equal_features_every_sample_gives_the_exact_output(awkward):
    graph, model = dataclasses.replace(awkward, x=torch.ones(60, 9)), GraphSAGE(9, 4, 1, aggr="sum")
    assert_close(model(graph.x, sampled(graph, [2])), model.inference(graph, SEEDS))
