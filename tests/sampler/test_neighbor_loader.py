import copy
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare
from torch.testing import assert_close
from torch_geometric import EdgeIndex
from torch_geometric.data import Data, HeteroData
from torch_geometric.transforms import ToSparseTensor
from torch_geometric.utils import to_torch_csr_tensor

from sagehop.runtime import InputError
from sagehop.runtime.process import allocator
from sagehop.sampler import NeighborLoader

EDGES = st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), max_size=60)


def data_of(edges, nodes=12):
    edge_index = torch.tensor(edges).long().view(-1, 2).T
    return Data(x=torch.arange(nodes)[:, None] * 1.0, edge_index=edge_index, edge_attr=torch.arange(len(edges)) * 2)


@pytest.fixture
def data():
    return data_of(torch.randint(11, (70, 2)).tolist())


@given(
    edges=EDGES,
    seeds=st.lists(st.integers(0, 11), min_size=1, max_size=5),
    fanouts=st.lists(st.sampled_from([-1, 0, 1, 2, 5]), max_size=3),
    replace=st.booleans(),
    presorted=st.booleans(),
)
def test_each_node_is_expanded_once_along_true_edges(edges, seeds, fanouts, replace, presorted):
    data = data_of(sorted(edges, key=lambda edge: edge[1]) if presorted else edges)
    (batch,) = NeighborLoader(data, fanouts, seeds, replace=replace, batch_size=9, is_sorted=True)
    n_id = batch.n_id.tolist()
    assert n_id[: batch.batch_size] == seeds and len(set(n_id)) == len(n_id) - len(seeds) + len(set(seeds))
    assert torch.equal(batch.n_id[batch.edge_index], data.edge_index[:, batch.e_id])
    assert torch.equal(batch.x, data.x[batch.n_id]) and torch.equal(batch.edge_attr, 2 * batch.e_id)
    assert set(batch.edge_index[0].tolist()) >= set(range(len(seeds), len(n_id)))
    hop_of = np.repeat(range(len(fanouts) + 1), batch.num_sampled_nodes)
    assert (
        hop_of[batch.edge_index[1].numpy()].tolist() == np.repeat(range(len(fanouts)), batch.num_sampled_edges).tolist()
    )
    for target, node in enumerate(n_id):
        fanout, degree = [*fanouts, 0][hop_of[target]], int((data.edge_index[1] == node).sum())
        ids = batch.e_id[batch.edge_index[1] == target].tolist()
        assert len(ids) == (degree if fanout < 0 else fanout if replace and degree else min(fanout, degree))
        assert replace or len(set(ids)) == len(ids)


@given(edges=EDGES, seeds=st.lists(st.integers(0, 11), min_size=1, max_size=5, unique=True))
def test_the_other_subgraph_types(monkeypatch, edges, seeds):
    monkeypatch.setattr("sagehop.sampler.pyg_compat.subgraph.INDUCED_NODES", 3)
    data, batches = data_of(edges), []
    for options in ({}, {"subgraph_type": "bidirectional"}, {"subgraph_type": "induced"}, {"directed": False}):
        torch.manual_seed(1)
        batches += NeighborLoader(data, [2, 1], seeds, batch_size=9, **options)
    directional, both, induced, undirected = batches
    assert all(torch.equal(batch.n_id, directional.n_id) and "num_sampled_nodes" not in batch for batch in batches[1:])
    pairs = set(map(tuple, directional.edge_index.T.tolist()))
    assert sorted(map(tuple, both.edge_index.T.tolist())) == sorted(pairs | {pair[::-1] for pair in pairs})
    assert torch.equal(both.n_id[both.edge_index].sort(0).values, data.edge_index[:, both.e_id].sort(0).values)
    assert sorted(induced.e_id.tolist()) == torch.isin(data.edge_index, induced.n_id).all(0).nonzero()[:, 0].tolist()
    assert torch.equal(induced.n_id[induced.edge_index], data.edge_index[:, induced.e_id])
    assert torch.equal(undirected.e_id, induced.e_id)


