import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import pad
from torch_geometric.data import Data

from sagehop.graph import Graph
from sagehop.runtime.hashing import Purpose, derive, draw_each, draw_tensor, signed
from sagehop.sampler import BlockLoader, NeighborLoader
from sagehop.sampler.capacity import capacities_for
from sagehop.sampler.kernels import cpu, kernels_for
from tests.sampler.batches import contents, epoch_contents

pytestmark = pytest.mark.usefixtures("poisoned")


def padded(tensor, length):
    return pad(tensor, (0, length - len(tensor)), value=-1)


def padded_offsets(offsets, spare):
    """With `spare` more rows, which are empty."""
    return pad(offsets, (0, spare), value=int(offsets[-1]))


def assert_equal(on_gpu, on_cpu):
    torch.testing.assert_close([tensor.cpu() for tensor in on_gpu], list(on_cpu), atol=0, rtol=0)


@settings(max_examples=25)
@given(
    degrees=st.lists(st.sampled_from([0, 1, 2, 3, 5, 6, 7, 16, 34, 35, 300]), min_size=1, max_size=30),
    count=st.sampled_from([0, 1, 2, 40]),
    fanout=st.sampled_from([-1, 1, 2, 5, 15, 33, 2**40]),
    key=st.integers(0, 2**64 - 1),
    spare=st.sampled_from([0, 1, 300]),
)
def test_each_kernel_equals_its_twin_with_and_without_padding(gpu, degrees, count, fanout, key, spare):
    torch.manual_seed(key % 1000)
    nodes = len(degrees)
    indptr = pad(torch.tensor(degrees).cumsum(0), (1, 0))
    indices = torch.randint(nodes, (sum(degrees),), dtype=torch.int32)
    targets = torch.randint(nodes, (count,), dtype=torch.int32)
    offsets, neighbours = cpu.sample(indptr, indices, targets, fanout, key)
    sources, local = cpu.relabel(targets, neighbours, nodes)
    source_offsets, edge_targets, _ = cpu.transpose(offsets, local, len(sources))

    indptr, indices, targets = (tensor.to(gpu.device) for tensor in (indptr, indices, targets))
    kernels = kernels_for(targets)
    assert kernels is not cpu

    def one_hop(targets, edge_capacity=None, source_capacity=None):
        offsets, neighbours = kernels.sample(indptr, indices, targets, fanout, key, edge_capacity)
        sources, local = kernels.relabel(targets, neighbours, nodes, source_capacity)
        return (offsets, neighbours), (sources, local), kernels.transpose(offsets, local, len(sources))[:2]

    sampled, relabelled, transposed = one_hop(targets)
    assert_equal(sampled, (offsets, neighbours))
    assert_equal(relabelled, (sources, local))
    assert_equal(transposed, (source_offsets, edge_targets))

    edge_capacity = len(neighbours) + spare
    source_capacity = len(sources) + spare
    sampled, relabelled, transposed = one_hop(padded(targets, count + spare), edge_capacity, source_capacity)
    assert_equal(sampled, (padded_offsets(offsets, spare), padded(neighbours, edge_capacity)))
    assert_equal(relabelled, (padded(sources, source_capacity), padded(local, edge_capacity)))
    assert_equal(transposed, (padded_offsets(source_offsets, spare), padded(edge_targets, edge_capacity)))


@pytest.mark.parametrize(
    ("fanouts", "options"),
    [
        ([3, 0, 2], {}),
        ([3, -1], {"replace": True}),
        ([3, -1], {"subgraph_type": "induced"}),
        ([3, -1], {"subgraph_type": "bidirectional"}),
        ([3, 2], {"disjoint": True}),
        ([3, 2], {"time_attr": "y"}),
        ([3, 2], {"time_attr": "y", "temporal_strategy": "last", "replace": True}),
    ],
    ids=str,
)
def test_a_neighbor_loader_samples_where_the_edges_are(gpu, awkward, fanouts, options):
    def batch_of(data):
        torch.manual_seed(0)
        (batch,) = NeighborLoader(data, fanouts, [7, 0, 7], batch_size=3, **options)
        return batch

    data = awkward.to_pyg()
    data.edge_index = data.edge_index[:, torch.randperm(data.num_edges)]
    with gpu.off():
        expected = batch_of(data)

    batch = batch_of(data.clone().to(gpu.device, "edge_index"))

    assert batch.edge_index.device == gpu.device
    assert batch.x.is_cpu
    names = ["x", "n_id", "edge_index"]
    if options.get("subgraph_type") != "bidirectional":  # there an edge may have the id of either direction
        names.append("e_id")
    assert_equal([batch[name] for name in names], [expected[name] for name in names])


