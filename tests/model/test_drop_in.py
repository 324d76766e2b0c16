"""What a script that was written for PyG does with our classes."""

import copy

import pytest
import torch
import torch_geometric.nn as pyg
from torch.testing import assert_close
from torch_geometric import EdgeIndex
from torch_geometric.typing import WITH_TORCH_SPARSE, SparseTensor
from torch_geometric.utils import coalesce, trim_to_layer

from sagehop.model import GraphSAGE, SAGEConv, conv, ops
from sagehop.runtime import InputError
from sagehop.sampler import Block, BlockLoader, NeighborLoader
from tests.model.test_conv import assert_same, twins

NUM_SRC, NUM_DST = 30, 20


def matrix(edge_index, values=None):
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
    return coalesce(torch.stack([torch.randint(NUM_SRC, (90,)), torch.randint(NUM_DST - 2, (90,))]))


@pytest.fixture
def fused_calls(monkeypatch):
    calls, aggregate = [], ops.aggregate
    monkeypatch.setattr(conv, "TINY", 0)
    monkeypatch.setattr(ops, "aggregate", lambda *args: calls.append(1) or aggregate(*args))
    return calls


@pytest.mark.parametrize("aggr", ["mean", "sum", "max"])
@pytest.mark.parametrize("kind", [kind for kind in GRAPHS if kind != "SparseTensor" or WITH_TORCH_SPARSE])
def test_every_graph_type_is_fused_and_matches_pyg(edges, fused_calls, kind, aggr):
    graph, size, inputs = GRAPHS[kind](edges), (NUM_SRC, NUM_DST), [torch.randn(NUM_SRC, 6), torch.randn(NUM_DST, 4)]
    convs = twins((6, 4), 5, aggr)
    assert_same(*convs, inputs, lambda c, *x: c(x, graph), lambda c, *x: c(x, edges))
    assert_same(*convs, inputs[:1], lambda c, x: c((x, None), graph, size), lambda c, x: c((x, None), edges, size))
    assert len(fused_calls) == 2


@pytest.mark.parametrize("kind", ["weights", "repeats", "learned ones"])
def test_the_values_of_torchs_sparse_tensors_are_weights(edges, fused_calls, kind):
    values = torch.rand(edges.size(1)) if kind == "weights" else torch.ones(edges.size(1))
    edges, values = (edges.repeat(1, 2), values.repeat(2)) if kind == "repeats" else (edges, values)
    graph = matrix(edges, values)
    graph = graph.to_sparse_csr().requires_grad_() if kind == "learned ones" else graph
    assert_same(*twins(6, 5, "sum"), [torch.randn(NUM_SRC, 6)], *[lambda c, x: c((x, None), graph)] * 2)
    assert not fused_calls


@pytest.mark.parametrize("kind", ["edge_index", "csr"])
def test_no_edit_of_the_graph_goes_unseen(edges, fused_calls, kind):
    (ours, theirs), graph, x = twins(6, 5), GRAPHS[kind](edges), (torch.randn(NUM_SRC, 6), torch.randn(NUM_DST, 6))
    before = ours(x, graph)
    (graph[0] if kind == "edge_index" else graph.col_indices()).numpy()[:9] = 29  # torch does not count this edit
    assert_close(ours(x, graph), theirs(x, graph))
    assert not torch.allclose(ours(x, graph), before)


@pytest.mark.parametrize("aggr", ["mean", "sum"])
def test_tiny_input_takes_pygs_path_and_its_errors_are_named(edges, aggr, monkeypatch):
    convs, inputs = twins((-1, -1), 5, aggr), [torch.randn(NUM_SRC, 6), torch.randn(NUM_DST, 4)]
    convs[0](inputs, edges)
    convs[1].load_state_dict(convs[0].state_dict())
    monkeypatch.delattr(ops, "aggregate")
    assert_same(*convs, inputs, *[lambda c, *x: c(x, edges)] * 2)
    assert_same(*convs, inputs[:1], *[lambda c, x: c((x, None), edges)] * 2)
    for bad, message in ((edges - 1, "negative"), (edges + 20, "out of range"), (edges + 0.5, "whole number")):
        with pytest.raises(InputError, match=message):
            convs[0](inputs, bad)


@pytest.mark.parametrize(
    "aggr", ["lstm", "median", "std", "softmax", "powermean", "mul", pyg.MaxAggregation()], ids=str
)
def test_other_aggregators_work_and_their_weights_load_both_ways(edges, aggr):
    ours, theirs = twins(6, 5, aggr)
    ours.load_state_dict(theirs.state_dict())
    x, edges = torch.rand(NUM_SRC, 6), edges[:, edges[1].argsort(stable=True)]
    assert_close(ours(x, edges), theirs(x, edges))


