from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Data

from sagehop.graph import Graph
from sagehop.runtime import InputError
from sagehop.sampler import BlockLoader
from tests.sampler.batches import epoch_contents


def row(rows, target):
    """A target's sources in a graph or a block."""
    return rows.indices[rows.indptr[target] : rows.indptr[target + 1]].tolist()


def assert_is_a_sample(graph, batch, fanouts):
    seeds = batch.seeds.tolist()
    n_id = batch.n_id.tolist()
    others = n_id[len(seeds) :]
    assert n_id[: len(seeds)] == seeds
    assert len(set(others) - set(seeds)) == len(others)  # only a seed can repeat

    rows = len(n_id)
    for block, fanout in zip(batch.blocks, reversed(fanouts), strict=True):
        assert block.num_src == rows
        assert set(block.indices.tolist()) >= set(range(block.num_dst, block.num_src))  # each new source is used
        for target, node in enumerate(n_id[: block.num_dst]):
            real = row(graph, node)
            sampled = [n_id[source] for source in row(block, target)]
            assert len(sampled) == (len(real) if fanout == -1 else min(len(real), fanout))
            assert Counter(sampled) <= Counter(real)
        rows = block.num_dst
    assert rows == len(seeds)


@given(
    edges=st.lists(st.tuples(st.integers(0, 11), st.integers(0, 11)), max_size=90),
    seeds=st.lists(st.integers(0, 13), min_size=1, max_size=9),
    fanouts=st.lists(st.sampled_from([-1, 1, 2, 5, 2**40]), min_size=1, max_size=4),
)
def test_blocks_hold_real_edges_in_the_right_number(edges, seeds, fanouts):
    edge_index = torch.tensor(edges).long().view(-1, 2).T
    graph = Graph.from_pyg(Data(edge_index=edge_index, num_nodes=14))

    batches = list(BlockLoader(graph, fanouts, seeds, batch_size=4, seed=3))

    assert torch.cat([batch.seeds for batch in batches]).tolist() == seeds
    for batch in batches:
        assert_is_a_sample(graph, batch, fanouts)


def test_large_fanouts_hold_real_edges(small):
    batch = next(iter(BlockLoader(small, [100], small.train)))
    assert_is_a_sample(small, batch, [100])


@pytest.mark.parametrize("fanouts", [[5, 3, 2], [40, -1]])
def test_threads_give_the_same_samples(small, set_threads, fanouts):
    def sample(threads):
        set_threads(threads)
        return epoch_contents(BlockLoader(small, fanouts, batch_size=3000, shuffle=True, seed=7))

    assert sample(threads=1) == sample(threads=2) == sample(threads=4)


def test_neighbours_do_not_depend_on_the_rest_of_the_batch(small):
    def last_seeds_neighbours(nodes):
        batch = next(iter(BlockLoader(small, [5], nodes, seed=1)))
        return batch.n_id[batch.blocks[0].indices[-5:]].tolist()

    assert last_seeds_neighbours(small.train[-1:]) == last_seeds_neighbours(small.train)


def test_kept_batches_stay_intact(small):
    def loader():
        return BlockLoader(small, [30, 30], batch_size=2000, shuffle=True, seed=0)

    kept = list(loader())
    read_at_once = epoch_contents(loader())

    assert epoch_contents(kept) == read_at_once


def test_each_pass_is_a_new_epoch_that_can_be_replayed(small):
    loader = BlockLoader(small, [2], small.train, batch_size=100, shuffle=True, seed=0)

    first = epoch_contents(loader)
    second = epoch_contents(loader)
    loader.set_epoch(0)
    replayed = epoch_contents(loader)

    assert len(loader) == len(first) == 4
    assert first[0]["seeds"] != second[0]["seeds"]
    assert sorted(seed for batch in second for seed in batch["seeds"]) == small.train.tolist()
    assert replayed == first


def test_drop_last_leaves_out_the_short_batch(small):
    loader = BlockLoader(small, [2], small.train, batch_size=100, drop_last=True)
    assert [len(batch.seeds) for batch in loader] == [100, 100, 100]


def test_with_no_seed_it_follows_torchs(small):
    def sample(torch_seed):
        torch.manual_seed(torch_seed)
        return epoch_contents(BlockLoader(small, [2], small.train))

    assert sample(1) == sample(1)
    assert sample(1) != sample(2)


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
        BlockLoader(awkward, **{"fanouts": [2], **arguments})