@pytest.mark.parametrize(("degree", "fanout"), [(17_000, 15), (17_000, -1), (101, 100), (150, 100)])
def test_hubs_and_nearly_full_rows(gpu, degree, fanout):
    """A row that is nearly all taken has the longest chains in Floyd's algorithm."""
    gpu.hurry(1 << 13)
    indptr = torch.arange(4) * degree
    indices = torch.arange(3 * degree).int()
    targets = torch.tensor([2, 0, 1, 2]).int()
    expected = cpu.sample(indptr, indices, targets, fanout, key=7)

    indptr, indices, targets = (tensor.to(gpu.device) for tensor in (indptr, indices, targets))
    sampled = kernels_for(targets).sample(indptr, indices, targets, fanout, key=7)

    assert_equal(sampled, expected)


def test_positions_past_two_to_the_31(gpu):
    """Node 1 has nine edges. Those before them are never read, so on the CPU they take no memory."""
    gpu.hurry(1024)
    row = torch.arange(9).int()
    targets = torch.tensor([1]).int()
    expected = cpu.sample(torch.tensor([0, 0, 9]), row, targets, fanout=4, key=3)

    first = 2**31 + 5
    indptr = torch.tensor([0, first, first + 9], device=gpu.device)
    indices = indptr.new_empty(first + 9, dtype=torch.int32)  # `torch.empty` would fill it with poison
    indices[first:] = row
    sampled = kernels_for(indptr).sample(indptr, indices, targets.to(gpu.device), fanout=4, key=3)

    assert_equal(sampled, expected)


@pytest.mark.parametrize(("seed", "step", "layer"), [(0, 0, 0), (2**63 - 1, 2**40, -1), (7, 1, 1)])
def test_a_key_made_on_the_device_is_the_hosts(gpu, seed, step, layer):
    on_host = derive(Purpose.DROPOUT, seed, step, layer)
    on_device = derive(Purpose.DROPOUT, seed, torch.tensor([step], device=gpu.device), layer)
    assert draw_tensor(on_device, 3).tolist() == [signed(draw_each(on_host, 3))]


@pytest.mark.parametrize("is_padded", [True, False], ids=["padded", "exact"])
@pytest.mark.parametrize("fanouts", [[5, 3, 2], [40, -1]], ids=str)
def test_a_loader_gives_the_cpus_batches(gpu, awkward, monkeypatch, fanouts, is_padded):
    def batches_of(graph):
        nodes = [0, 0, 0, 7, 55, 3, 0, 12, 59]
        return list(BlockLoader(graph, fanouts, nodes, batch_size=5, shuffle=True, seed=7))

    limit = 10**6 if is_padded else 0
    monkeypatch.setattr("sagehop.sampler.capacity.SMALL", limit)
    monkeypatch.setattr("sagehop.sampler.capacity.WASTE", limit)
    with gpu.off():
        expected = epoch_contents(batches_of(awkward))

    batches = batches_of(awkward.to(gpu.device))

    assert epoch_contents(batches) == expected
    assert epoch_contents(batch.to("cpu") for batch in batches) == expected
    assert batches[0].padded_hops[0].is_padded == is_padded


def test_padded_seeds_and_a_step_on_the_device_give_the_cpus_batch(gpu, awkward):
    """As a replayed step samples an epoch's short last batch: 4 of 60 seeds, in batches of 8."""
    seeds = torch.arange(4)
    with gpu.off():
        expected = contents(BlockLoader(awkward, [3, 2], batch_size=8, seed=1).sample(seeds, step=7))
    loader = BlockLoader(awkward.to(gpu.device), [3, 2], batch_size=8, seed=1)
    step = torch.tensor([7], device=gpu.device)

    batch = loader.sample(padded(seeds, 8).to(gpu.device), step, capacities_for(loader.graph, 8, loader.rules()))

    assert contents(batch)["blocks"] == expected["blocks"]
    assert contents(batch)["n_id"] == expected["n_id"]
    assert batch.fullness.device == gpu.device
    assert batch.fullness.item() == 0.5


def test_a_graph_with_no_edges(gpu):
    graph = Graph.from_pyg(Data(edge_index=torch.empty(2, 0).long(), num_nodes=3)).to(gpu.device)

    (batch,) = BlockLoader(graph, [2, -1])

    empty_block = ([0, 0, 0, 0], [])
    assert contents(batch) == {"seeds": [0, 1, 2], "n_id": [0, 1, 2], "blocks": [empty_block, empty_block]}


def test_a_large_batch_is_the_cpus(gpu, small):
    def first_batch(graph):
        return contents(next(iter(BlockLoader(graph, [15, 10, 5], small.train, seed=1))))

    gpu.hurry(1 << 18)
    with gpu.off():
        expected = first_batch(small)

    assert first_batch(small.to(gpu.device)) == expected
