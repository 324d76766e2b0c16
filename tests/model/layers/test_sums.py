"""A sum over a `BlockLoader`'s sample, against plain torch with the degrees counted from the graph."""

import copy
import pickle

import pytest
import torch
import torch_geometric.nn as pyg
from torch.testing import assert_close
from torch_geometric.explain.algorithm.utils import set_masks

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
        if conv is not model.convs[-1]:
            h = h.relu()
    return h


def assert_same_with_gradients(out, expected, model):
    def with_gradients(result):
        return result, torch.autograd.grad(result.square().mean(), list(model.parameters()))

    assert_close(with_gradients(out), with_gradients(expected), atol=1e-3, rtol=1e-4)


def always_compute_as(monkeypatch, order):
    monkeypatch.setattr(FusedSAGE, "fastest_for", lambda layer, size: order(layer.weights))


@pytest.fixture
def model():
    return GraphSAGE(9, 8, 2, 3, aggr="sum")


@pytest.fixture
def batch(awkward):
    return sampled(awkward)


@pytest.mark.parametrize("aggr", ["sum", "add", "Sum", pyg.SumAggregation()], ids=str)
def test_each_spelling_is_scaled(awkward, batch, aggr):
    model = GraphSAGE(9, 8, 2, 3, aggr=aggr)

    assert_close(model(awkward.x, batch), plain_forward(model, awkward, batch, awkward.x), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("order", "options"),
    [(FusedSAGE, {}), (MultiplyFirst, {}), (FusedSAGE, {"project": True}), (FusedSAGE, {"normalize_features": True})],
    ids=["fused", "multiplied first", "projected", "normalised"],
)
def test_the_kernels_scale_in_each_order(backend, awkward, batch, monkeypatch, order, options):
    always_compute_as(monkeypatch, order)
    model = GraphSAGE(9, 8, 2, 3, aggr="sum", **options)
    inputs = torch.nn.functional.normalize(awkward.x, p=1) if model.normalize_features else awkward.x

    out = model(awkward.x, batch)

    assert_same_with_gradients(out, plain_forward(model, awkward, batch, inputs), model)


def test_a_sum_of_sparse_features_is_scaled(backend, awkward, model, batch):
    out = model(SparseRows.from_matrix(awkward.x), batch)

    assert_same_with_gradients(out, plain_forward(model, awkward, batch, awkward.x), model)


def add_a_hook(conv, block):
    conv.register_message_forward_hook(lambda *_: None)


def add_an_edge_mask(conv, block):
    set_masks(conv, torch.ones(block.num_edges), block.edge_index, apply_sigmoid=False)


@pytest.mark.parametrize("force_pygs_path", [add_a_hook, add_an_edge_mask])
def test_a_sum_on_pygs_path_is_scaled(backend, awkward, model, batch, force_pygs_path):
    for conv, block in zip(model.convs, batch.blocks, strict=True):
        force_pygs_path(conv, block)

    out = model(awkward.x, batch)

    assert_same_with_gradients(out, plain_forward(model, awkward, batch, awkward.x), model)


def test_a_compiled_layers_sum_is_scaled(backend, awkward, model, batch):
    first, second = (torch.compile(conv, backend="eager") for conv in model.convs)

    hidden = first(awkward.x[batch.n_id], batch.blocks[0]).relu()
    out = second(hidden, batch.blocks[1])

    assert_same_with_gradients(out, plain_forward(model, awkward, batch, awkward.x), model)


def test_a_sum_among_several_aggregators_is_scaled_or_refused(awkward):
    batch = sampled(awkward, [3])
    (block,) = batch.blocks
    h = awkward.x[batch.n_id]
    side_by_side = SAGEConv(9, 4, ["max", "add"])
    combined = SAGEConv(9, 4, ["max", "add"], aggr_kwargs={"mode": "max"})

    sources, targets = block.edge_index
    maxima = pyg.MaxAggregation()(h[sources], targets, dim_size=block.num_dst)
    both = torch.cat([maxima, estimated_sums(awkward, batch, block, h)], dim=1)
    assert_close(side_by_side(h, block), side_by_side.lin_l(both) + side_by_side.lin_r(h[: block.num_dst]))
    with pytest.raises(InputError, match="before it can be scaled"):
        combined(h, block)


def test_an_edge_index_and_a_block_made_from_it_keep_pygs_sums(backend, awkward):
    batch = sampled(awkward, [3])
    (block,) = batch.blocks
    h = awkward.x[batch.n_id]
    pair = (h, h[: block.num_dst])
    conv = SAGEConv(9, 4, "sum")
    expected = pyg.SAGEConv.forward(conv, pair, block.edge_index)

    assert_close(conv(pair, block.edge_index), expected)
    assert_close(conv(pair, Block.from_edge_index(block.edge_index, *block.size)), expected)


def test_the_scale_is_degree_over_sample_size_also_in_a_copy(awkward):
    batch = sampled(awkward, [3])
    degrees = awkward.indptr.diff()[SEEDS]
    expected = (degrees / 3).clamp(min=1)
    for each in (pickle.loads(pickle.dumps(batch)), copy.deepcopy(batch), batch):
        (block,) = each.blocks
        assert_close(block.to("cpu").scale, expected)
        assert_close(block.scale, expected)


def test_a_block_of_every_neighbour_has_no_scale(awkward):
    assert sampled(awkward, [-1]).blocks[0].scale is None


@pytest.mark.parametrize("aggr", ["mean", "max", "min"])
def test_other_aggregators_never_look_up_the_degrees(backend, awkward, monkeypatch, aggr):
    looked_up = []
    monkeypatch.setattr(Origin, "degrees", looked_up.append)
    GraphSAGE(9, 8, 2, 3, aggr=aggr)(awkward.x, sampled(awkward)).sum().backward()
    assert not looked_up


def test_with_equal_features_every_sample_gives_the_exact_output(awkward):
    graph = awkward.with_features(torch.ones(60, 9))
    model = GraphSAGE(9, 4, 1, aggr="sum")

    assert_close(model(graph.x, sampled(graph, [2])), model.inference(graph, SEEDS))
