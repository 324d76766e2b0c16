import inspect

import pytest
import torch
from torch.utils.data import DataLoader, DistributedSampler
from torch_geometric.data import Data, HeteroData
from torch_geometric.sampler import NumNeighbors
from torch_geometric.testing import MyFeatureStore, MyGraphStore
from torch_geometric.utils import to_torch_csr_tensor

from sagehop.runtime import InputError
from sagehop.sampler import LinkNeighborLoader, NeighborLoader
from sagehop.sampler.pyg_compat import slicing
from tests.sampler.pyg_compat.shop import BOUGHT_BY, BUYS, COUNTS, KNOWS, assert_sliced, edges_around, edges_in, shop


@pytest.mark.parametrize("many_edges", [1, 1000])
@pytest.mark.parametrize("hops", [0, 1, 3])
def test_a_typed_batch_has_the_whole_neighbourhood(monkeypatch, hops, many_edges):
    monkeypatch.setattr(slicing, "MANY_EDGES", many_edges)
    data = shop()

    (batch,) = NeighborLoader(data, [-1] * hops, ("user", [3, 8, 0]), batch_size=3)

    assert_sliced(batch, data)
    assert edges_in(batch) == edges_around(data, [("user", 3), ("user", 8), ("user", 0)], hops)
    assert batch["user"].n_id[: batch["user"].batch_size].tolist() == [3, 8, 0]
    for store in batch.node_stores:
        assert (len(store.num_sampled_nodes), sum(store.num_sampled_nodes)) == (hops + 1, store.num_nodes)
    for store in batch.edge_stores:
        assert (len(store.num_sampled_edges), sum(store.num_sampled_edges)) == (hops, store.num_edges)
    assert "n_id" not in data["user"]
    assert batch[BUYS].size() == (batch["user"].num_nodes, batch["item"].num_nodes)


def test_each_edge_type_has_its_own_fanouts():
    data = shop()

    (batch,) = NeighborLoader(data, NumNeighbors({KNOWS: [0], BOUGHT_BY: [1]}, default=[5]), "user", batch_size=9)

    assert batch[KNOWS].num_edges == 0
    assert batch[BOUGHT_BY].edge_index[1].tolist() == data[BOUGHT_BY].edge_index[1].unique().tolist()


def test_an_induced_typed_batch_has_every_edge_among_its_nodes():
    data = shop()

    (batch,) = NeighborLoader(data, [1], ("item", [0, 1, 2]), subgraph_type="induced", batch_size=3)

    assert_sliced(batch, data)
    expected = data.subgraph({name: batch[name].n_id for name in COUNTS})
    for edge_type in data.edge_types:
        assert sorted(batch[edge_type].edge_attr.tolist()) == expected[edge_type].edge_attr.tolist()


@pytest.mark.filterwarnings("ignore:Cannot convert to bidirectional")
def test_a_bidirectional_typed_batch_mirrors_its_reverse_types_and_has_no_edge_attributes():
    (batch,) = NeighborLoader(shop(), [2], "item", subgraph_type="bidirectional", batch_size=7)

    assert batch[BUYS].num_edges > 0
    assert torch.equal(batch[BUYS].edge_index, batch[BOUGHT_BY].edge_index.flip(0))
    assert list(batch[BUYS]) == ["edge_index"]


def test_a_typed_adj_t_need_not_be_square():
    data = shop().coalesce()
    dense = torch.zeros(7, 9).index_put_(tuple(data[BUYS].edge_index.flip(0)), torch.tensor(1.0))
    data[BUYS].adj_t = to_torch_csr_tensor(data[BUYS].edge_index.flip(0), size=(7, 9))
    del data[BUYS].edge_index

    (batch,) = NeighborLoader(data, [-1], ("item", [2, 1]), batch_size=2)

    assert torch.equal(batch[BUYS].adj_t.to_dense(), dense[batch["item"].n_id][:, batch["user"].n_id])


def stores_of(data):
    features, graph = MyFeatureStore(), MyGraphStore()
    for name, store in data.node_items():
        for attribute, value in store.items():
            features.put_tensor(value, group_name=name, attr_name=attribute, index=None)
    for edge_type, store in data.edge_items():
        graph.put_edge_index(tuple(store.edge_index), edge_type=edge_type, layout="coo", size=store.size())
    return features, graph


class OwnBatch(HeteroData):
    pass


