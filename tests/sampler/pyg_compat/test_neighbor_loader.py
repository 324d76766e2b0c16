import copy
from collections import Counter
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare
from torch.testing import assert_close
from torch_geometric import EdgeIndex
from torch_geometric.data import Data, HeteroData
from torch_geometric.sampler.base import SubgraphType
from torch_geometric.transforms import ToSparseTensor
from torch_geometric.utils import to_torch_csr_tensor

from sagehop.runtime import InputError
from sagehop.sampler import NeighborLoader
from sagehop.sampler.pyg_compat import data_loader, subgraph

EDGES = st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), max_size=60)
DISTINCT_SEEDS = st.lists(st.integers(0, 11), min_size=1, max_size=5, unique=True)


def data_of(edges, nodes=12):
    """A node's feature is its id, and an edge's attribute is twice its id."""
    edge_index = torch.tensor(edges).long().view(-1, 2).T
    return Data(x=torch.arange(nodes).float()[:, None], edge_index=edge_index, edge_attr=torch.arange(len(edges)) * 2)


def pairs_of(edge_index):
    return [tuple(pair) for pair in edge_index.T.tolist()]


def expected_edges(degree, fanout, replace):
    if fanout == -1:
        return degree
    if replace and degree > 0:
        return fanout
    return min(fanout, degree)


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
    if presorted:
        edges = sorted(edges, key=lambda edge: edge[1])
    data = data_of(edges)

    (batch,) = NeighborLoader(data, fanouts, seeds, replace=replace, batch_size=9, is_sorted=True)

    n_id = batch.n_id.tolist()
    others = n_id[batch.batch_size :]
    sources, targets = batch.edge_index
    assert n_id[: batch.batch_size] == seeds
    assert len(set(others) - set(seeds)) == len(others)  # only a seed can repeat
    assert set(sources.tolist()) >= set(range(len(seeds), len(n_id)))  # every other node is some edge's source
    assert torch.equal(batch.n_id[batch.edge_index], data.edge_index[:, batch.e_id])
    assert torch.equal(batch.x, data.x[batch.n_id])
    assert torch.equal(batch.edge_attr, 2 * batch.e_id)

    hop_of_node = np.repeat(range(len(fanouts) + 1), batch.num_sampled_nodes)
    hop_of_edge = np.repeat(range(len(fanouts)), batch.num_sampled_edges)
    assert hop_of_node[targets.numpy()].tolist() == hop_of_edge.tolist()
    fanout_of_hop = [*fanouts, 0]  # the nodes that the last hop reached are not expanded
    for target, node in enumerate(n_id):
        degree = int((data.edge_index[1] == node).sum())
        ids = batch.e_id[targets == target].tolist()
        assert len(ids) == expected_edges(degree, fanout_of_hop[hop_of_node[target]], replace)
        assert replace or len(set(ids)) == len(ids)


def same_sample(data, seeds, **options):
    """The batch of one sample, whatever the options."""
    torch.manual_seed(1)
    (batch,) = NeighborLoader(data, [2, 1], seeds, batch_size=9, **options)
    return batch


@pytest.mark.parametrize("name", ["bidirectional", SubgraphType.bidirectional])
@given(edges=EDGES, seeds=DISTINCT_SEEDS)
def test_a_bidirectional_subgraph_has_each_sampled_pair_once_in_both_directions(name, edges, seeds):
    data = data_of(edges)
    directional = same_sample(data, seeds)

    batch = same_sample(data, seeds, subgraph_type=name)

    assert torch.equal(batch.n_id, directional.n_id)
    assert "num_sampled_nodes" not in batch
    both_ways = set(pairs_of(directional.edge_index) + pairs_of(directional.edge_index.flip(0)))
    assert sorted(pairs_of(batch.edge_index)) == sorted(both_ways)
    ends = batch.n_id[batch.edge_index].sort(0).values  # in either direction
    assert torch.equal(ends, data.edge_index[:, batch.e_id].sort(0).values)


@given(edges=EDGES, seeds=DISTINCT_SEEDS)
def test_an_induced_subgraph_has_every_edge_among_its_nodes(monkeypatch, edges, seeds):
    monkeypatch.setattr(subgraph, "INDUCED_NODES", 3)
    data = data_of(edges)
    directional = same_sample(data, seeds)

    batch = same_sample(data, seeds, subgraph_type="induced")
    by_older_name = same_sample(data, seeds, directed=False)

    for each in (batch, by_older_name):
        assert torch.equal(each.n_id, directional.n_id)
        assert "num_sampled_nodes" not in each
    inside = torch.isin(data.edge_index, batch.n_id).all(0)
    assert sorted(batch.e_id.tolist()) == inside.nonzero()[:, 0].tolist()
    assert torch.equal(batch.n_id[batch.edge_index], data.edge_index[:, batch.e_id])
    assert torch.equal(by_older_name.e_id, batch.e_id)


