"""Beside the real pyg-lib and torch_sparse. `.ci/run` makes an environment that has them."""

from collections import Counter

import pytest
import torch
import torch_geometric.loader as theirs
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chi2_contingency
from torch.testing import assert_close
from torch_geometric.data import Data
from torch_geometric.nn import GraphSAGE as PygGraphSAGE

import sagehop.sampler as ours
from sagehop.model import GraphSAGE
from sagehop.sampler.pyg_lib_loader import PygLibLoader
from sagehop.train import Config, fit
from tests.jobs import trainer_for

pytest.importorskip("pyg_lib")
SparseTensor = pytest.importorskip("torch_sparse").SparseTensor

EDGES = st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), min_size=1, max_size=50)
SEEDS = st.lists(st.integers(0, 11), min_size=1, max_size=6, unique=True)  # pyg-lib mislabels edges if they repeat


def data_of(edges):
    edge_index = torch.tensor(edges).T.contiguous()
    return Data(x=torch.randn(12, 3), y=torch.arange(12), edge_index=edge_index, edge_attr=torch.randn(len(edges), 2))


def rows(*columns):
    """The columns as a table, in an order that does not depend on the one that they came in."""
    return sorted(zip(*(column.tolist() for column in columns), strict=True))


def batch_facts(batch, subgraph_type):
    """What two `NeighborLoader`s must agree on: everything but the order of the nodes and the edges."""
    edge_columns = list(batch.n_id[batch.edge_index])
    if subgraph_type != "bidirectional":  # there an edge may have the id of either direction
        edge_columns += [batch.e_id, batch.edge_attr]
    return {
        "types and plain values": {name: getattr(value, "dtype", value) for name, value in batch.items()},
        "seeds": rows(batch.input_id, batch.n_id[: batch.batch_size]),
        "nodes": rows(batch.n_id, batch.x, batch.y),
        "edges": rows(*edge_columns),
    }


def sampler_facts(sampler):
    """The same for the one batch of a `NeighborSampler`. A sparse hop must also be sorted."""
    ((batch_size, n_id, adjs),) = sampler
    hops = []
    for adj in adjs:
        edges, e_id, size = adj.to("cpu")
        if isinstance(edges, SparseTensor):
            targets, sources, values = edges.coo()
            assert list(zip(targets.tolist(), sources.tolist(), strict=True)) == rows(targets, sources)
        else:
            sources, targets = edges
            values = e_id
        hops.append((type(edges), tuple(size), rows(n_id[sources], n_id[targets], e_id, values)))
    return {
        "batch size": batch_size,
        "nodes": sorted(n_id.tolist()),
        "hops": hops,
        "adj_t": rows(*sampler.adj_t.coo()),
        "rows of adj_t": sampler.adj_t.size(0),
    }


@given(
    edges=EDGES,
    seeds=SEEDS,
    hops=st.integers(0, 3),
    kind=st.sampled_from(["directional", "bidirectional", "induced"]),
    masked=st.booleans(),
)
def test_with_every_neighbour_a_loaders_batches_are_pygs(edges, seeds, hops, kind, masked):
    data = data_of(edges)
    nodes = torch.isin(torch.arange(12), torch.tensor(seeds)) if masked else torch.tensor(seeds)

    loader = ours.NeighborLoader(data, [-1] * hops, nodes, subgraph_type=kind, batch_size=4)
    pygs = theirs.NeighborLoader(data, [-1] * hops, nodes, subgraph_type=kind, batch_size=4)

    assert len(loader) == len(pygs)
    assert loader.dataset == pygs.dataset
    assert loader.data is data
    for batch, pygs_batch in zip(loader, pygs, strict=True):
        assert batch_facts(batch, kind) == batch_facts(pygs_batch, kind)


@given(edges=EDGES, seeds=SEEDS, sparse=st.sampled_from([None, "plain", "weighted"]))
def test_with_every_neighbour_a_samplers_batches_are_pygs(edges, seeds, sparse):
    graph = data_of(edges).edge_index
    if sparse:
        weights = torch.rand(len(edges)) if sparse == "weighted" else None
        graph = SparseTensor(row=graph[1], col=graph[0], value=weights, sparse_sizes=(12, 12))

    sampler = ours.NeighborSampler(graph, [-1, -1], torch.tensor(seeds), num_nodes=12, batch_size=6)
    pygs = theirs.NeighborSampler(graph, [-1, -1], torch.tensor(seeds), num_nodes=12, batch_size=6)

    assert sampler_facts(sampler) == sampler_facts(pygs)


