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
    whole = torch.tensor(edges).long().view(-1, 2).T
    ((batch_size, n_id, adjs),) = NeighborSampler(whole, sizes, torch.tensor(seeds), batch_size=9)
    assert n_id[:batch_size].tolist() == seeds
    assert [adj.size[0] for adj in adjs] + [batch_size] == [len(n_id)] + [adj.size[1] for adj in adjs]
    for (edge_index, e_id, size), fanout in zip(adjs, sizes[::-1], strict=True):
        assert torch.equal(n_id[edge_index], whole[:, e_id])
        degree = torch.bincount(whole[1], minlength=12)[n_id[: size[1]]]
        expected = degree if fanout < 0 else degree.clamp(max=fanout)
        assert torch.equal(torch.bincount(edge_index[1], minlength=size[1]), expected)
        assert len(set(zip(edge_index[1].tolist(), e_id.tolist(), strict=True))) == len(e_id)


def test_one_hop_is_one_item():
    sampler = NeighborSampler(EDGE_INDEX, [-1], return_e_id=False, batch_size=2, num_workers=12)
    size, n_id, adj = sampler.sample([1, 2])
    edge_index, e_id, sizes = adj.to("cpu")
    assert (size, n_id.tolist(), edge_index.tolist(), e_id, sizes) == (
        2,
        [1, 2, 0, 4],
        [[2, 3, 0], [0, 0, 1]],
        None,
        (4, 2),
    )
    assert (len(sampler), sampler.dataset, repr(sampler)) == (3, [0, 1, 2, 3, 4], "NeighborSampler(sizes=[-1])")


def test_the_number_of_nodes_and_the_transform():
    assert NeighborSampler(EDGE_INDEX, [1], torch.arange(9) == 8).adj_t.size(0) == 9
    assert NeighborSampler(EDGE_INDEX, [1], torch.tensor([6])).adj_t.size() == (7, 7)
    assert list(NeighborSampler(EDGE_INDEX, [1], num_nodes=6, batch_size=4, transform=lambda n, *_: n)) == [4, 2]


def test_a_subclass_adds_positive_and_negative_examples():
    class Unsupervised(NeighborSampler):
        def sample(self, batch):
            row, col, _ = self.adj_t.coo()
            positive = col[torch.searchsorted(row, torch.tensor(batch))]
            negative = torch.randint(self.adj_t.size(1), (len(batch),))
            return super().sample(torch.cat([torch.tensor(batch), positive, negative]))

    sampler = Unsupervised(EDGE_INDEX, [2, 2], torch.tensor([0, 1, 2]), batch_size=3)
    ((size, n_id, adjs),) = sampler
    assert size == 9 == adjs[-1].size[1] and n_id[:6].tolist() == [0, 1, 2, 3, 0, 1]
    row, col, e_id = sampler.adj_t.coo()
    assert torch.equal(torch.stack([col, row]), EDGE_INDEX[:, e_id]) and sampler.adj_t.csr()[0].tolist() == [
        0,
        4,
        6,
        7,
        7,
        7,
    ]


def test_a_sparse_tensor_of_torchs():
    adj_t = to_torch_csr_tensor(EDGE_INDEX[:, :6].flip(0), torch.arange(6.0) + 1, size=5)
    _, n_id, (sampled, e_id, size) = NeighborSampler(adj_t, [-1]).sample([1, 0])
    assert size == (5, 2) and torch.equal(sampled.to_dense(), adj_t.to_dense()[[1, 0]][:, n_id])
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
