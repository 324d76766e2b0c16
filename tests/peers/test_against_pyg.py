"""Beside the real pyg-lib and torch_sparse. `.ci/run` makes an environment that has them."""

import dataclasses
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
from sagehop.train.trainer import Trainer

pytest.importorskip("pyg_lib")
SparseTensor = pytest.importorskip("torch_sparse").SparseTensor

EDGES = st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), min_size=1, max_size=50)
SEEDS = st.lists(st.integers(0, 11), min_size=1, max_size=6, unique=True)  # pyg-lib mislabels edges if they repeat


def data_of(edges):
    edge_index = torch.tensor(edges).T.contiguous()
    return Data(x=torch.randn(12, 3), y=torch.arange(12), edge_index=edge_index, edge_attr=torch.randn(len(edges), 2))


def rows(*columns):
    return sorted(zip(*(column.tolist() for column in columns), strict=True))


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
    loaders = [lib.NeighborLoader(data, [-1] * hops, nodes, subgraph_type=kind, batch_size=4) for lib in (ours, theirs)]
    assert len(loaders[0]) == len(loaders[1]) and loaders[0].dataset == loaders[1].dataset and loaders[0].data is data
    for pair in zip(*loaders, strict=True):
        facts = [
            [
                {key: getattr(value, "dtype", value) for key, value in batch.items()},
                rows(batch.input_id, batch.n_id[: batch.batch_size]),
                rows(batch.n_id, batch.x, batch.y),
                rows(*batch.n_id[batch.edge_index], *[batch.e_id, batch.edge_attr] * (kind != "bidirectional")),
            ]
            for batch in pair
        ]
        assert facts[0] == facts[1]


@given(edges=EDGES, seeds=SEEDS, sparse=st.sampled_from([None, "plain", "weighted"]))
def test_with_every_neighbour_a_samplers_batches_are_pygs(edges, seeds, sparse):
    graph = data_of(edges).edge_index
    if sparse:
        graph = SparseTensor(
            graph[1], None, graph[0], torch.rand(len(edges)) if sparse == "weighted" else None, (12, 12)
        )
    facts = []
    for lib in (ours, theirs):
        sampler = lib.NeighborSampler(graph, [-1, -1], torch.tensor(seeds), num_nodes=12, batch_size=6)
        ((size, n_id, adjs),) = sampler
        facts.append([size, sorted(n_id.tolist()), rows(*sampler.adj_t.coo()), sampler.adj_t.size(0)])
        for adj, e_id, sizes in (adj.to("cpu") for adj in adjs):
            target, source, values = adj.coo() if sparse else (adj[1], adj[0], e_id)
            assert not sparse or rows(target, source) == list(zip(target.tolist(), source.tolist(), strict=True))
            facts[-1] += [type(adj), tuple(sizes), rows(n_id[source], n_id[target], e_id, values)]
    assert facts[0] == facts[1]


def test_a_loader_on_a_sparse_tensor_trims_and_gives_pygs_output(awkward):
    adj_t = SparseTensor(rowptr=awkward.indptr, col=awkward.indices.long(), sparse_sizes=(60, 60))
    model, twin, outputs = GraphSAGE(9, 8, 2), PygGraphSAGE(9, 8, 2), []
    twin.load_state_dict(model.state_dict())
    for lib, net in ((ours, model), (ours, twin), (theirs, twin)):
        (batch,) = lib.NeighborLoader(Data(x=awkward.x, adj_t=adj_t), [-1, -1], torch.tensor([7, 55, 12]), batch_size=3)
        counts = {f"{name}_per_hop": batch[name] for name in ("num_sampled_nodes", "num_sampled_edges")}
        outputs.append(net(batch.x, batch.adj_t, **counts)[:3])
    assert_close(outputs[:2], [outputs[2]] * 2)


@pytest.mark.parametrize("replace", [False, True])
def test_with_finite_fanouts_the_distributions_are_pyg_libs(awkward, replace):
    data, seen = awkward.to_pyg(), []
    for lib in (ours, theirs):
        loader = lib.NeighborLoader(data, [3, 2], torch.tensor([0, 7]).repeat(3000), replace=replace, batch_size=2)
        batches = list(loader)
        one_edge = Counter(int(batch.e_id[torch.randint(len(batch.e_id), ())]) for batch in batches)
        seen.append([one_edge, Counter(batch.num_nodes for batch in batches), Counter(b.num_edges for b in batches)])
    for mine, other in zip(*seen, strict=True):
        common = [key for key in mine | other if mine[key] + other[key] >= 10]
        table = [[counts[key] for key in common] for counts in (mine, other)]
        assert min(map(sum, table)) > 2000 and chi2_contingency(table).pvalue > 1e-4


def test_first_hop_counts_are_torch_sparses(awkward):
    edge_index = awkward.to_pyg().edge_index
    adjs = [lib.NeighborSampler(edge_index, [3], num_nodes=60).sample(list(range(60)))[2] for lib in (ours, theirs)]
    assert torch.equal(*(torch.bincount(adj.edge_index[1], minlength=60) for adj in adjs))


def test_pyg_libs_batches_give_the_exact_output(awkward):
    model = GraphSAGE(9, 8, 3).eval()
    out = torch.cat([model(awkward.x, batch) for batch in PygLibLoader(awkward, [-1] * 3, batch_size=7)])
    assert_close(out, model(awkward.x, awkward))


def test_pyg_libs_sampled_sums_are_scaled(awkward):
    """Where every neighbour sends the same, a scaled sum is the exact one."""
    x, conv = torch.ones(60, 9), GraphSAGE(9, 8, 1, aggr="sum").convs[0]
    batch = next(iter(PygLibLoader(awkward, [3, 2], [0, 7, 55])))
    exact = conv(x, awkward.to_pyg().edge_index)
    for block in batch.blocks:
        assert_close(conv(x[: block.num_src], block), exact[batch.n_id[: block.num_dst]])


def test_training_with_pyg_lib(small):
    config, state = Config(fanouts=(5, 5), hidden=32, epochs=8, batch_size=128, lr=0.02), torch.get_rng_state()
    assert isinstance(Trainer(small, dataclasses.replace(config, sampler="pyg-lib")).loader, PygLibLoader)
    fit(small, config, sampler="pyg-lib", out="b", epochs=3)  # which is then resumed
    own, other, again = fit(small, config), *(fit(small, config, sampler="pyg-lib", out=out) for out in "ab")
    assert other.history[-1]["loss"] == again.history[-1]["loss"] != own.history[-1]["loss"]
    assert other.test == pytest.approx(own.test, abs=0.05) and torch.equal(state, torch.get_rng_state())
