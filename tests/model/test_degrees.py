"""The degree term, against PyG's layers and a degree that is counted here."""

import pytest
import torch
import torch_geometric.nn as pyg
from torch.testing import assert_close

from sagehop.graph import Graph
from sagehop.model import GraphSAGE
from sagehop.model.head import Head
from sagehop.model.tables import as_tables
from sagehop.runtime import InputError
from sagehop.sampler import BlockLoader, NeighborLoader


def by_pyg(model, graph):
    data = graph.to_pyg()
    degree = torch.bincount(data.edge_index[1], minlength=graph.num_nodes)
    h = data.x
    for depth, conv in enumerate(model.convs):
        theirs = pyg.SAGEConv(conv.in_channels, conv.out_channels)
        theirs.load_state_dict(conv.state_dict())
        h = theirs(h, data.edge_index)
        if depth == 0:
            h = h + degree.log1p()[:, None] * model.degree.weight.T
        if depth < model.num_layers - 1:
            h = h.relu()
    return h


@pytest.mark.parametrize("layers", [1, 3])
def test_every_way_in_gives_the_same_outputs_and_gradient(awkward, backend, layers):
    data = awkward.to_pyg()
    data.edge_index = torch.cat([data.edge_index, data.edge_index.flip(0)], dim=1)
    awkward = Graph.from_pyg(data)
    model = GraphSAGE(9, 8, layers, 3, degree=True)
    expected = by_pyg(model, awkward)
    (gradient,) = torch.autograd.grad(expected.square().sum(), model.degree.weight)
    batch = next(iter(BlockLoader(awkward, [-1] * layers, batch_size=60)))

    for graph in (batch, awkward, awkward.to_pyg().edge_index):
        outputs = model(awkward.x, graph)
        assert_close(outputs, expected)
        assert_close(torch.autograd.grad(outputs.square().sum(), model.degree.weight)[0], gradient, atol=0, rtol=1e-4)
    assert_close(model.inference(awkward, [55, 0, 7]), expected[[55, 0, 7]])


@pytest.mark.parametrize("input_dropout", [0, 0.5])
def test_a_sampled_target_has_its_degree_in_the_whole_graph(awkward, input_dropout):
    model = GraphSAGE(9, 8, 1, 3, degree=True, input_dropout=input_dropout)
    batch = next(iter(BlockLoader(awkward, [2], [0, 55, 7], batch_size=3)))

    outputs = model(torch.zeros(60, 9), batch) - model.convs[0].lin_l.bias

    degree = awkward.indptr.diff()[[0, 55, 7]]
    assert degree[0] > 50
    assert_close(outputs, degree.log1p()[:, None] * model.degree.weight.T)


def test_one_very_wide_layer_keeps_its_term(awkward):
    model = GraphSAGE(9, 8, 1, 300, degree=True)
    assert not Head(model.network(as_tables(awkward.x))).defers


def test_a_subgraph_that_has_lost_the_degrees_is_refused(awkward):
    batch = next(iter(NeighborLoader(awkward.to_pyg(), [2, 2], batch_size=4)))
    counts = {
        "num_sampled_nodes_per_hop": batch.num_sampled_nodes,
        "num_sampled_edges_per_hop": batch.num_sampled_edges,
    }
    for keywords in (counts, {}):
        with pytest.raises(InputError, match="degree"):
            GraphSAGE(9, 8, 2, 3, degree=True)(batch.x, batch.edge_index, **keywords)
