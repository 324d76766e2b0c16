import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.utils import to_torch_csr_tensor

from sagehop.runtime import InputError
from sagehop.sampler import NeighborSampler

EDGE_INDEX = torch.tensor([[3, 1, 2, 0, 4, 1, 1], [0, 0, 0, 1, 1, 2, 0]])


@given(
    edges=st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), max_size=60),
    seeds=st.lists(st.integers(0, 11), min_size=1, max_size=5),
    sizes=st.lists(st.sampled_from([-1, 0, 1, 3]), min_size=2, max_size=3),
)
def test_every_target_is_sampled_at_each_hop_along_true_edges(edges, seeds, sizes):
    graph = torch.tensor(edges).long().view(-1, 2).T
    degrees = torch.bincount(graph[1], minlength=12)

    ((batch_size, n_id, adjs),) = NeighborSampler(graph, sizes, torch.tensor(seeds), batch_size=9)

    assert n_id[:batch_size].tolist() == seeds
    rows = len(n_id)
    for (edge_index, e_id, (num_src, num_dst)), fanout in zip(adjs, reversed(sizes), strict=True):
        assert num_src == rows
        assert torch.equal(n_id[edge_index], graph[:, e_id])
        targets = edge_index[1]
        expected = degrees[n_id[:num_dst]]
        if fanout != -1:
            expected = expected.clamp(max=fanout)
        assert torch.equal(torch.bincount(targets, minlength=num_dst), expected)
        distinct_picks = set(zip(targets.tolist(), e_id.tolist(), strict=True))
        assert len(distinct_picks) == len(e_id)
        rows = num_dst
    assert rows == batch_size


def test_one_hop_is_one_item():
    sampler = NeighborSampler(EDGE_INDEX, [-1], return_e_id=False)

    batch_size, n_id, adj = sampler.sample([1, 2])

    edge_index, e_id, size = adj.to("cpu")
    assert batch_size == 2
    assert n_id.tolist() == [1, 2, 0, 4]
    assert edge_index.tolist() == [[2, 3, 0], [0, 0, 1]]
    assert e_id is None
    assert size == (4, 2)


def test_it_is_a_data_loader_over_the_nodes():
    sampler = NeighborSampler(EDGE_INDEX, [-1], batch_size=2, num_workers=12)

    assert len(sampler) == 3
    assert sampler.dataset == [0, 1, 2, 3, 4]
    assert repr(sampler) == "NeighborSampler(sizes=[-1])"


def test_a_mask_or_a_seed_can_give_the_number_of_nodes():
    masked = NeighborSampler(EDGE_INDEX, [1], torch.arange(9) == 8)
    seeded = NeighborSampler(EDGE_INDEX, [1], torch.tensor([6]))

    assert masked.adj_t.size(0) == 9
    assert seeded.adj_t.size() == (7, 7)


def test_the_transform_gets_a_batchs_three_parts():
    def batch_size_alone(batch_size, n_id, adjs):
        return batch_size

    sampler = NeighborSampler(EDGE_INDEX, [1], num_nodes=6, batch_size=4, transform=batch_size_alone)
    assert list(sampler) == [4, 2]


def test_a_subclass_adds_positive_and_negative_examples():
    class Unsupervised(NeighborSampler):
        def sample(self, batch):
            seeds = torch.tensor(batch)
            targets, sources, _ = self.adj_t.coo()
            positive = sources[torch.searchsorted(targets, seeds)]  # each seed's first neighbour
            negative = torch.randint(self.adj_t.size(1), (len(seeds),))
            return super().sample(torch.cat([seeds, positive, negative]))

    ((batch_size, n_id, adjs),) = Unsupervised(EDGE_INDEX, [2, 2], torch.tensor([0, 1, 2]), batch_size=3)

    assert batch_size == adjs[-1].size[1] == 9
    assert n_id[:6].tolist() == [0, 1, 2, 3, 0, 1]


def test_adj_t_has_the_edges_by_target_with_their_ids():
    adj_t = NeighborSampler(EDGE_INDEX, [2]).adj_t

    targets, sources, e_id = adj_t.coo()
    indptr, _, _ = adj_t.csr()

    assert torch.equal(torch.stack([sources, targets]), EDGE_INDEX[:, e_id])
    assert indptr.tolist() == [0, 4, 6, 7, 7, 7]


def test_a_sparse_tensor_of_torchs_is_sampled_with_its_values():
    distinct_edges = EDGE_INDEX[:, :6]
    adj_t = to_torch_csr_tensor(distinct_edges.flip(0), torch.arange(6.0) + 1, size=5)

    _, n_id, (sampled, e_id, size) = NeighborSampler(adj_t, [-1]).sample([1, 0])

    assert size == (5, 2)
    assert torch.equal(sampled.to_dense(), adj_t.to_dense()[[1, 0]][:, n_id])
    assert torch.equal(sampled.values(), adj_t.values()[e_id])


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: NeighborSampler(EDGE_INDEX, [1], num_nodes=3), "out of range for 3 nodes"),
        (lambda: NeighborSampler(-EDGE_INDEX, [1]), "negative"),
        (lambda: NeighborSampler(EDGE_INDEX, [1]).sample([5]), "out of range"),
        (lambda: NeighborSampler(EDGE_INDEX.T, [1]), r"shape \(2, edges\)"),
        (lambda: NeighborSampler(EDGE_INDEX + 2**31, [1]), "at most 2,147,483,647 nodes"),
        (lambda: NeighborSampler(EDGE_INDEX, 5), "must list a number"),
        (lambda: NeighborSampler([[0], [1]], [1]), "edge_index or an adj_t"),
    ],
)
def test_bad_input_is_named(attempt, message):
    with pytest.raises(InputError, match=message):
        attempt()
