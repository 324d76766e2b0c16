from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Data

from sagehop.graph import Graph
from sagehop.runtime import InputError
from sagehop.sampler import Block, BlockLoader


def contents(batch):
    return [batch.seeds.tolist(), batch.n_id.tolist(), [(b.indptr.tolist(), b.indices.tolist()) for b in batch.blocks]]


def epoch(loader):
    return [contents(batch) for batch in loader]


def check(graph, batch, fanouts):
    n_id = batch.n_id.tolist()
    assert n_id[: len(batch.seeds)] == batch.seeds.tolist()
    assert len(set(n_id)) == len(n_id) - len(batch.seeds) + len(batch.seeds.unique())
    assert [b.num_src for b in batch.blocks] + [len(batch.seeds)] == [len(n_id)] + [b.num_dst for b in batch.blocks]
    for block, fanout in zip(batch.blocks, reversed(fanouts), strict=True):
        assert set(block.indices.tolist()) >= set(range(block.num_dst, block.num_src))
        for target, node in enumerate(n_id[: block.num_dst]):
            real = graph.indices[graph.indptr[node] : graph.indptr[node + 1]].tolist()
            got = [n_id[i] for i in block.indices[block.indptr[target] : block.indptr[target + 1]].tolist()]
            assert len(got) == (len(real) if fanout == -1 else min(len(real), fanout))
            assert Counter(got) <= Counter(real)


@given(
    edges=st.lists(st.tuples(st.integers(0, 11), st.integers(0, 11)), max_size=90),
    seeds=st.lists(st.integers(0, 13), min_size=1, max_size=9),
    fanouts=st.lists(st.sampled_from([-1, 1, 2, 5, 2**40]), min_size=1, max_size=4),
)
def test_blocks_hold_real_edges_in_the_right_number(edges, seeds, fanouts):
    graph = Graph.from_pyg(Data(edge_index=torch.tensor(edges).long().view(-1, 2).T, num_nodes=14))
    batches = list(BlockLoader(graph, fanouts, seeds, batch_size=4, seed=3))
    assert torch.cat([batch.seeds for batch in batches]).tolist() == seeds
    for batch in batches:
        check(graph, batch, fanouts)


@pytest.mark.parametrize("fanouts", [[5, 3, 2], [40, -1]])
def test_threads_give_the_same_samples(small, set_threads, fanouts):
    def sample():
        return epoch(BlockLoader(small, fanouts, batch_size=3000, shuffle=True, seed=7))

    set_threads(1)
    expected = sample()
    for threads in (2, 4):
        set_threads(threads)
        assert sample() == expected


def test_large_fanouts_hold_real_edges(small):
    check(small, next(iter(BlockLoader(small, [100], small.train))), [100])


def test_neighbours_do_not_depend_on_the_rest_of_the_batch(small):
    def neighbours(nodes):
        batch = next(iter(BlockLoader(small, [5], nodes, seed=1)))
        return batch.n_id[batch.blocks[0].indices[-5:]].tolist()

    assert neighbours(small.train[-1:]) == neighbours(small.train)


def test_kept_batches_stay_intact(small):
    def loader():
        return BlockLoader(small, [30, 30], batch_size=2000, shuffle=True, seed=0)

    kept = list(loader())
    assert epoch(loader()) == [contents(batch) for batch in kept]


def test_each_pass_is_a_new_epoch_that_can_be_replayed(small):
    loader = BlockLoader(small, [2], small.train, batch_size=100, shuffle=True, seed=0)
    first, second = epoch(loader), epoch(loader)
    assert len(loader) == len(first) == 4 and first[0][0] != second[0][0]
    assert sorted(seed for batch in second for seed in batch[0]) == small.train.tolist()
    loader.set_epoch(0)
    assert epoch(loader) == first
    assert [len(b.seeds) for b in BlockLoader(small, [2], small.train, 100, drop_last=True)] == [100] * 3


def test_no_seed_follows_torch(small):
    def sample(seed):
        torch.manual_seed(seed)
        return epoch(BlockLoader(small, [2], small.train))

    assert sample(1) == sample(1) != sample(2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"fanouts": [5, 0]}, "fanout of 0"),
        ({"fanouts": [-2]}, "at least -1"),
        ({"fanouts": [1.5]}, "whole number"),
        ({"fanouts": []}, "for each hop"),
        ({"fanouts": 5}, "for each hop"),
        ({"nodes": [60]}, "out of range"),
        ({"nodes": [-1]}, "negative"),
        ({"nodes": [0.5]}, "whole number"),
        ({"nodes": []}, "empty"),
        ({"batch_size": 0}, "batch_size"),
    ],
)
def test_bad_arguments_are_named(awkward, arguments, message):
    with pytest.raises(InputError, match=message):
        BlockLoader(awkward, **{"fanouts": [2]} | arguments)


def test_a_block_checks_its_indices_also_after_an_edit():
    with pytest.raises(InputError, match="out of range"):
        Block([0, 1], [3], num_src=3)
    block = Block([0, 2, 3], [2, 0, 2], num_src=3)
    assert block.transposed().edge_index.tolist() == [[0, 0, 1], [0, 2, 2]]
    block.indices[0] = 1
    assert block.transposed().edge_index.tolist() == [[0, 0, 1], [0, 1, 2]]
    block.indices[0] = 3
    with pytest.raises(InputError, match="out of range"):
        block.transposed()