@pytest.mark.parametrize(("replace", "outcomes"), [(False, 15), (True, 21)])
def test_samples_are_uniform(replace, outcomes):
    data = data_of([(source, target) for target in range(3000) for source in range(6)], 3000)
    (batch,) = NeighborLoader(data, [2], replace=replace, batch_size=3000)
    seen = Counter(map(tuple, batch.n_id[batch.edge_index[0]].view(-1, 2).sort(1).values.tolist()))
    shares = np.array([1 if low == high else 2 for low, high in seen])
    assert len(seen) == outcomes and chisquare(list(seen.values()), 3000 * shares / shares.sum()).pvalue > 1e-4


def test_input_ids_and_the_dataloaders_arguments(data):
    def ids(*args, **kwargs):
        return [
            (b.n_id[: b.batch_size].tolist(), b.input_id.tolist()) for b in NeighborLoader(data, [2], *args, **kwargs)
        ]

    mask = torch.isin(torch.arange(12), torch.tensor([3, 5, 9]))
    assert ids(mask, batch_size=2) == [([3, 5], [3, 5]), ([9], [9])]
    assert ids(np.array([9, 3, 5]), batch_size=2, drop_last=True) == [([9, 3], [0, 1])]
    assert ids([9, 3, 5], sampler=[2, 0]) == ids([9, 3, 5], batch_sampler=[[2], [0]]) == [([5], [2]), ([9], [0])]
    assert ids([9, 3], input_id=torch.tensor([70, 80]), batch_size=2) == [([9, 3], [70, 80])]
    assert ids(torch.tensor([], dtype=torch.long)) == []
    workers = {"num_workers": 12, "persistent_workers": True, "prefetch_factor": 4, "timeout": 5, "pin_memory": True}
    loader = NeighborLoader(data, [2], batch_size=5, transform=lambda batch: batch.batch_size, **workers)
    with loader.enable_cpu_affinity():
        assert (list(loader), len(loader), len(loader.dataset), loader([0, 1])) == ([5, 5, 2], 3, 12, 2)
    with pytest.raises(InputError, match="a place in input_nodes"):
        loader([12])


def test_torchs_seed_or_a_generator_governs_it(data):
    def epochs(seed, generator=None):
        torch.manual_seed(seed)
        loader = NeighborLoader(data, [2, 2], batch_size=4, shuffle=True, generator=generator)
        return [[batch.e_id.tolist() for batch in loader] for _ in range(2)]

    assert epochs(1) == epochs(1) != epochs(2) and epochs(1)[0] != epochs(1)[1]
    assert epochs(1, torch.Generator().manual_seed(3)) == epochs(2, torch.Generator().manual_seed(3))


def test_attributes_follow_edits_of_loader_data_and_the_users_data_is_not_altered(data):
    data.update({"names": list("abcdefghijkl"), "codes": np.arange(12), "title": "t", "scalar": torch.tensor(1)})
    data.other_index, data.learned = data.edge_index.flip(0), torch.randn(12, 2, requires_grad=True)
    before, loader = copy.deepcopy(data.to_dict()), NeighborLoader(copy.copy(data), [-1], [4])
    (batch,) = loader
    assert batch.names == [data.names[i] for i in batch.n_id] and torch.equal(batch.codes, batch.n_id)
    assert (batch.title, batch.scalar, batch.num_nodes, batch.learned.requires_grad) == ("t", 1, len(batch.n_id), True)
    assert torch.equal(batch.other_index, data.other_index[:, batch.e_id])
    batch.x.zero_(), batch.edge_index.zero_(), batch.n_id.zero_(), batch.e_id.zero_(), batch.input_id.fill_(9)
    del loader.data.x, loader.data.edge_attr
    loader.data.num_nodes, loader.data.n_id = 12, torch.arange(12) + 100
    (batch,) = loader
    assert batch.x is None and batch.n_id[0] == 104 and batch.num_nodes == len(batch.n_id)
    assert data.to_dict().keys() == before.keys()
    assert all(torch.equal(data[key], value) for key, value in before.items() if torch.is_tensor(value))