def test_autocast_deepcopy_and_compile(edges, fused_calls):
    (ours, theirs), x = twins(6, 5), torch.randn(NUM_SRC, 6)
    with torch.autocast("cpu", torch.bfloat16):
        assert_close(ours(x, edges), theirs(x, edges), atol=0.03, rtol=0.02)
    assert_close(copy.deepcopy(ours)(x, edges), theirs(x, edges))
    assert len(fused_calls) == 2
    compiled = torch.compile(ours, backend="aot_eager", fullgraph=True)
    assert_same(ours, theirs, [x], lambda _, x: compiled(x, edges), lambda c, x: c(x, edges))
    block = Block.from_edge_index(edges, NUM_SRC, NUM_SRC)
    assert_close(torch.compile(ours, backend="aot_eager")(x, block), theirs(x, edges))


class Stack(torch.nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.first, self.second = layer((-1, -1), 8), layer((-1, -1), 3)

    def forward(self, x, edge_index):
        return self.second(self.first(x, edge_index).relu(), edge_index)


def test_to_hetero(edges, fused_calls):
    x = {"a": torch.randn(NUM_SRC, 6), "b": torch.randn(NUM_DST, 4)}
    graphs = {("a", "to", "b"): edges, ("b", "to", "a"): edges.flip(0)}
    ours, theirs = (pyg.to_hetero(Stack(layer), (list(x), list(graphs))) for layer in (SAGEConv, pyg.SAGEConv))
    out = ours(x, graphs)
    theirs.load_state_dict(ours.state_dict())
    assert_close(out, theirs(x, graphs))
    assert len(fused_calls) == 4


def test_pygs_layers_run_on_blocks(awkward):
    layer, batch = pyg.GATConv(9, 4, heads=2, add_self_loops=False), next(iter(BlockLoader(awkward, [-1], [0, 7, 55])))
    (block,), h = batch.blocks, awkward.x[batch.n_id]
    expected = layer(awkward.x, awkward.to_pyg().edge_index)[batch.seeds]
    assert_close(layer((h, h[: block.num_dst]), block.edge_index, size=block.size), expected)


def test_trim_to_layer_gives_the_whole_graphs_output(awkward):
    data, convs = awkward.to_pyg(), [SAGEConv(9, 9), SAGEConv(9, 9), SAGEConv(9, 9)]
    (batch,) = NeighborLoader(data, [-1] * 3, [12, 55, 7], batch_size=3)
    h, edge_index, expected = batch.x, batch.edge_index, data.x
    for index, layer in enumerate(convs):
        h, edge_index, _ = trim_to_layer(index, batch.num_sampled_nodes, batch.num_sampled_edges, h, edge_index)
        h, expected = layer(h, edge_index), layer(expected, data.edge_index)
    assert_close(h[:3], expected[[12, 55, 7]])


@pytest.mark.parametrize("hops", [[2, 2], [2, 1, 2], [2, 0, 1, 1]], ids=str)
@pytest.mark.parametrize("options", [{}, {"norm": "batch_norm"}, {"aggr": "min"}], ids=str)
@pytest.mark.parametrize("fold_rows", [1, 99])
def test_graphsage_trims_as_pygs_does(awkward, monkeypatch, hops, options, fold_rows):
    monkeypatch.setattr("sagehop.model.norms.covariance.LEAST_ROWS", fold_rows / 9)
    monkeypatch.setattr("sagehop.model.norms.covariance.MOST_INPUTS", 3)
    ours, theirs = GraphSAGE(9, 8, 3, 4, **options), pyg.GraphSAGE(9, 8, 3, 4, **options)
    theirs.load_state_dict(ours.state_dict())
    (batch,) = NeighborLoader(awkward.to_pyg(), hops, [12, 55, 7, 0], batch_size=4)
    counts = {
        "num_sampled_nodes_per_hop": batch.num_sampled_nodes,
        "num_sampled_edges_per_hop": batch.num_sampled_edges,
    }
    assert_same(ours, theirs, [batch.x], *[lambda model, x: model(x, edge_index=batch.edge_index, **counts)] * 2)
    with pytest.raises(InputError, match="not those of this graph"):
        ours(batch.x, batch.edge_index[:, 1:], **counts)


def test_graphsage_takes_an_adj_t(awkward):
    edge_index, model = coalesce(awkward.to_pyg().edge_index), GraphSAGE(9, 8, 2)
    adj_t = torch.sparse_coo_tensor(edge_index.flip(0), torch.ones(edge_index.size(1)), (60, 60))
    assert_close(model(awkward.x, adj_t), model(awkward.x, edge_index))
    with pytest.raises(InputError, match="no weights"):
        model(awkward.x, 2 * adj_t)
