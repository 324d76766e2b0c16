import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import pad
from torch_geometric.data import Data

from sagehop.graph import Graph
from sagehop.runtime.hashing import Purpose, derive, signed
from sagehop.sampler import BlockLoader, NeighborLoader
from sagehop.sampler.kernels import cpu, kernels_for

pytestmark = pytest.mark.usefixtures("poisoned")


def contents(batch):
    return [batch.seeds.tolist(), batch.n_id.tolist(), [(b.indptr.tolist(), b.indices.tolist()) for b in batch.blocks]]


def padded(tensor, length):
    return pad(tensor, (0, length - len(tensor)), value=-1)


def assert_equal(ours, theirs):
    torch.testing.assert_close([tensor.cpu() for tensor in ours], list(theirs), atol=0, rtol=0)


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
    nodes, indptr = len(degrees), pad(torch.tensor(degrees).cumsum(0), (1, 0))
    indices, targets = (torch.randint(nodes, (size,), dtype=torch.int32) for size in (sum(degrees), count))
    offsets, neighbours = cpu.sample(indptr, indices, targets, fanout, key)
    sources, local = cpu.relabel(targets, neighbours, nodes)
    starts, reversed_edges = cpu.transpose(offsets, local, len(sources))

    indptr, indices, targets = (tensor.to(gpu.device) for tensor in (indptr, indices, targets))
    kernels = kernels_for(targets)
    assert kernels is not cpu
    sampled = kernels.sample(indptr, indices, targets, fanout, key)
    assert_equal(sampled, (offsets, neighbours))
    relabelled = kernels.relabel(targets, sampled[1], nodes)
    assert_equal(relabelled, (sources, local))
    assert_equal(kernels.transpose(sampled[0], relabelled[1], len(sources)), (starts, reversed_edges))

    targets, edges, capacity = padded(targets, count + spare), len(neighbours) + spare, len(sources) + spare
    sampled = kernels.sample(indptr, indices, targets, fanout, key, edges)
    assert_equal(sampled, (pad(offsets, (0, spare), value=len(neighbours)), padded(neighbours, edges)))
    relabelled = kernels.relabel(targets, sampled[1], nodes, capacity)
    assert_equal(relabelled, (padded(sources, capacity), padded(local, edges)))
    expected = pad(starts, (0, spare), value=len(neighbours)), padded(reversed_edges, edges)
    assert_equal(kernels.transpose(sampled[0], relabelled[1], capacity), expected)


@pytest.mark.parametrize(
    "options", [{}, {"replace": True}, {"subgraph_type": "induced"}, {"subgraph_type": "bidirectional"}], ids=str
)
def test_a_neighbor_loader_samples_where_the_edges_are(gpu, awkward, options):
    def batch(data):
        torch.manual_seed(0)
        return next(
            iter(NeighborLoader(data, [3, 0, 2] if not options else [3, -1], [7, 0, 7], batch_size=3, **options))
        )

    data = awkward.to_pyg()
    data.edge_index = data.edge_index[:, torch.randperm(data.num_edges)]
    with gpu.off():
        expected = batch(data)
    got = batch(data.clone().to(gpu.device, "edge_index"))
    assert got.edge_index.device == gpu.device and got.x.is_cpu
    keys = ["x", "n_id", "edge_index", *["e_id"] * ("bidirectional" not in options.values())]  # of either direction
    assert_equal([got[key] for key in keys], [expected[key] for key in keys])


@pytest.mark.parametrize(("degree", "fanout"), [(17_000, 15), (17_000, -1), (101, 100), (150, 100)])
def test_hubs_and_nearly_full_rows(gpu, degree, fanout):
    """A row that is nearly all taken has the longest chains in Floyd's algorithm."""
    gpu.hurry(1 << 13)
    graph = torch.arange(4) * degree, torch.arange(3 * degree).int(), torch.tensor([2, 0, 1, 2]).int()
    moved = [tensor.to(gpu.device) for tensor in graph]
    assert_equal(kernels_for(moved[0]).sample(*moved, fanout, 7), cpu.sample(*graph, fanout, 7))


def test_positions_past_two_to_the_31(gpu):
    """The edges before the row are never read, so on the CPU they take no memory."""
    gpu.hurry(1024)
    first = 2**31 + 5
    indices = torch.ones(1, dtype=torch.int32, device=gpu.device).new_empty(first + 9)
    indices[first:] = torch.arange(9, device=gpu.device)
    indptr, targets = torch.tensor([0, first, first + 9], device=gpu.device), indices[first + 1 : first + 2].clone()
    expected = cpu.sample(torch.tensor([0, 0, 9]), torch.arange(9).int(), targets.cpu(), 4, 3)
    assert_equal(kernels_for(targets).sample(indptr, indices, targets, 4, 3), expected)


@pytest.mark.parametrize("fields", [(0, 0, 0), (2**63 - 1, 2**40, -1), (7, 1, 1)])
def test_a_key_made_on_the_device_is_the_hosts(gpu, fields):
    seed, step, last = fields
    key = derive(Purpose.DROPOUT, seed, torch.tensor([step], device=gpu.device), last)
    assert key.tolist() == [signed(derive(Purpose.DROPOUT, *fields))]


@pytest.mark.parametrize("limit", [10**6, 0], ids=["padded", "exact"])
@pytest.mark.parametrize("fanouts", [[5, 3, 2], [40, -1]], ids=str)
def test_a_loader_gives_the_cpus_batches(gpu, awkward, monkeypatch, fanouts, limit):
    monkeypatch.setattr("sagehop.sampler.capacity.SMALL", limit)
    monkeypatch.setattr("sagehop.sampler.capacity.WASTE", limit)
    nodes = [0, 0, 0, 7, 55, 3, 0, 12, 59]
    with gpu.off():
        expected = [contents(batch) for batch in BlockLoader(awkward, fanouts, nodes, 5, True, seed=7)]
    batches = list(BlockLoader(awkward.to(gpu.device), fanouts, nodes, 5, True, seed=7))
    assert [contents(batch) for batch in batches] == expected
    assert [contents(batch.to("cpu")) for batch in batches] == expected
    assert (batches[0].padded_hops[0].block.capacity is None) == (limit == 0)


def test_a_graph_with_no_edges(gpu):
    graph = Graph.from_pyg(Data(edge_index=torch.empty(2, 0).long(), num_nodes=3)).to(gpu.device)
    (batch,) = BlockLoader(graph, [2, -1])
    assert contents(batch) == [[0, 1, 2], [0, 1, 2], [([0, 0, 0, 0], [])] * 2]


def test_a_large_batch_is_the_cpus(gpu, small):
    gpu.hurry(1 << 18)
    with gpu.off():
        expected = contents(next(iter(BlockLoader(small, [15, 10, 5], small.train, seed=1))))
    assert contents(next(iter(BlockLoader(small.to(gpu.device), [15, 10, 5], small.train, seed=1)))) == expected