def test_a_later_edit_of_the_edges_reaches_no_kernel(data):
    loader, expected = NeighborLoader(data, [-1], batch_size=12), data.edge_index.clone()
    data.edge_index.fill_(10**9)
    (batch,) = loader
    assert torch.equal(batch.n_id[batch.edge_index], expected[:, batch.e_id])


def test_kept_batches_stay_intact(small):
    loader = NeighborLoader(small.to_pyg(), [15, 10], batch_size=1000)
    kept = [(batch, batch.clone()) for batch in loader]
    assert all(
        torch.equal(batch[key], twin[key]) for batch, twin in kept for key in ("x", "edge_index", "e_id", "n_id")
    )


def test_other_graph_types(data):
    data = data.coalesce()
    (expected,) = NeighborLoader(data, [-1, -1], [3])
    dense = torch.zeros(12, 12).index_put_(tuple(data.edge_index[:, expected.e_id].flip(0)), torch.tensor(1.0))
    for adj_t in (
        ToSparseTensor(None)(data).adj_t,
        to_torch_csr_tensor(data.edge_index.flip(0), size=12).to_sparse_coo(),
    ):
        (batch,) = NeighborLoader(Data(x=data.x, adj_t=adj_t), [-1, -1], [3])
        assert type(batch.adj_t) is type(adj_t)
        assert_close(batch.adj_t.to_dense(), dense[batch.n_id][:, batch.n_id])
    (batch,) = NeighborLoader(Data(edge_index=EdgeIndex(data.edge_index), num_nodes=12), [-1, -1], [3])
    assert torch.equal(batch.e_id, expected.e_id)
    assert [batch.n_id.tolist() for batch in NeighborLoader(Data(x=torch.ones(2, 1)), [2])] == [[0], [1]]


def test_only_a_pass_over_large_batches_keeps_freed_memory(data, monkeypatch):
    monkeypatch.setattr(allocator, "free_memory", lambda: 10**15)
    loader = NeighborLoader(data, [2], batch_size=6)
    assert [bool(allocator._keepers) for _ in loader] == [False, False]
    monkeypatch.setattr("sagehop.sampler.pyg_compat.data_loader.LARGE_BATCH", 1)
    assert [bool(allocator._keepers) for _ in loader] == [bool(allocator._glibc())] * 2
    next(iter(loader))
    assert not allocator._keepers


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": HeteroData()}, "HeteroData"),
        ({"time_attr": "time"}, "time_attr"),
        ({"input_time": torch.zeros(12)}, "input_time"),
        ({"weight_attr": "edge_attr"}, "weight_attr"),
        ({"disjoint": True}, "disjoint"),
        ({"neighbor_sampler": object()}, "neighbor_sampler"),
        ({"subgraph_type": "other"}, "directional, bidirectional, induced"),
        ({"num_neighbors": {("a", "b", "c"): [1]}}, "must list a number"),
        ({"num_neighbors": [-2]}, "at least -1"),
        ({"input_nodes": [12]}, "12, which is out of range"),
        ({"input_nodes": [-1]}, "negative"),
        ({"input_nodes": [0.5]}, "not a whole number"),
        ({"input_nodes": torch.ones(3).bool()}, "one entry for each of the 12"),
        ({"input_nodes": torch.ones(12, 2).bool()}, "one entry for each of the 12"),
        ({"input_nodes": torch.ones(2, 3).long()}, "must have 1 dimension"),
        ({"data": Data(x=torch.ones(2, 1), edge_index=torch.tensor([[0], [2]]))}, "out of range for 2 nodes"),
        ({"num_neighbors": [2**40], "replace": True}, "With replacement"),
    ],
)
def test_what_is_wrong_or_unsupported_is_named(data, options, message):
    with pytest.raises(InputError, match=message):
        list(NeighborLoader(**{"data": data, "num_neighbors": [2], **options}))