def test_a_loader_on_a_sparse_tensor_trims_and_gives_pygs_output(awkward):
    adj_t = SparseTensor(rowptr=awkward.indptr, col=awkward.indices.long(), sparse_sizes=(60, 60))
    model = GraphSAGE(9, 8, 2)
    pygs_model = PygGraphSAGE(9, 8, 2)
    pygs_model.load_state_dict(model.state_dict())

    def output(loader_type, net):
        (batch,) = loader_type(Data(x=awkward.x, adj_t=adj_t), [-1, -1], torch.tensor([7, 55, 12]), batch_size=3)
        counts = {
            "num_sampled_nodes_per_hop": batch.num_sampled_nodes,
            "num_sampled_edges_per_hop": batch.num_sampled_edges,
        }
        return net(batch.x, batch.adj_t, **counts)[:3]

    expected = output(theirs.NeighborLoader, pygs_model)
    assert_close(output(ours.NeighborLoader, model), expected)
    assert_close(output(ours.NeighborLoader, pygs_model), expected)


@pytest.mark.parametrize("replace", [False, True])
def test_with_finite_fanouts_the_distributions_are_pyg_libs(awkward, replace):
    def histograms(loader_type):
        """Of one random edge of each batch, of the batches' numbers of nodes, and of their numbers of edges."""
        seeds = torch.tensor([0, 7]).repeat(3000)
        batches = list(loader_type(awkward.to_pyg(), [3, 2], seeds, replace=replace, batch_size=2))
        return [
            Counter(int(batch.e_id[torch.randint(len(batch.e_id), ())]) for batch in batches),
            Counter(batch.num_nodes for batch in batches),
            Counter(batch.num_edges for batch in batches),
        ]

    for own, pygs in zip(histograms(ours.NeighborLoader), histograms(theirs.NeighborLoader), strict=True):
        common = [outcome for outcome in own | pygs if own[outcome] + pygs[outcome] >= 10]
        table = [[counts[outcome] for outcome in common] for counts in (own, pygs)]
        assert min(map(sum, table)) > 2000  # most of the 3,000 batches are compared
        assert chi2_contingency(table).pvalue > 1e-4


def test_first_hop_counts_are_torch_sparses(awkward):
    def edges_by_target(sampler_type):
        _, _, adj = sampler_type(awkward.to_pyg().edge_index, [3], num_nodes=60).sample(list(range(60)))
        return torch.bincount(adj.edge_index[1], minlength=60)

    assert torch.equal(edges_by_target(ours.NeighborSampler), edges_by_target(theirs.NeighborSampler))


def test_pyg_libs_batches_give_the_exact_output(awkward):
    model = GraphSAGE(9, 8, 3).eval()
    loader = PygLibLoader(awkward, [-1] * 3, batch_size=7)

    out = torch.cat([model(awkward.x, batch) for batch in loader])

    assert_close(out, model(awkward.x, awkward))


def test_pyg_libs_sampled_sums_are_scaled(awkward):
    """Where every neighbour sends the same, a scaled sum is the exact one."""
    x = torch.ones(60, 9)
    conv = GraphSAGE(9, 8, 1, aggr="sum").convs[0]
    batch = next(iter(PygLibLoader(awkward, [3, 2], [0, 7, 55])))
    exact = conv(x, awkward.to_pyg().edge_index)
    for block in batch.blocks:
        assert_close(conv(x[: block.num_src], block), exact[batch.n_id[: block.num_dst]])


def test_training_with_pyg_lib_scores_as_ours_and_resumes_exactly(small):
    config = Config(fanouts=(5, 5), hidden=32, epochs=8, batch_size=128, lr=0.02, sampler="pyg-lib")
    state = torch.get_rng_state()
    assert isinstance(trainer_for(small, config).loader, PygLibLoader)

    with_ours = fit(small, config, sampler="sagehop")
    with_pyg_lib = fit(small, config)
    fit(small, config, out="resumed", epochs=3)
    resumed = fit(small, config, out="resumed")

    assert with_pyg_lib.history[-1]["loss"] != with_ours.history[-1]["loss"]
    assert with_pyg_lib.test == pytest.approx(with_ours.test, abs=0.05)
    assert resumed.history[-1]["loss"] == with_pyg_lib.history[-1]["loss"]
    assert torch.equal(torch.get_rng_state(), state)
