"""What a script that was written for PyG does with our classes."""

import copy
from unittest import mock

import pytest
import torch
import torch_geometric.nn as pyg
from torch.testing import assert_close
from torch_geometric import EdgeIndex
from torch_geometric.typing import WITH_TORCH_SPARSE, SparseTensor
from torch_geometric.utils import coalesce, trim_to_layer

from sagehop.model import GraphSAGE, SAGEConv, ops
from sagehop.runtime import InputError
from sagehop.sampler import Block, BlockLoader, NeighborLoader
from tests.model.comparing import assert_same, twin_convs

NUM_SRC = 30
NUM_DST = 20


def matrix(edge_index, values=None):
    """The edges as an `adj_t` in torch's COO format."""
    values = torch.ones(edge_index.size(1)) if values is None else values
    return torch.sparse_coo_tensor(edge_index.flip(0), values, (NUM_DST, NUM_SRC))


GRAPHS = {
    "edge_index": lambda edges: edges,
    "int32": lambda edges: edges.int(),
    "EdgeIndex": lambda edges: EdgeIndex(edges, sparse_size=(NUM_SRC, NUM_DST)).sort_by("col")[0],
    "EdgeIndex with no size": EdgeIndex,
    "Block": lambda edges: Block.from_edge_index(edges, NUM_SRC, NUM_DST),
    "coo": matrix,
    "csr": lambda edges: matrix(edges).to_sparse_csr(),
    "csc": lambda edges: matrix(edges).to_sparse_csc(),
    "SparseTensor": lambda edges: SparseTensor(edges[1], None, edges[0], torch.rand(edges.size(1)), (NUM_DST, NUM_SRC)),
}


@pytest.fixture
def edges():
    """None is repeated, and the last two targets have none."""
    sources = torch.randint(NUM_SRC, (90,))
    targets = torch.randint(NUM_DST - 2, (90,))
    return coalesce(torch.stack([sources, targets]))


@pytest.fixture
def fused(monkeypatch):
    """Counts the calls of the fused aggregation, which even tiny input now takes."""
    monkeypatch.setattr("sagehop.model.conv.TINY", 0)
    monkeypatch.setattr(ops, "aggregate", mock.Mock(wraps=ops.aggregate))
    return ops.aggregate


def on_a_pair(graph):
    return lambda conv, x_src, x_dst: conv((x_src, x_dst), graph)


def on_sources_alone(graph, size=None):
    return lambda conv, x_src: conv((x_src, None), graph, size)


@pytest.mark.parametrize("aggr", ["mean", "sum", "max"])
@pytest.mark.parametrize("kind", [kind for kind in GRAPHS if kind != "SparseTensor" or WITH_TORCH_SPARSE])
def test_every_graph_type_is_fused_and_matches_pyg(edges, fused, kind, aggr):
    graph = GRAPHS[kind](edges)
    size = (NUM_SRC, NUM_DST)
    x_src = torch.randn(NUM_SRC, 6)
    x_dst = torch.randn(NUM_DST, 4)
    ours, theirs = twin_convs((6, 4), 5, aggr)

    assert_same(ours, theirs, [x_src, x_dst], on_a_pair(graph), on_a_pair(edges))
    assert_same(ours, theirs, [x_src], on_sources_alone(graph, size), on_sources_alone(edges, size))
    assert fused.call_count == 2


WEIGHTED = {
    "weights": lambda edges: matrix(edges, torch.rand(edges.size(1))),
    "repeats": lambda edges: matrix(edges.repeat(1, 2)),
    "learned ones": lambda edges: matrix(edges).to_sparse_csr().requires_grad_(),
}


@pytest.mark.parametrize("kind", WEIGHTED)
def test_the_values_of_torchs_sparse_tensors_are_weights(edges, fused, kind):
    graph = WEIGHTED[kind](edges)
    ours, theirs = twin_convs(6, 5, "sum")

    assert_same(ours, theirs, [torch.randn(NUM_SRC, 6)], on_sources_alone(graph))
    assert not fused.called


@pytest.mark.parametrize("kind", ["edge_index", "csr"])
def test_no_edit_of_the_graph_goes_unseen(edges, fused, kind):
    ours, theirs = twin_convs(6, 5)
    graph = GRAPHS[kind](edges)
    x = (torch.randn(NUM_SRC, 6), torch.randn(NUM_DST, 6))
    before = ours(x, graph)

    sources = graph[0] if kind == "edge_index" else graph.col_indices()
    sources.numpy()[:9] = 29  # torch's version counter does not see an edit through NumPy

    after = ours(x, graph)
    assert_close(after, theirs(x, graph))
    assert not torch.allclose(after, before)


@pytest.mark.parametrize("aggr", ["mean", "sum"])
def test_tiny_input_takes_pygs_path_and_its_errors_are_named(edges, aggr, monkeypatch):
    ours, theirs = twin_convs((-1, -1), 5, aggr)
    x_src = torch.randn(NUM_SRC, 6)
    x_dst = torch.randn(NUM_DST, 4)
    ours((x_src, x_dst), edges)  # which makes the lazy weights
    theirs.load_state_dict(ours.state_dict())
    monkeypatch.delattr(ops, "aggregate")

    assert_same(ours, theirs, [x_src, x_dst], on_a_pair(edges))
    assert_same(ours, theirs, [x_src], on_sources_alone(edges))
    assert torch.equal(ours((x_src, x_dst), matrix(edges)), ours((x_src, x_dst), edges))
    for bad_edges, message in ((edges - 1, "negative"), (edges + 20, "out of range"), (edges + 0.5, "whole number")):
        with pytest.raises(InputError, match=message):
            ours((x_src, x_dst), bad_edges)