@pytest.mark.parametrize(("replace", "outcomes"), [(False, 15), (True, 21)])
def test_samples_are_uniform(replace, outcomes):
    """Each node draws two of the nodes 0 to 5."""
    data = data_of([(source, target) for target in range(3000) for source in range(6)], 3000)

    (batch,) = NeighborLoader(data, [2], replace=replace, batch_size=3000)

    draws = batch.n_id[batch.edge_index[0]].view(-1, 2)
    seen = Counter(tuple(sorted(pair)) for pair in draws.tolist())
    orders = np.array([1 if low == high else 2 for low, high in seen])  # in which each pair can be drawn
    assert len(seen) == outcomes
    assert chisquare(list(seen.values()), 3000 * orders / orders.sum()).pvalue > 1e-4


@pytest.mark.parametrize(
    ("input_nodes", "options", "seeds", "input_ids"),
    [
        (torch.isin(torch.arange(12), torch.tensor([3, 5, 9])), {"batch_size": 2}, [[3, 5], [9]], [[3, 5], [9]]),
        (np.array([9, 3, 5]), {"batch_size": 2, "drop_last": True}, [[9, 3]], [[0, 1]]),
        ([9, 3, 5], {"sampler": [2, 0]}, [[5], [9]], [[2], [0]]),
        ([9, 3, 5], {"batch_sampler": [[2], [0]]}, [[5], [9]], [[2], [0]]),
        ([9, 3], {"input_id": torch.tensor([70, 80]), "batch_size": 2}, [[9, 3]], [[70, 80]]),
        (torch.tensor([], dtype=torch.long), {}, [], []),
    ],
    ids=["mask", "drop_last", "sampler", "batch_sampler", "input_id", "no seeds"],
)
def test_seeds_and_input_ids_follow_the_arguments(data, input_nodes, options, seeds, input_ids):
    batches = list(NeighborLoader(data, [2], input_nodes, **options))

    assert [batch.n_id[: batch.batch_size].tolist() for batch in batches] == seeds
    assert [batch.input_id.tolist() for batch in batches] == input_ids


def test_it_takes_a_transform_and_the_arguments_about_workers(data):
    workers = {"num_workers": 12, "persistent_workers": True, "prefetch_factor": 4, "timeout": 5, "pin_memory": True}
    loader = NeighborLoader(data, [2], batch_size=5, transform=lambda batch: batch.batch_size, **workers)

    with loader.enable_cpu_affinity():
        assert list(loader) == [5, 5, 2]
    assert len(loader) == 3
    assert len(loader.dataset) == 12
    assert loader([0, 1]) == 2


def test_a_call_takes_places_among_the_seeds(data):
    loader = NeighborLoader(data, [2])
    with pytest.raises(InputError, match="a place in input_nodes"):
        loader([12])


def two_epochs(data, torch_seed, generator=None):
    torch.manual_seed(torch_seed)
    loader = NeighborLoader(data, [2, 2], batch_size=4, shuffle=True, generator=generator)
    return [[batch.e_id.tolist() for batch in loader] for _ in range(2)]


def test_torchs_seed_governs_it(data):
    first, second = two_epochs(data, torch_seed=1)

    assert first != second
    assert two_epochs(data, torch_seed=1) == [first, second]
    assert two_epochs(data, torch_seed=2) != [first, second]


def test_a_generator_comes_before_torchs_seed(data):
    one = two_epochs(data, torch_seed=1, generator=torch.Generator().manual_seed(3))
    other = two_epochs(data, torch_seed=2, generator=torch.Generator().manual_seed(3))
    assert one == other


@pytest.fixture
def varied(data):
    """`data` with attributes of many types."""
    data.names = list("abcdefghijkl")
    data.codes = np.arange(12)
    data.title = "t"
    data.scalar = torch.tensor(1)
    data.other_index = data.edge_index.flip(0)
    data.learned = torch.randn(12, 2, requires_grad=True)
    return data


def test_each_type_of_attribute_is_sliced_or_kept(varied):
    (batch,) = NeighborLoader(varied, [-1], [4])

    assert batch.names == [varied.names[node] for node in batch.n_id]
    assert torch.equal(batch.codes, batch.n_id)
    assert batch.title == "t"
    assert batch.scalar == 1
    assert torch.equal(batch.other_index, varied.other_index[:, batch.e_id])
    assert batch.learned.requires_grad
    assert batch.num_nodes == len(batch.n_id)