@pytest.mark.parametrize(
    ("loader", "inputs", "options"),
    [(NeighborLoader, "user", {}), (NeighborLoader, "user", {"time_attr": "time"}), (LinkNeighborLoader, BUYS, {})],
)
def test_stores_give_the_batches_of_the_same_graph_in_memory(loader, inputs, options):
    data = shop("nodes")
    expected = loader(data, [-1, -1], inputs, **options)([0, 4])

    batch = loader(stores_of(data), [-1, -1], inputs, custom_cls=OwnBatch, **options)([0, 4])

    assert type(batch) is OwnBatch
    for name in ("x", "n_id", "edge_index", "e_id", "input_id"):
        torch.testing.assert_close(batch.collect(name), expected.collect(name))


def test_homogeneous_stores_give_a_data():
    features, graph = MyFeatureStore(), MyGraphStore()
    features.put_tensor(torch.arange(3) * 10, group_name=None, attr_name="x", index=None)
    graph.put_edge_index((torch.tensor([2, 1]), torch.tensor([1, 0])), edge_type=None, layout="coo", size=(3, 3))

    batch = NeighborLoader((features, graph), [-1, -1], torch.tensor([0]))([0])
    of_links = LinkNeighborLoader((features, graph), [])([0])

    assert (batch.x.tolist(), batch.e_id.tolist()) == ([0, 10, 20], [1, 0])
    assert of_links.x[of_links.edge_label_index].tolist() == [[20], [10]]


def test_the_samplers_output_can_be_changed_and_the_sampler_shared():
    def without_edges(output):
        output.row = output.col = output.edge = output.edge[:0]
        return output

    data = Data(edge_index=torch.tensor([[2, 1], [0, 0]]), edge_attr=torch.ones(2), num_nodes=3)
    first = NeighborLoader(data, [-1], transform_sampler_output=without_edges)
    second = NeighborLoader(data, [0], neighbor_sampler=first.node_sampler)

    assert (first([0]).num_nodes, len(first([0]).edge_attr)) == (3, 0)
    assert second([0]).num_edges == 2
    second.node_sampler.num_neighbors = [1]
    assert second([0]).num_edges == 1


@pytest.mark.parametrize(
    ("loader", "options"),
    [
        (NeighborLoader, {"input_nodes": "user", "input_time": torch.arange(9)}),
        (LinkNeighborLoader, {"edge_label_index": KNOWS, "edge_label_time": torch.arange(9)}),
        (LinkNeighborLoader, {"edge_label_index": KNOWS, "edge_label_time": torch.arange(9), "neg_sampling_ratio": 2}),
    ],
)
def test_a_loader_can_be_made_again_from_its_attributes_with_a_distributed_sampler(loader, options):
    """Lightning does so."""
    first = loader(shop("nodes"), [-1], time_attr="time", batch_size=2, **options)
    names = {*inspect.signature(loader).parameters, *inspect.signature(DataLoader).parameters} - {"batch_sampler"}
    arguments = {name: value for name, value in vars(first).items() if name in names}
    arguments["sampler"] = DistributedSampler(first.dataset, num_replicas=2, rank=1, shuffle=False)

    torch.manual_seed(0)
    batch = next(iter(loader(**arguments)))

    torch.manual_seed(0)
    iter(DataLoader([]))  # it draws a seed, as a pass does
    expected = first([1, 3])
    torch.testing.assert_close(batch.collect("input_id"), expected.collect("input_id"))
    assert edges_in(batch) == edges_in(expected)


@pytest.mark.parametrize("drop_last", [False, True])
def test_a_shuffled_pass_is_in_the_order_of_torchs_own(drop_last):
    options = {"batch_size": 4, "shuffle": True, "drop_last": drop_last}
    loader = NeighborLoader(shop(), [], "user", **options)
    torch.manual_seed(2)
    expected = [batch.tolist() for batch in DataLoader(range(9), **options)]

    torch.manual_seed(2)
    assert [batch["user"].n_id.tolist() for batch in loader] == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input_nodes": "usr"}, "names the node type 'usr'"),
        ({"input_nodes": [0, 1]}, "must be a node type"),
        ({"input_nodes": ("item", [7])}, "out of range for 7"),
        ({"num_neighbors": {BUYS: [1]}}, "Missing number of neighbors"),
        ({"num_neighbors": {("user", "likes", "item"): [1]}}, "Not all edge types"),
        ({"num_neighbors": NumNeighbors({BUYS: [1]}, default=[1, 1])}, "hops must be the same"),
        ({"input_nodes": "item", "time_attr": "time"}, "Pass input_time"),
    ],
)
def test_a_mistake_about_types_is_named(options, message):
    with pytest.raises(InputError, match=message):
        NeighborLoader(**{"data": shop("nodes"), "num_neighbors": [1], "input_nodes": "user", **options})([0])