@pytest.mark.parametrize(
    "aggr", ["lstm", "median", "std", "softmax", "powermean", "mul", pyg.MaxAggregation()], ids=str
)
def test_other_aggregators_work_and_their_weights_load_both_ways(edges, aggr):
    ours, theirs = twin_convs(6, 5, aggr)
    ours.load_state_dict(theirs.state_dict())
    x = torch.rand(NUM_SRC, 6)
    by_target = edges[:, edges[1].argsort(stable=True)]  # as PyG's LSTM needs them

    assert_close(ours(x, by_target), theirs(x, by_target))


def test_it_is_fused_under_autocast_and_in_a_copy(edges, fused):
    ours, theirs = twin_convs(6, 5)
    x = torch.randn(NUM_SRC, 6)

    with torch.autocast("cpu", torch.bfloat16):
        assert_close(ours(x, edges), theirs(x, edges), atol=0.03, rtol=0.02)
    assert_close(copy.deepcopy(ours)(x, edges), theirs(x, edges))
    assert fused.call_count == 2


def test_it_compiles_for_an_edge_index_and_a_block(edges, fused):
    ours, theirs = twin_convs(6, 5)
    x = torch.randn(NUM_SRC, 6)
    block = Block.from_edge_index(edges, NUM_SRC, NUM_SRC)

    as_one_graph = torch.compile(ours, backend="aot_eager", fullgraph=True)
    with_breaks = torch.compile(ours, backend="aot_eager")

    assert_same(ours, theirs, [x], lambda _, x: as_one_graph(x, edges), lambda conv, x: conv(x, edges))
    assert_close(with_breaks(x, block), theirs(x, edges))


class Stack(torch.nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.first = layer((-1, -1), 8)
        self.second = layer((-1, -1), 3)

    def forward(self, x, edge_index):
        return self.second(self.first(x, edge_index).relu(), edge_index)


def test_to_hetero_is_fused_and_matches_pyg(edges, fused):
    x = {"a": torch.randn(NUM_SRC, 6), "b": torch.randn(NUM_DST, 4)}
    graphs = {("a", "to", "b"): edges, ("b", "to", "a"): edges.flip(0)}
    metadata = (list(x), list(graphs))
    ours = pyg.to_hetero(Stack(SAGEConv), metadata)
    theirs = pyg.to_hetero(Stack(pyg.SAGEConv), metadata)

    out = ours(x, graphs)

    theirs.load_state_dict(ours.state_dict())
    assert_close(out, theirs(x, graphs))
    assert fused.call_count == 4


def test_pygs_layers_run_on_blocks(awkward):
    layer = pyg.GATConv(9, 4, heads=2, add_self_loops=False)
    batch = next(iter(BlockLoader(awkward, [-1], [0, 7, 55])))
    (block,) = batch.blocks
    h = awkward.x[batch.n_id]

    out = layer((h, h[: block.num_dst]), block.edge_index, size=block.size)

    assert_close(out, layer(awkward.x, awkward.to_pyg().edge_index)[batch.seeds])


def test_trim_to_layer_gives_the_whole_graphs_output(awkward):
    data = awkward.to_pyg()
    seeds = [12, 55, 7]
    convs = [SAGEConv(9, 9), SAGEConv(9, 9), SAGEConv(9, 9)]
    expected = data.x
    for conv in convs:
        expected = conv(expected, data.edge_index)

    (batch,) = NeighborLoader(data, [-1] * len(convs), seeds, batch_size=len(seeds))
    h = batch.x
    edge_index = batch.edge_index
    for depth, conv in enumerate(convs):
        h, edge_index, _ = trim_to_layer(depth, batch.num_sampled_nodes, batch.num_sampled_edges, h, edge_index)
        h = conv(h, edge_index)

    assert_close(h[: len(seeds)], expected[seeds])


@pytest.mark.parametrize("fanouts", [[2, 2], [2, 1, 2], [2, 0, 1, 1]], ids=str)
@pytest.mark.parametrize("options", [{}, {"norm": "batch_norm"}, {"aggr": "min"}], ids=str)
@pytest.mark.parametrize("fold_rows", [1, 99])  # the rows from which batch norm is folded into the product
def test_graphsage_trims_as_pygs_does(awkward, monkeypatch, fanouts, options, fold_rows):
    monkeypatch.setattr("sagehop.model.norms.covariance.LEAST_ROWS", fold_rows / 9)
    monkeypatch.setattr("sagehop.model.norms.covariance.MOST_INPUTS", 3)
    ours = GraphSAGE(9, 8, 3, 4, **options)
    theirs = pyg.GraphSAGE(9, 8, 3, 4, **options)
    theirs.load_state_dict(ours.state_dict())
    (batch,) = NeighborLoader(awkward.to_pyg(), fanouts, [12, 55, 7, 0], batch_size=4)
    counts = {
        "num_sampled_nodes_per_hop": batch.num_sampled_nodes,
        "num_sampled_edges_per_hop": batch.num_sampled_edges,
    }

    assert_same(ours, theirs, [batch.x], lambda model, x: model(x, edge_index=batch.edge_index, **counts))
    with pytest.raises(InputError, match="not those of this graph"):
        ours(batch.x, batch.edge_index[:, 1:], **counts)


def test_graphsage_takes_an_adj_t(awkward):
    edge_index = coalesce(awkward.to_pyg().edge_index)
    model = GraphSAGE(9, 8, 2)
    adj_t = torch.sparse_coo_tensor(edge_index.flip(0), torch.ones(edge_index.size(1)), (60, 60))

    assert_close(model(awkward.x, adj_t), model(awkward.x, edge_index))
    with pytest.raises(InputError, match="no weights"):
        model(awkward.x, 2 * adj_t)