def test_attributes_follow_edits_of_loader_data_and_the_users_data_is_not_altered(varied):
    before = copy.deepcopy(varied.to_dict())
    loader = NeighborLoader(copy.copy(varied), [-1], [4])

    (first,) = loader
    for name in ("x", "edge_index", "n_id", "e_id", "input_id"):
        first[name].fill_(9)
    del loader.data.x, loader.data.edge_attr
    loader.data.num_nodes = 12
    loader.data.n_id = torch.arange(12) + 100
    (second,) = loader

    assert second.x is None
    assert second.n_id[0] == 104
    assert second.num_nodes == len(second.n_id)
    assert varied.to_dict().keys() == before.keys()
    for name, value in before.items():
        if torch.is_tensor(value):
            assert torch.equal(varied[name], value), name


def test_a_later_edit_of_the_edges_reaches_no_kernel(data):
    original = data.edge_index.clone()
    loader = NeighborLoader(data, [-1], batch_size=12)

    data.edge_index.fill_(10**9)
    (batch,) = loader

    assert torch.equal(batch.n_id[batch.edge_index], original[:, batch.e_id])


def test_kept_batches_stay_intact(small):
    loader = NeighborLoader(small.to_pyg(), [15, 10], batch_size=1000)

    kept = [(batch, batch.clone()) for batch in loader]

    for batch, clone in kept:
        for name in ("x", "edge_index", "e_id", "n_id"):
            assert torch.equal(batch[name], clone[name]), name


ADJ_T_MAKERS = {
    "PyG's transform": lambda data: ToSparseTensor(None)(data).adj_t,
    "COO": lambda data: to_torch_csr_tensor(data.edge_index.flip(0), size=12).to_sparse_coo(),
}


@pytest.mark.parametrize("maker", ADJ_T_MAKERS)
def test_an_adj_t_gives_the_same_edges_in_its_own_type(data, maker):
    data = data.coalesce()
    (plain,) = NeighborLoader(data, [-1, -1], [3])
    sources, targets = data.edge_index[:, plain.e_id]
    expected = torch.zeros(12, 12)
    expected[targets, sources] = 1
    adj_t = ADJ_T_MAKERS[maker](data)

    (batch,) = NeighborLoader(Data(x=data.x, adj_t=adj_t), [-1, -1], [3])

    assert type(batch.adj_t) is type(adj_t)
    assert_close(batch.adj_t.to_dense(), expected[batch.n_id][:, batch.n_id])


def test_pygs_edge_index_type_gives_the_same_edges(data):
    (plain,) = NeighborLoader(data, [-1, -1], [3])
    typed = Data(edge_index=EdgeIndex(data.edge_index.contiguous()), num_nodes=12)
    (batch,) = NeighborLoader(typed, [-1, -1], [3])
    assert torch.equal(batch.e_id, plain.e_id)


def test_data_with_no_edges_gives_the_seeds_alone():
    loader = NeighborLoader(Data(x=torch.ones(2, 1)), [2])
    assert [batch.n_id.tolist() for batch in loader] == [[0], [1]]


@pytest.fixture
def recycler(monkeypatch):
    """Stands in for the `Recycler` of each pass over a loader."""
    fake = mock.MagicMock()
    fake.__enter__.return_value = fake
    monkeypatch.setattr(data_loader, "Recycler", lambda: fake)
    return fake


@pytest.mark.parametrize(("large_batch", "starts"), [(13, 0), (6, 2)], ids=["small", "large"])
def test_only_large_batches_keep_freed_memory(data, recycler, monkeypatch, large_batch, starts):
    monkeypatch.setattr(data_loader, "LARGE_BATCH", large_batch)
    list(NeighborLoader(data, [2], batch_size=6))
    assert recycler.start.call_count == starts


def test_an_abandoned_pass_stops_keeping_freed_memory(data, recycler):
    batches = iter(NeighborLoader(data, [2], batch_size=6))
    next(batches)
    recycler.__exit__.assert_not_called()

    del batches

    recycler.__exit__.assert_called_once()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": HeteroData()}, "must be a node type"),
        ({"time_attr": "time"}, "time_attr"),
        ({"input_time": torch.zeros(12)}, "input_time"),
        ({"data": "cora"}, "must be a Data"),
        ({"weight_attr": "missing"}, "weight_attr"),
        ({"weight_attr": "x"}, "each of the 70 edges"),
        ({"weight_attr": "edge_attr", "time_attr": "x"}, "does not go with time_attr"),
        ({"time_attr": "edge_attr"}, "Pass input_time"),
        ({"time_attr": "x", "input_time": [1]}, "each of the 12 seed nodes"),
        ({"time_attr": "x", "temporal_strategy": "first"}, "uniform or last"),
        ({"disjoint": True, "subgraph_type": "induced"}, "disjoint"),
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
